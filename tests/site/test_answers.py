"""A person's answers stay with their pictures, and in their file."""

import shutil
from pathlib import Path

import pytest
from new_sites import fill_in, marked, read, truth, write_site, write_table
from toy import CLASSES

import tailmean
from tailmean import InputError
from tailmean._api.label import start_labelling
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import runner_of

FORMAT_3 = Path(__file__).parents[1] / "fixtures/format-3"


@pytest.fixture
def own(tmp_path):
    """A site of 30 images, which a test may change."""
    return write_site(tmp_path / "site", range(200, 210))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "a.csv"


def start(model, images, out, to_label=4, audit=6):
    runner = runner_of(tailmean.load(model))
    return start_labelling(runner, images, out, Reading(), to_label, audit)


def answer_all(labelling, label):
    while key := labelling.state()["open"]:
        labelling.answer(key, label)


def by_picture(out):
    return {Path(r["path"]).read_bytes(): r["answer"] for r in read(out) if r["answer"]}


def refill(site):
    shutil.rmtree(site)
    write_site(site, range(250, 260))
    for file in site.glob("*/*"):
        file.rename(file.with_stem(str(int(file.stem) - 50)))


def test_no_verb_takes_answers_for_replaced_pictures(model, own, out, tmp_path):
    tailmean.predict(model, own, out, to_label=4, audit=6)
    saved = fill_in(out).read_bytes()
    kept = Path(marked(out, "audit")[0]["path"])
    content = kept.read_bytes()
    refill(own)
    kept.write_bytes(content)
    for verb in (tailmean.adapt, tailmean.predict):
        with pytest.raises(InputError, match="9 answers for pictures that have since been"):
            verb(model, out, tmp_path / "new")
    with pytest.raises(InputError, match="9 have been replaced"):
        start(model, own, out)
    assert out.read_bytes() == saved


def test_answers_in_plain_predictions_are_tied_to_their_pictures_too(model, own, out):
    tailmean.predict(model, own, out)
    rows = [row | {"answer": truth(row)} for row in read(out)]
    write_table(out, rows[0], (row.values() for row in rows))
    refill(own)
    with pytest.raises(InputError, match="30 answers for pictures"):
        tailmean.evaluate(model, out)


def test_answers_follow_renamed_pictures(model, own, out):
    start(model, own, out)
    rows = [
        row | {"answer": truth(row) * (row["audit"] == "true"), "remark": row["picture_digest"]}
        for row in read(out)
    ]
    write_table(out, rows[0], (row.values() for row in rows))
    before = by_picture(out)
    files = sorted(own.glob("*/*"))
    contents = [file.read_bytes() for file in files]
    for file, content in zip(files, contents[7:] + contents[:7], strict=True):
        file.write_bytes(content)
    assert start(model, own, out).state()["answered"] == 6
    assert by_picture(out) == before
    assert all(row["remark"] == row["picture_digest"] for row in read(out))
    with pytest.raises(InputError, match="has been edited"):
        tailmean.predict(model, own, out)


def test_a_picture_that_is_replaced_meanwhile_is_not_shown(model, own, out):
    labelling = start(model, own, out)
    refill(own)
    with pytest.raises(UnreadableImage, match="has changed"):
        labelling.picture(labelling.state()["open"])


def test_later_images_join_the_file_and_its_audit(model, own, out, capsys):
    answer_all(start(model, own, out), "spot")
    before = by_picture(out)
    write_site(own / "later", range(210, 215))
    for _ in range(2):
        state = start(model, own, out).state()
        assert (len(read(out)), state["answered"], state["total"]) == (45, 10, 13)
    assert sum("/later/" in row["path"] for row in marked(out, "audit")) == 3
    assert by_picture(out) == before
    assert capsys.readouterr().err.count("Added 15 new images, 3 of them to the audit") == 1


def test_a_file_without_digests_goes_on_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_3, tmp_path / "copy"))
    before = read(Path("labels.csv"))
    answered = sum(bool(row["answer"]) for row in before)
    labelling = start("run", Path("new"), Path("labels.csv"), to_label=0, audit=0)
    labelling.finish()
    assert labelling.state()["answered"] == answered > 0
    assert read(Path("labels.csv")) == before


@pytest.mark.parametrize("name", ["null", "nan"])
def test_a_class_may_be_named_like_a_missing_value(model, site, out, tmp_path, name):
    Ensemble.load(model).with_card(classes=[*CLASSES[:2], name]).save(tmp_path / "model")
    answer_all(start(tmp_path / "model", site, out), name)
    assert start(tmp_path / "model", site, out).state()["answered"] == 10
    assert tailmean.evaluate(tmp_path / "model", out)["images"] == 6


def test_a_word_that_a_program_wrote_for_the_empty_cells_is_no_answer(model, site, out):
    tailmean.predict(model, site, out, to_label=4, audit=6)
    rows = read(fill_in(out))
    write_table(
        out,
        rows[0],
        (row.values() for row in ({**r, "answer": r["answer"] or "nan"} for r in rows)),
    )
    assert start(model, site, out).state()["answered"] == 10


@pytest.mark.parametrize(("label", "verb"), [("spot", "adapt"), (None, None)])
def test_a_small_site_ends_at_a_command_that_works(model, out, cli, monkeypatch, label, verb):
    def answered(labelling, stop):
        answer_all(labelling, label)

    monkeypatch.chdir(out.parent)
    monkeypatch.setattr("tailmean._server.label_app.make_label_app", answered)
    monkeypatch.setattr("tailmean._server.listening.Server.run", lambda *_: None)
    done = cli(
        "label",
        model,
        write_site(out.parent / "site", range(300, 320)),
        "--out",
        out,
        "--port",
        "0",
    )
    assert len(marked(out, "audit")) == 36
    command = done.out.partition("Next: tailmean ")[2].split()
    assert command[:1] == ([verb] if verb else [])
    if verb:
        assert cli(*command).status == 0


def test_a_carriage_return_in_a_name_stays_in_its_cell(model, own, out):
    odd = (own / "spot/200.png").rename(own / "spot/a\r=1+1.png")
    answer_all(start(model, own, out, to_label=0, audit=30), "spot")
    assert {row["path"] for row in read(out)} == set(map(str, own.glob("*/*")))
    assert start(model, own, out, to_label=0, audit=30).state()["answered"] == 30
    tailmean.predict(model, out, out.with_stem("b"))
    assert [row["error"] for row in read(out.with_stem("b")) if row["path"] == str(odd)] == [""]


def test_a_linked_file_is_written_through_and_a_read_only_one_is_not(model, own, out, tmp_path):
    (tmp_path / "shared").mkdir()
    real = tmp_path / "shared/real.csv"
    out.symlink_to(real)
    tailmean.predict(model, own, out)
    tailmean.predict(model, own, real)
    labelling = start(model, own, out)
    labelling.answer(labelling.state()["open"], "spot")
    assert (out.is_symlink(), list(by_picture(real).values())) == (True, ["spot"])

    real.chmod(0o444)
    saved = real.read_bytes()
    for attempt in (
        lambda: labelling.answer(labelling.state()["open"], "spot"),
        lambda: tailmean.label(model, own, out, port=0),
        lambda: tailmean.predict(model, own, out),
    ):
        with pytest.raises(InputError, match="is read-only"):
            attempt()
    assert real.read_bytes() == saved
