"""Several labels, from a table to the results, the report and the saved model."""

import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from toy import CLASSES, QUICK, tensor_files, write_tags

import tailmean
from tailmean import InputError
from tailmean._api.data_defaults import data_defaults
from tailmean._core.sizing import UsualPictures
from tailmean._model.model import runner_of
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder
from tailmean._training.objectives import OBJECTIVES

METHODS = ["soup", "distilled", "vote", "ena", "enm", "enm2", "best_member", "swad"]


@pytest.fixture(scope="module")
def tags(tmp_path_factory):
    return write_tags(tmp_path_factory.mktemp("data") / "tags")


@pytest.fixture(scope="module")
def run(tags, mixed, tmp_path_factory):
    """Three families, with rehearsals."""
    out = tmp_path_factory.mktemp("labels") / "run"
    settings = mixed | {"earn_weights": True, "least_weight": 0.01, "methods": METHODS}
    return tailmean.train(tags, out, labels=CLASSES, holdout="south", **settings)


@pytest.fixture(scope="module")
def model(run):
    return tailmean.load(run)


@pytest.fixture(scope="module")
def south(tags):
    return sorted((tags.parent / "south").glob("*.png"))


def test_every_method_learns_and_its_scores_are_those_of_its_logits(run):
    rows = {row["method"]: row for row in run.results}
    assert rows.keys() == {"online", "sma", "ensemble", "eoa", *METHODS}
    assert min(row["auroc"] for row in rows.values()) > 0.85
    columns, eoa = run.logits(), rows["eoa"]
    pairs = zip(columns["label"].T, columns["logits"].T, strict=True)
    known = [(labels[labels >= 0], logits[labels >= 0]) for labels, logits in pairs]
    for key, theirs in (("auroc", roc_auc_score), ("average_precision", average_precision_score)):
        each = [theirs(*one) for one in known]
        assert eoa[key] == pytest.approx(np.mean(each))
        assert [eoa["per_label"][name][key] for name in CLASSES] == pytest.approx(each)
    assert eoa["interval"][0] < eoa["auroc"] <= eoa["interval"][1]
    assert run.summary["task"] == "labels"
    assert run.summary["expected"]["interval"][0] < run.summary["expected"]["auroc"]
    assert "accuracy" not in json.dumps(run.summary, allow_nan=False)


def test_no_view_is_cached_unless_an_augmentation_is_asked_for(run):
    stored = RunFolder(run)
    assert stored.recipe.lead.augmenting.views == 0
    arguments = stored.manifest, stored.folds, UsualPictures(32, 1)
    assert "views" not in data_defaults(stored.recipe, ["augment"], *arguments)


def test_the_report_has_a_row_for_each_label(run):
    page = (run.path / "report.html").read_text()
    assert "At south, which it never saw, the model has a mean AUROC of" in page
    assert "Each label (%): south" in page
    assert "The weakest label is" in page
    assert "Confusion" not in page
    assert "Mean average precision (%) on unseen" in tailmean.report(run, format="md")["text"]


def test_a_report_may_replace_an_earlier_one(run, tmp_path):
    for _ in range(2):
        tailmean.report(run, tmp_path / "results.md")
    assert (tmp_path / "results.md").read_text().startswith("**Mean AUROC (%)")


def test_domainbeds_records_say_that_they_hold_aurocs(run, tmp_path):
    tailmean.report(run, tmp_path / "records", format="domainbed")
    assert "tags (mean AUROC)" in tailmean.report(tmp_path / "records")["text"]


def test_the_model_answers_as_the_run_was_calibrated(run, model, south):
    (fold,) = fold_results(RunFolder(run))
    (eoa,) = fold.predictors("eoa")
    calibration, probabilities = fold.calibration(eoa), model.predict_proba(south)
    expected = calibration.probabilities(eoa.logits["unseen"])
    np.testing.assert_allclose(probabilities, expected, atol=0.03)
    given = probabilities >= calibration.per_label.thresholds
    names = [[name for name, has in zip(CLASSES, row, strict=True) if has] for row in given]
    decisions = model.decide(south)
    assert model.predict(south) == names == [each["label"] for each in decisions]
    assert {0, 2} <= set(map(len, names))
    assert np.mean([each["confidence"] < calibration.threshold for each in decisions]) < 0.5


def test_members_agree_by_the_models_own_thresholds(model, south):
    runner = runner_of(model)
    pixels = np.stack([runner.card.resize(tailmean.read_image(path)) for path in south])
    assert runner.outputs(pixels).agreement.mean() > 0.8


def test_a_group_is_flagged_by_one_label(model, south):
    decisions = model.decide(south)
    groups = model.decide(south, per="group", groups=range(len(south)), positive="spot")
    expected = [each["review"] or "spot" in each["label"] for each in decisions]
    assert [group["flagged"] for group in groups] == expected


def test_the_onnx_file_decides_as_python_does(model, south, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(tailmean.export(model, tmp_path / "m.onnx")["out"])
    card = runner_of(model).card
    pixels = np.stack([card.resize(tailmean.read_image(path)) for path in south])
    probabilities, given, review = session.run(None, {"images": pixels})
    np.testing.assert_allclose(probabilities, model.predict_proba(south), atol=1e-3)
    assert [np.array(CLASSES)[row == 1].tolist() for row in given] == model.predict(south)
    assert review.tolist() == [each["review"] for each in model.decide(south)]


def test_explain_takes_one_label_at_a_time(run, model, south, cli, tmp_path):
    (decision,) = model.decide(south[3])
    found = tailmean.explain(run, south[3], tmp_path / "why.html", positive="down")
    assert (found["label"], found["labels"]) == ("down", decision["label"])
    assert found["confidence"] == pytest.approx(decision["probabilities"]["down"], abs=1e-4)
    assert "What speaks for down" in (tmp_path / "why.html").read_text()
    assert (
        "What follows is about spot" in cli("explain", run.path, south[3], "--positive", "spot").out
    )


@pytest.mark.usefixtures("no_page")
def test_no_unseen_label_steers_anything(tags, tmp_path):
    header, *lines = tags.read_text().splitlines()
    swapped = str.maketrans("01", "10")
    lines = [x[:-5] + x[-5:].translate(swapped) if x.startswith("south") else x for x in lines]
    (other := tags.with_name("swapped.csv")).write_text("\n".join([header, *lines]))
    settings = QUICK | {"labels": CLASSES, "holdout": "south", "members": 1, "retrain": True}
    runs = [tailmean.train(table, tmp_path / table.stem, **settings) for table in (tags, other)]
    assert tensor_files(runs[0].path) == tensor_files(runs[1].path)
    assert len({runner_of(tailmean.load(run)).card.calibration.threshold for run in runs}) == 1
    assert runs[0].results[0]["auroc"] == pytest.approx(1 - runs[1].results[0]["auroc"])


@pytest.mark.usefixtures("no_page")
def test_every_objective_trains_and_a_label_without_a_score_is_named(tags, tuned, tmp_path):
    settings = tuned | {"members": 1, "steps": 4, "checkpoints": 1, "objectives": [*OBJECTIVES]}
    run = tailmean.benchmark(tags, tmp_path / "run", labels=CLASSES, holdout="north", **settings)
    assert not run.summary["diverged"]
    assert {row["objective"] for row in run.results} == set(OBJECTIVES)
    assert {tuple(row["unscored"]) for row in run.results} == {("spot",)}
    assert "never varies there: spot in north" in tailmean.report(run, format="md")["text"]


def test_what_makes_no_sense_is_refused_by_name_and_leaves_a_preset(tags, tmp_path):
    out, settings = tmp_path / "run", QUICK | {"labels": CLASSES}
    with pytest.raises(InputError, match="ent does not go with the task 'labels'"):
        tailmean.train(tags, out, **settings | {"methods": ["ent"]})
    with pytest.raises(InputError, match="--shots does not go with"):
        tailmean.benchmark(tags, out, shots=[1], **settings)
    assert not out.exists()
    del settings["methods"]
    jobs = tailmean.benchmark(tags, out, dry_run=True, **settings).summary["jobs"]
    assert any("hcnn" in job["name"] for job in jobs)
