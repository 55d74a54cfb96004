from collections import Counter

import numpy as np
import pytest
import toy
from new_sites import fill_in, marked, read, truth, write_table
from PIL import Image

import tailmean
from tailmean import InputError
from tailmean._scoring.asking import draw_audit, next_round


def test_every_image_has_about_the_same_chance_of_the_audit():
    groups = np.repeat(np.arange(60), np.tile([1, 2, 6], 20))
    drawn = np.concatenate([draw_audit(groups, groups >= 0, 20, seed) for seed in range(1000)])
    chances = np.bincount(drawn) / 1000
    for size in (1, 2, 6):
        mine = np.bincount(groups)[groups] == size
        assert chances[mine].mean() == pytest.approx(20 / len(groups), rel=0.1)


def test_the_audit_spreads_over_half_of_a_few_large_groups():
    groups = np.repeat(np.arange(10), 50)
    rows = draw_audit(groups, groups >= 0, 40, 0)
    assert (len(set(rows)), len(set(groups[rows]))) == (40, 5)


def test_a_round_looks_for_the_class_without_a_label():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [200, 200, 5])
    features = 3 * np.eye(3)[labels] + rng.normal(size=(len(labels), 3)) / 3
    logits = features - [0, 0, 1]
    rows = next_round(logits, features, features[[0, 200]], np.array([0, 1]), 4)
    assert len(set(rows)) == 4
    assert 2 in labels[rows]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("{group}_{i}.png", r"^(\d+)_"),
        ("patient{group}/{i}.png", None),
        ("x{group}y/{i}.png", None),
    ],
)
def test_the_audit_shares_no_group_with_the_images_that_teach(model, tmp_path, name, pattern):
    for i in range(72):
        path = tmp_path / "site" / name.format(group=100 + i // 3, i=i)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(toy.picture(i % 3, 1, 500 + i)).save(path)
    out = tmp_path / "a.csv"
    tailmean.predict(model, tmp_path / "site", out, to_label=15, audit=20, group_pattern=pattern)
    teach, audit = (Counter(r["group"] for r in marked(out, c)) for c in ("to_label", "audit"))
    assert (teach.total(), audit.total(), teach.keys() & audit.keys()) == (15, 20, set())
    assert {row["answer"] for row in read(out)} == {""}


def test_a_copy_of_an_audited_image_does_not_teach(model, tmp_path):
    for copy in "ab":
        (tmp_path / "site" / copy).mkdir(parents=True)
        for i in range(200, 240):
            image = Image.fromarray(toy.picture(2, 1, i))
            again = image.resize((64, 64), Image.Resampling.NEAREST) if i % 2 else image
            (image if copy == "a" else again).save(tmp_path / "site" / copy / f"{i}.png")
    result = tailmean.predict(model, tmp_path / "site", tmp_path / "a.csv", to_label=40, audit=10)
    teach, audit = ([path[-7:] for path in result[key]] for key in ("to_label", "audit"))
    assert (len(audit), len(teach), set(teach) & set(audit)) == (10, 40, set())


def test_a_file_of_labels_goes_on_into_its_next_round(model, site, tmp_path):
    first, second = tmp_path / "1.csv", tmp_path / "2.csv"
    tailmean.predict(model, site, first, to_label=6, audit=10, probabilities=True)
    asked = tailmean.predict(model, fill_in(first), second, to_label=6)
    assert (len(asked["to_label"]), asked["audit"]) == (6, [])
    assert [r["answer"] for r in read(second)] == [r["answer"] for r in read(first)]
    assert [title for title in read(first)[0] if title[:2] != "p_"] == list(read(second)[0])
    result = tailmean.adapt(model, fill_in(second), tmp_path / "new")
    assert (result["images"], result["after"]["images"]) == (12, 10)


VERBS = {
    "evaluate": lambda model, file, out: tailmean.evaluate(model, file),
    "adapt": lambda model, file, out: tailmean.adapt(model, file, out),
    "calibrate": lambda model, file, out: tailmean.calibrate(model, file, out, accuracy=0.5),
    "train": lambda model, file, out: tailmean.train(file, out, preset="small-cnn"),
    "check": lambda model, file, out: tailmean.check(file),
}


@pytest.mark.parametrize("asked", [{}, {"to_label": 5, "audit": 5}])
def test_an_untouched_file_holds_no_label_for_any_verb(model, site, tmp_path, asked):
    tailmean.predict(model, site, tmp_path / "a.csv", **asked)
    for verb in VERBS.values():
        with pytest.raises(InputError, match=r"No row of .* has an answer"):
            verb(model, tmp_path / "a.csv", tmp_path / "out")


def test_an_audit_takes_no_more_of_a_group_than_its_share():
    groups = np.repeat(np.arange(200), 5)
    assert np.bincount(groups[draw_audit(groups, groups >= 0, 100, 0)]).max() == 1
    assert set(np.bincount(groups[draw_audit(groups, groups >= 0, 250, 0)])) == {0, 2, 3}


def test_only_answers_count_whatever_else_a_row_says(model, site, tmp_path, capsys):
    tailmean.predict(model, site, tmp_path / "a.csv", audit=12)
    rows = read(fill_in(tmp_path / "a.csv"))
    skipped, unsure, remarked, *_ = (row for row in rows if row["answer"])
    skipped["answer"], unsure["answer"], remarked["error"] = "", "?", "a poor picture"
    table = write_table(tmp_path / "b.csv", rows[0], (row.values() for row in rows))
    assert tailmean.check(table)["images"] == 10
    right = [r["label"] == r["answer"] for r in rows if r["answer"] not in ("", "?")]
    assert tailmean.evaluate(model, table)["accuracy"] == sum(right) / 12
    assert "2 of the audit's 12 images have no answer" in capsys.readouterr().err


def test_label_beside_answer_alone_is_ambiguous(model, site, tmp_path):
    rows = [(path, "spot", path.parent.name) for path in site.glob("*/200.png")]
    table = write_table(tmp_path / "a.csv", ("path", "label", "answer"), rows)
    with pytest.raises(InputError, match="--column label=answer"):
        tailmean.evaluate(model, table)
    assert len(tailmean.evaluate(model, table, columns={"label": "answer"})["per_class"]) == 3


def as_5fb93bb_wrote(model, site, path, marks):
    tailmean.predict(model, site, path.with_suffix(".txt"), to_label=12)
    gone = ("audit", "answer") if marks else ("audit", "answer", "to_label")
    return [{k: v for k, v in r.items() if k not in gone} for r in read(path.with_suffix(".txt"))]


def test_a_file_that_was_corrected_under_5fb93bb_still_reads(model, site, tmp_path):
    rows = as_5fb93bb_wrote(model, site, tmp_path / "a.csv", marks=True)
    for row in rows:
        if row["to_label"] == "true":
            row.update(label=truth(row), error="checked")
    table = write_table(tmp_path / "a.csv", rows[0], (row.values() for row in rows))
    result = tailmean.adapt(model, table, tmp_path / "new")
    assert (result["images"], result["before"]) == (12, None)
    assert tailmean.evaluate(tmp_path / "new", site)["accuracy"] > 0.9
    assert tailmean.evaluate(model, table)["images"] == 12
    tailmean.predict(model, table, tmp_path / "b.csv", audit=5)
    assert all(row["answer"] == truth(row) for row in marked(tmp_path / "b.csv", "to_label"))


@pytest.mark.parametrize("marks", [True, False])
def test_an_untouched_file_of_5fb93bb_is_no_evidence(model, site, tmp_path, marks):
    from tailmean._store import receipts

    rows = as_5fb93bb_wrote(model, site, tmp_path / "a.csv", marks)
    table = write_table(tmp_path / "a.csv", rows[0], (row.values() for row in rows))
    if not marks:
        with pytest.raises(InputError, match="this model's own guess"):
            tailmean.evaluate(model, table)
    receipts.vouch_for(table, receipts.digest(table))
    with pytest.raises(InputError, match=r"No row of .* has an answer"):
        tailmean.adapt(model, table, tmp_path / "new")


def write_patients(folder, first):
    for i in range(60):
        path = folder / toy.CLASSES[i % 3] / f"p{i // 3}_{first + i}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(toy.picture(i % 3, 1, first + i)).save(path)
    return folder


def test_a_patient_who_has_taught_is_in_no_later_audit(model, tmp_path):
    how = {"group_pattern": r"^(p\d+)_"}
    january, february = (write_patients(tmp_path / f"m{n}", n) for n in (600, 700))
    tailmean.predict(model, january, tmp_path / "a.csv", to_label=6, **how)
    taught = {row["group"] for row in marked(fill_in(tmp_path / "a.csv"), "to_label")}
    new = tailmean.adapt(model, tmp_path / "a.csv", tmp_path / "new")["out"]
    tailmean.predict(new, february, tmp_path / "b.csv", audit=30, **how)
    assert taught.isdisjoint(row["group"] for row in marked(tmp_path / "b.csv", "audit"))
    assert tailmean.evaluate(new, february, **how)["leaked"] == 3 * len(taught)


def test_an_audit_that_grows_gains_groups(model, tmp_path):
    images, groups = write_patients(tmp_path / "site", 600), []
    for number in range(3):
        out = tmp_path / f"{number}.csv"
        tailmean.predict(model, images, out, audit=12, group_pattern=r"^(p\d+)_")
        groups.append(len({row["group"] for row in marked(out, "audit")}))
        images = out
    assert groups[0] <= 10 < groups[2]


def test_test_images_may_be_audited_and_never_teach(model, tmp_path):
    write_patients(tmp_path / "site/train", 600)
    write_patients(tmp_path / "site/test", 700)
    asked = tailmean.predict(model, tmp_path / "site", tmp_path / "a.csv", to_label=9, audit=20)
    assert {path.split("/")[-3] for path in asked["audit"]} == {"train", "test"}
    assert tailmean.adapt(model, fill_in(tmp_path / "a.csv"), tmp_path / "new")["images"] == 9
    rule = {"positive": "down", "sensitivity": 0.5}
    live = tailmean.calibrate(model, tmp_path / "a.csv", tmp_path / "live", **rule)
    assert live["audit"]["images"] == 20


def test_the_rows_for_review_alone_are_no_sample(model, site, tmp_path):
    tailmean.predict(model, site, tmp_path / "a.csv", review=0.3)
    rows = [row | {"answer": truth(row)} for row in marked(tmp_path / "a.csv", "review")]
    table = write_table(tmp_path / "b.csv", rows[0], (row.values() for row in rows))
    with pytest.raises(InputError, match="only on a random sample"):
        tailmean.calibrate(model, table, tmp_path / "live", accuracy=0.3)
