import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy
from new_sites import (
    fill_in,
    marked,
    picture,
    read,
    sideways,
    strangers,
    truth,
    write_site,
    write_table,
)
from PIL import Image
from toy import CLASSES, QUICK, tensor_files

import tailmean
from tailmean import InputError
from tailmean._model.ensemble import Ensemble

pytestmark = pytest.mark.usefixtures("no_page")
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1" / "resnet"


def test_images_of_something_else_are_unfamiliar_and_go_to_review(model, tmp_path):
    folder = write_site(tmp_path / "new", range(300, 310))
    np.savez(folder / "other.npz", images=strangers(10))
    summary = tailmean.predict(model, folder, tmp_path / "out.csv")
    rows = read(tmp_path / "out.csv")
    assert list(rows[0])[4:-1] == ["error", "novelty", "unfamiliar", "review", "answer"]
    strange = np.array(["other.npz" in row["path"] for row in rows])
    novelty = tailmean.load(model).novelty(folder)
    np.testing.assert_allclose([float(row["novelty"]) for row in rows], novelty, atol=1e-6)
    assert novelty[strange].min() > novelty[~strange].max()
    assert all(r["unfamiliar"] == r["review"] == "true" for r in np.array(rows)[strange])
    assert summary["unfamiliar"] == tailmean.load(model).unfamiliar(folder).mean() < 0.35


def test_an_images_verdict_does_not_depend_on_its_folder(model, site, tmp_path):
    tailmean.predict(model, site, tmp_path / "all.csv")
    tailmean.predict(model, site / "spot", tmp_path / "some.csv")
    verdicts = [
        [(r["review"], r["unfamiliar"]) for r in read(tmp_path / n)]
        for n in ("all.csv", "some.csv")
    ]
    assert verdicts[0][-40:] == verdicts[1]


def test_the_summary_of_the_training_images_is_bounded(model, monkeypatch):
    from tailmean._model import familiar

    assert len(Ensemble.load(model).parts.centres.training) <= 240 // 3
    monkeypatch.setattr(familiar, "MAX_CENTRES", 8)
    assert len(familiar.centres_of(np.random.default_rng(0).normal(size=(500, 4)))) == 8


def labels_for(model, site, out, answer=truth, **asked):
    tailmean.predict(model, site, out, **{"to_label": 18, "audit": 30} | asked)
    return fill_in(out, answer)


def test_a_file_of_labels_adapts_the_model_and_its_audit_scores_that(model, site, cli, tmp_path):
    before, out = tensor_files(model), tmp_path / "labels.csv"
    assert cli("predict", model, site, "--out", out, "--to-label", 18, "--audit", 30).status == 0
    assert {truth(row) for row in marked(out, "to_label")} == set(CLASSES)
    in_audit = marked(out, "audit")
    rows = read(fill_in(out, lambda row: truth(row).title()))
    with out.open("w", encoding="utf-8-sig", newline="") as file:  # As a spreadsheet saves it.
        saved = ([cell.replace("true", "TRUE") for cell in row.values()] for row in rows)
        csv.writer(file, delimiter=";").writerows([rows[0], *saved])
    result = json.loads(cli("adapt", model, out, "--out", tmp_path / "new", "--json").out)
    assert (result["images"], result["helped"], tensor_files(model)) == (18, True, before)
    assert (result["scored_on"], result["before"]["images"]) == ("audit", 30)
    assert result["before"]["accuracy"] == np.mean([r["label"] == truth(r) for r in in_audit])
    found = tailmean.load(tmp_path / "new").predict([row["path"] for row in in_audit])
    assert result["after"]["accuracy"] == np.mean(np.equal(found, [*map(truth, in_audit)]))
    assert sum(each["images"] for each in result["after"]["classes"].values()) == 30
    scores = tailmean.evaluate(tmp_path / "new", site)
    assert (scores["seen_in_training"], scores["images"] + scores["leaked"]) == (18, 102)
    low, high = result["after"]["interval"]
    assert 0.8 < low <= scores["accuracy"] <= high
    assert "On the audit's 30 images" in cli("adapt", model, out, "--out", tmp_path / "b").out


def test_rows_that_tailmean_chose_are_never_scored(model, site, tmp_path):
    out = labels_for(model, site, tmp_path / "a.csv", audit=0)
    rows = marked(out, "to_label")
    alone = write_table(tmp_path / "b.csv", rows[0], (row.values() for row in rows))
    for file in (out, alone):
        result = tailmean.adapt(model, file, tmp_path / file.stem)
        assert [result[key] for key in ("scored_on", "before", "after", "helped")] == [None] * 4
        with pytest.raises(InputError, match="say nothing about the accuracy at their site"):
            tailmean.evaluate(model, file)
    assert tailmean.evaluate(model, labels_for(model, site, tmp_path / "c.csv"))["images"] == 30


def test_a_model_that_the_audit_shows_to_be_worse_is_not_written(model, cli, tmp_path):
    def careless(row):
        return truth(row) if row["audit"] == "true" else CLASSES[CLASSES.index(truth(row)) - 1]

    easy = write_site(tmp_path / "easy", range(300, 330))
    out = labels_for(model, easy, tmp_path / "a.csv", careless)
    done = cli("adapt", model, out, "--out", tmp_path / "new", "--json")
    assert (done.status, json.loads(done.out)["out"]) == (2, None)
    assert "the new model is worse" in done.err
    assert not (tmp_path / "new").exists()


def test_rounds_equal_one_fit_on_all_their_labels(model, site, tmp_path):
    latest, rows, audits = model, [], []
    for number in range(3):
        out = labels_for(latest, site, tmp_path / f"{number}.csv", to_label=6, audit=10)
        rows += [(row["path"], row["answer"]) for row in marked(out, "to_label")]
        audits.append({row["path"] for row in marked(out, "audit")})
        latest = tailmean.adapt(latest, out, tmp_path / f"round-{number}")["out"]
    assert len(dict(rows)) == 18
    assert audits[0] == audits[2]
    assert audits[0].isdisjoint(dict(rows))
    table = write_table(tmp_path / "all.csv", ("path", "label"), rows)
    once = tailmean.adapt(model, table, tmp_path / "once")["out"]
    again = tailmean.adapt(latest, table, tmp_path / "again")["out"]
    ours, *others = (tailmean.load(each) for each in (once, latest, again))
    for other in others:
        np.testing.assert_allclose(other.predict_proba(site), ours.predict_proba(site), atol=1e-4)
        np.testing.assert_allclose(other.novelty(site), ours.novelty(site), atol=1e-3)


def test_a_later_label_replaces_an_earlier_one(model, site, tmp_path):
    paths = sorted(site.glob("*/20[0-3].png"))
    right = write_table(tmp_path / "a.csv", ("path", "label"), ((p, p.parent.name) for p in paths))
    wrong = write_table(tmp_path / "b.csv", ("path", "label"), zip(paths, CLASSES * 4, strict=True))
    tailmean.adapt(model, wrong, tmp_path / "wrong")
    outs = [
        tailmean.adapt(start, right, tmp_path / f"from-{start.name}")["out"]
        for start in (model, tmp_path / "wrong")
    ]
    np.testing.assert_allclose(*(tailmean.load(o).predict_proba(site) for o in outs), atol=1e-4)


def test_labels_of_one_class_cost_no_other_class_an_image(model, site, tmp_path):
    few = write_site(tmp_path / "few", range(300, 310), sideways, ["across"])
    assert tailmean.adapt(model, few, tmp_path / "new")["without_labels"] == ["down", "spot"]
    assert tailmean.load(tmp_path / "new").predict(site) == tailmean.load(model).predict(site)


def test_an_image_of_the_audits_groups_teaches_nothing(model, tmp_path):
    paths = [tmp_path / CLASSES[i // 6] / f"{i}.png" for i in range(18)]
    for i, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(toy.picture(i // 6, 1, i)).save(path)
    header = ("path", "label", "to_label", "audit", "answer", "group")
    rows = [(p, "spot", i % 6 < 4, i % 6 >= 4, p.parent.name, i // 3) for i, p in enumerate(paths)]
    result = tailmean.adapt(model, write_table(tmp_path / "a.csv", header, rows), tmp_path / "new")
    assert (result["images"], result["after"]["images"]) == (9, 6)


def test_adapt_never_learns_from_test_rows(model, site, tmp_path):
    header, paths = ("path", "label", "split"), sorted(site.glob("*/*"))
    tests = write_table(tmp_path / "a.csv", header, [(p, p.parent.name, "test") for p in paths])
    for given in ({"data": tests}, {"unlabelled": tests}):
        with pytest.raises(InputError, match="marked as test"):
            tailmean.adapt(model, out=tmp_path / "none", **given)
    rows = [(p, p.parent.name, "val" if p.stem < "212" else "test") for p in paths]
    table = write_table(tmp_path / "b.csv", header, rows)
    assert tailmean.adapt(model, table, tmp_path / "b")["images"] == 36
    assert tailmean.adapt(model, unlabelled=table, out=tmp_path / "c")["images"] == 36
    write_site(tmp_path / "folders/train", range(300, 311))
    write_site(tmp_path / "folders/test", range(320, 322))
    assert (
        tailmean.adapt(model, unlabelled=tmp_path / "folders", out=tmp_path / "d")["images"] == 33
    )


def test_before_and_after_leave_out_what_the_model_learned_from(model, site, cli, tmp_path):
    learned = write_site(tmp_path / "learned", range(4))
    rows = [(p, p.parent.name, "anna") for p in learned.glob("*/*")]
    rows += [(p, p.parent.name, "anna") for p in site.glob("spot/239.png")]
    new = []
    for i in range(12):  # With enough noise that none is a near copy of a learned image.
        Image.fromarray(toy.picture(i % 3, 2, i)).save(tmp_path / f"{i}.png")
        new.append((tmp_path / f"{i}.png", CLASSES[i % 3], i))
    header = ("path", "label", "group")
    result = tailmean.adapt(
        model, write_table(tmp_path / "a.csv", header, rows + new), tmp_path / "a"
    )
    assert [result[key] for key in ("images", "seen_in_training", "leaked")] == [25, 12, 1]
    alone = tailmean.evaluate(model, write_table(tmp_path / "b.csv", header, new))
    assert result["before"]["accuracy"] == alone["accuracy"]
    assert result["before"]["images"] == result["after"]["images"] == 12

    result = tailmean.adapt(model, learned, tmp_path / "b")
    assert (result["before"], result["after"], result["helped"]) == (None, None, None)


def test_labels_that_a_spreadsheet_rewrote_find_their_classes(tmp_path, capsys):
    saved = {"03": "3", "2.1": "2.1", "2.10": "2.1", "4-5": "05-Apr", "7E2": "7.00E+02"}
    rows = []
    for label, name in enumerate(saved):
        (folder := tmp_path / "old" / name).mkdir(parents=True)
        for i in range(8):
            image = Image.fromarray(toy.picture(label % 3, label, i))
            if i < 6:
                image.save(folder / f"{i}.png")
            else:
                image.save(tmp_path / f"{label}-{i}.png")
                rows.append((f"{label}-{i}.png", saved[name]))
    run = tailmean.train(tmp_path / "old", tmp_path / "run", **QUICK | {"members": 1, "steps": 1})
    table = write_table(tmp_path / "a.csv", ("path", "label"), rows)
    result = tailmean.adapt(run, table, tmp_path / "new")
    assert (result["images"], result["without_labels"]) == (6, ["2.1", "2.10"])
    assert "'2.1' (4 images) may be any of '2.1', '2.10'" in capsys.readouterr().err

    def counts(data, **more):
        return [each["images"] for each in tailmean.evaluate(run, data, **more)["classes"].values()]

    assert counts(table) == [2, 0, 0, 2, 2]
    assert counts(table, aliases={"2.1": "2.1"}) == [2, 4, 0, 2, 2]
    (tmp_path / "folders/2.1").mkdir(parents=True)
    shutil.copy(tmp_path / "1-6.png", tmp_path / "folders/2.1")
    assert counts(tmp_path / "folders") == [0, 1, 0, 0, 0]


def test_after_is_scored_on_images_that_the_fit_did_not_see(model, site, cli, tmp_path):
    paths = sorted(site.glob("spot/*"))
    rows = "".join(f"{path},{CLASSES[i % 3]}\n" for i, path in enumerate(paths))
    (tmp_path / "random.csv").write_text(f"path,label\n{rows}")
    result = tailmean.adapt(model, tmp_path / "random.csv", tmp_path / "new")
    assert result["after"]["accuracy"] < 0.5
    easy = write_site(tmp_path / "easy", range(300, 304))
    done = cli("adapt", model, easy, "--out", tmp_path / "same")
    assert (done.status, "show no gain" in done.out, "Keep" in done.out) == (0, True, False)


def test_a_class_without_a_new_label_is_still_found(model, site, tmp_path):
    few = write_site(tmp_path / "few", range(300, 306), sideways, CLASSES[:2])
    assert tailmean.adapt(model, few, tmp_path / "new")["without_labels"] == ["spot"]
    assert min(tailmean.evaluate(tmp_path / "new", site)["per_class"].values()) > 0.8


def test_an_adapted_model_adapts_again_and_exports_with_its_novelty(model, site, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    tailmean.adapt(model, unlabelled=site, out=tmp_path / "first")
    few = write_site(tmp_path / "few", range(300, 306), sideways)
    tailmean.adapt(tmp_path / "first", few, tmp_path / "second")
    assert tailmean.evaluate(tmp_path / "second", site)["accuracy"] > 0.9
    tailmean.export(tmp_path / "second", tmp_path / "model.onnx", novelty=True)
    images, loaded = np.stack([picture(0, 1, 7), *strangers(1)]), tailmean.load(tmp_path / "second")
    theirs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        ["probabilities", "novelty", "unfamiliar"], {"images": images}
    )
    one_image = Ensemble.load(tmp_path / "second").parts.taught.features[0].tobytes()
    assert one_image not in (tmp_path / "model.onnx").read_bytes()
    ours = loaded.predict_proba(images), loaded.novelty(images), loaded.unfamiliar(images)
    for a, b in zip(theirs, ours, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_without_labels_a_site_of_one_class_keeps_it(model, tmp_path):
    one = write_site(tmp_path / "one", range(300, 360), classes=["down"])
    result = tailmean.adapt(model, unlabelled=one, out=tmp_path / "new")
    assert (result["images"], result["before"], result["after"]) == (60, None, None)
    assert set(tailmean.load(tmp_path / "new").predict(one)) == {"down"}
    with pytest.raises(InputError, match="30 readable images or more"):
        tailmean.adapt(model, unlabelled=one / "down/300.png", out=tmp_path / "other")


def test_a_format_1_model_says_what_it_cannot_do(site, tmp_path, capsys):
    summary = tailmean.predict(FORMAT_1, site, tmp_path / "out.csv", to_label=3)
    assert (summary["unfamiliar"], summary["estimate_reliable"]) == (None, False)
    assert {(row["novelty"], row["unfamiliar"]) for row in read(tmp_path / "out.csv")} == {("", "")}
    assert tailmean.evaluate(FORMAT_1, site)["seen_in_training"] is None
    assert capsys.readouterr().err.count("is of format 1") == 2
    with pytest.raises(InputError, match="format 1"):
        tailmean.load(FORMAT_1).novelty(site)
    assert tailmean.adapt(FORMAT_1, site, tmp_path / "new")["method"] == "train"
    assert len(tailmean.load(tmp_path / "new").predict(site)) == 120
    with pytest.raises(InputError, match="Nothing is left to score"):
        tailmean.evaluate(tmp_path / "new", site)


def test_shots_stay_apart_from_the_rows_of_domain_generalisation(site, tmp_path):
    data = write_site(tmp_path / "data/east", range(12)).parent
    shutil.copytree(site, data / "sideways")
    settings = QUICK | {"holdout": "sideways", "steps": 40, "batch_size": 12}
    plain = tailmean.benchmark(data, tmp_path / "run", **settings)
    run = tailmean.benchmark(data, tmp_path / "run", shots="0,5", **settings)
    none, five = run.summary["adaptation"]
    assert (run.results, none["accuracy"]) == (plain.results, plain.results[-1]["accuracy"])
    assert (five["labels"], five["n"]) == (15, 5)
    assert five["accuracy"] > none["accuracy"] + 0.3
    assert "not domain generalisation" in tailmean.report(run, format="md")["text"]
