import json
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
import toy
from new_sites import fill_in, read, sideways, truth, write_site, write_table
from PIL import Image
from toy import CLASSES

import tailmean
from tailmean import InputError
from tailmean._model.decision import Rule
from tailmean._model.ensemble import Ensemble
from tailmean._model.familiar import Familiar
from tailmean._scoring.drift import LABEL
from tailmean._site import promises
from tailmean._site.audit import Sample
from tailmean._task.one_class import ONE_CLASS
from tailmean._task.positive import Positive


def write_faint(root, numbers):
    """Each picture is blended with one of another class, so that the model errs on some."""
    for label, name in enumerate(CLASSES):
        (root / name).mkdir(parents=True)
        for i in numbers:
            rng = np.random.default_rng([label, i])
            own, other = (toy.picture(c, 1, i) for c in (label, (label + rng.integers(1, 3)) % 3))
            share = rng.uniform(0.3, 1)
            mixed = (share * own + (1 - share) * other).astype(np.uint8)
            Image.fromarray(mixed).save(root / name / f"{i}.png")
    return root


@pytest.fixture(scope="module")
def hard(model, tmp_path_factory):
    """A model to which everything is familiar, a sample of its site, and later images."""
    folder = tmp_path_factory.mktemp("hard")
    Ensemble.load(model).with_card(familiar=Familiar(limit=2)).save(folder / "model")
    sample = write_faint(folder / "sample", range(1000, 1059))
    return folder / "model", sample, write_faint(folder / "later", range(2000, 2100))


def test_a_rule_for_one_of_three_classes_holds_alike_everywhere(hard, cli, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, sample, later = hard
    words = ("--positive", "Down", "--sensitivity", 0.95, "--out", tmp_path / "live", "--json")
    result = json.loads(cli("calibrate", model, sample, *words).out)
    assert result["rule"] == {
        "positive": "down",
        "sensitivity": 0.95,
        "accuracy": None,
        "per": "image",
        "date": date.today().isoformat(),
        "model": Ensemble.load(model).fingerprint,
        "sample": {"images": 177, "groups": result["audit"]["groups"], "positives": 59},
    }
    assert result["audit"]["accuracy"] == tailmean.evaluate(model, sample)["accuracy"]

    def rows_of(images, **more):
        tailmean.predict(tmp_path / "live", images, tmp_path / "out.csv", **more)
        return read(tmp_path / "out.csv")

    def missed(rows):
        wrong = [r for r in rows if truth(r) == "down" != r["label"]]
        return len(wrong), sum(row["review"] == "false" for row in wrong)

    rows = rows_of(sample)
    assert result["to_review"] == np.mean([row["review"] == "true" for row in rows])
    # 59 independent images would allow two, as (2 + 1) / (59 + 1) is 5%. A few are near copies.
    assert result["audit"]["groups"] < result["audit"]["images"]
    assert missed(rows)[0] > missed(rows)[1] == 1
    assert missed(rows_of(sample, review=0.0)) == missed(rows)

    rows = rows_of(later)
    expected = [(row["label"], row["review"] == "true") for row in rows]
    live = tailmean.load(tmp_path / "live")
    assert [(d["label"], d["review"]) for d in live.decide(later)] == expected
    assert live.predict(later) == tailmean.load(model).predict(later)
    session = onnxruntime.InferenceSession(tailmean.export(live, tmp_path / "a.onnx")["out"])
    images = np.stack([tailmean.read_image(row["path"]) for row in rows])
    assert json.loads(session.get_modelmeta().custom_metadata_map["rule"]) == result["rule"]
    labels, review = session.run(["label", "review"], {"images": images})
    assert list(zip(np.array(CLASSES)[labels], review, strict=True)) == expected
    with pytest.raises(InputError, match="which --threshold would break"):
        rows_of(later, threshold=0.5, positive="down")


def test_the_server_keeps_the_rule(hard, tmp_path):
    from client import ask, form
    from serving_here import running

    model, sample, later = hard
    live = tailmean.load(tailmean.calibrate(model, sample, tmp_path / "live", accuracy=0.75)["out"])
    paths = sorted(later.glob("*/*"))[::5]
    with running(live) as port:
        answers = ask(port, "/predict", form(*((p.name, p.read_bytes()) for p in paths)))[1]
    expected = [decision["review"] for decision in live.decide(paths)]
    assert [answer["review"] for answer in answers["predictions"]] == expected
    assert set(expected) == {True, False}


def test_the_answers_without_review_are_as_accurate_as_promised(hard, cli, tmp_path):
    model, sample, later = hard
    done = cli("calibrate", model, sample, "--accuracy", 0.75, "--out", tmp_path / "live")
    assert "at least 75% of the answers" in done.out
    assert "sent to review" in done.out
    tailmean.predict(tmp_path / "live", later, tmp_path / "out.csv")
    rows = read(tmp_path / "out.csv")
    right = np.array([row["label"] == truth(row) for row in rows])
    kept = np.array([row["review"] == "false" for row in rows])
    assert right.mean() < 0.75 <= right[kept].mean()
    assert kept.sum() > 20


@pytest.mark.parametrize("answer", ["?", "", "giraffe"])
def test_an_audits_rows_without_a_label_count_as_errors(hard, cli, tmp_path, answer):
    model, sample, _ = hard
    out = tmp_path / "a.csv"
    tailmean.predict(model, sample, out, audit=60, to_label=10)

    def passing_over_errors(row):
        return answer if row["audit"] == "true" and row["label"] != truth(row) else truth(row)

    rows = [row for row in read(fill_in(out, passing_over_errors)) if row["audit"] == "true"]
    wrong = sum(row["label"] != truth(row) for row in rows)
    assert wrong > 5
    audit = tailmean.calibrate(model, out, tmp_path / "live", accuracy=0.4)["audit"]
    assert audit["accuracy"] == pytest.approx(1 - wrong / 60)
    assert (audit["images"], audit["date"]) == (60, date.today().isoformat())
    assert audit["unanswered"] == (0 if answer == "giraffe" else wrong)
    before = tailmean.adapt(model, out, tmp_path / "adapted")["before"]
    assert (before["accuracy"], before["interval"]) == (audit["accuracy"], audit["interval"])
    scores = tailmean.evaluate(model, out)
    assert all(scores[key] == value for key, value in audit.items() if key != "date")
    assert scores["without_seen"]["interval"] == audit["interval"]
    assert f"That takes {wrong} " in cli("evaluate", model, out).out

    live = Ensemble.load(tmp_path / "live")
    assert live.with_card(audit=replace(live.card.audit, date="2001-01-01")).fingerprint == (
        live.fingerprint
    )
    labels = live.parts.baseline.measures[:, LABEL]
    assert (len(labels), np.isnan(labels).any()) == (177, False)


def test_cross_validation_counts_a_class_that_the_model_lacks(model, tmp_path):
    data = write_site(tmp_path / "data", range(500, 510), sideways)
    (data / "spot").rename(data / "giraffe")
    for path in sorted((data / "giraffe").iterdir())[2:]:  # Too few to become a class.
        path.unlink()
    result = tailmean.adapt(model, data, tmp_path / "new")
    assert (result["scored_on"], result["after"]["images"]) == ("cross-validation", 22)
    assert result["after"]["accuracy"] <= 20 / 22


@pytest.mark.parametrize(
    ("patients", "advice"), [(40, "site is too small.* about 76 groups"), (900, "about 10. labels")]
)
def test_a_refusal_knows_how_many_patients_the_site_has(patients, advice):
    """A quarter of the patients are positive. The small site's have all been drawn."""
    each = 5 if patients == 40 else 1
    groups = np.repeat(np.arange(40), each)
    sample = Sample((groups < 10).astype(int), groups)
    rule = Rule(task=ONE_CLASS, least_confidence=0, most_novelty=1)
    ruling = rule.apply(np.zeros((len(groups), 2)), np.zeros(len(groups)))
    site = np.repeat(np.arange(patients), 5)
    with pytest.raises(InputError, match=advice):
        promises.for_sensitivity(sample, ruling, Positive(1, ("ill",)), 0.95, site)


def test_too_few_labels_say_how_many_are_needed_and_what_they_can_promise(hard, tmp_path):
    model, sample, _ = hard
    paths = sorted(sample.glob("*/*"))
    rows = [(path, path.parent.name, f"p{i // 6}") for i, path in enumerate(paths)]
    table = write_table(tmp_path / "a.csv", ("path", "label", "patient"), rows)
    with pytest.raises(InputError, match=r"needs 19 groups with 'across'.* has 10\..* 0\.89$"):
        tailmean.calibrate(model, table, tmp_path / "a", positive="across", sensitivity=0.95)
    assert not (tmp_path / "a").exists()
    tailmean.calibrate(model, table, tmp_path / "a", positive="across", sensitivity=0.89)
    with pytest.raises(InputError, match="needs 465 groups") as refusal:
        tailmean.calibrate(model, table, tmp_path / "b", accuracy=0.99)
    tailmean.calibrate(model, table, tmp_path / "b", accuracy=float(str(refusal.value).split()[-1]))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({}, "one rule"),
        ({"accuracy": 0.9, "sensitivity": 0.9, "positive": "down"}, "one rule"),
        ({"sensitivity": 0.9}, "needs the class to find"),
        ({"sensitivity": 0.9, "positive": "dwon"}, "Did you mean 'down'"),
        ({"sensitivity": 95, "positive": "down"}, "a fraction"),
        ({"accuracy": 1}, "No sample can promise 100%"),
        ({"accuracy": 0.9, "positive": "down"}, "Leave it out"),
    ],
)
def test_a_rule_that_is_none_is_refused(model, site, tmp_path, rule, message):
    with pytest.raises(InputError, match=message):
        tailmean.calibrate(model, site, tmp_path / "live", **rule)


def test_only_the_audit_calibrates_and_adapting_again_removes_the_rule(model, site, tmp_path):
    out = tmp_path / "a.csv"
    tailmean.predict(model, site, out, to_label=18)
    with pytest.raises(InputError, match="No image of an audit"):
        tailmean.calibrate(model, fill_in(out), tmp_path / "none", accuracy=0.5)
    tailmean.predict(model, out, tmp_path / "b.csv", audit=25)
    tailmean.adapt(model, fill_in(tmp_path / "b.csv"), tmp_path / "new")
    unlearned = tailmean.evaluate(tmp_path / "new", site)["images"]
    for data, images in ((tmp_path / "b.csv", 25), (site, unlearned)):
        live = tmp_path / f"live-{images}"
        assert (
            tailmean.calibrate(tmp_path / "new", data, live, accuracy=0.7)["audit"]["images"]
            == images
        )
    few = write_site(tmp_path / "few", range(300, 303), sideways)
    tailmean.adapt(live, few, tmp_path / "later")
    card = Ensemble.load(tmp_path / "later").card
    assert (card.promise, card.audit) == (None, None)
