"""Grades, from training to a served rule. Their order is not that of their names."""

import json
import shutil

import numpy as np
import pytest
import toy
from client import ask, form
from in_a_browser import faults, until
from new_sites import marked, read, write_site
from PIL import Image
from selenium.webdriver import ActionChains
from serving_here import running, serving
from sklearn.metrics import cohen_kappa_score

import tailmean
from tailmean import InputError
from tailmean._api.label import start_labelling
from tailmean._dataset.listing.entries import Reading
from tailmean._model.ensemble import Ensemble
from tailmean._model.familiar import Familiar
from tailmean._model.model import runner_of
from tailmean._server.label_app import make_label_app

GRADES = ["spot", "across", "down"]
SETTINGS = toy.QUICK | {"members": 1, "steps": 60, "batch_size": 8, "holdout": "south"}


def quadratic(truth, answers):
    return cohen_kappa_score(list(truth), list(answers), labels=GRADES, weights="quadratic")


@pytest.fixture(scope="module")
def run(sites, tmp_path_factory):
    return tailmean.train(sites, tmp_path_factory.mktemp("run"), grades=GRADES, **SETTINGS)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Its later grades are faint, so that many are taken for the first."""
    root, rng = tmp_path_factory.mktemp("clinic"), np.random.default_rng(0)
    for i in range(60):
        name, share = GRADES[i % 3], rng.uniform(0.1, 1) ** 2
        own, spot = (toy.picture(toy.CLASSES.index(c), 1, 100 + i) for c in (name, "spot"))
        (root / name).mkdir(exist_ok=True)
        mixed = (share * own + (1 - share) * spot).astype(np.uint8)
        Image.fromarray(mixed).save(root / name / f"{i}.png")
    return root


@pytest.fixture(scope="module")
def live(run, clinic, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    Ensemble.load(run.path / "model").with_card(familiar=Familiar(limit=2)).save(folder / "model")
    rule = {"positive": "across", "sensitivity": 0.9}
    return tailmean.calibrate(folder / "model", clinic, folder / "live", **rule)


def test_a_run_keeps_the_order_and_reports_kappa(run, sites, cli):
    model, paths = tailmean.load(run), sorted(sites.glob("south/*/*"))
    assert (run.summary["task"], list(model.classes)) == ("grade", GRADES)
    (row,) = (row for row in run.results if row["method"] == "eoa")
    truth = (path.parent.name for path in paths)
    assert row["kappa"] == pytest.approx(quadratic(truth, model.predict(paths)))
    page = (run.path / "report.html").read_text()
    recall = page[page.index("Recall (%)") :]
    assert sorted(GRADES, key=recall.index) == GRADES
    assert "Quadratic kappa (%)" in page

    words = ["train", sites, "--out", run.path, "--holdout", "south"]
    words += toy.flags({key: value for key, value in SETTINGS.items() if key != "holdout"})
    again = cli(*words, "--grades", ",".join(GRADES))
    assert (again.status, "kappa" in again.out) == (0, True)
    assert "grades was" in cli(*words, "--grades", "spot,down,across").err


@pytest.mark.usefixtures("no_page")
def test_grades_learn_what_the_plain_classes_learn(vit_run, sites, tuned, tmp_path):
    graded = tailmean.train(sites, tmp_path / "run", holdout="south", grades=GRADES, **tuned)
    paths = sorted(sites.glob("south/*/*"))
    ours, plain = (tailmean.load(each).predict_proba(paths) for each in (graded, vit_run))
    np.testing.assert_allclose(ours, plain[:, [*map(toy.CLASSES.index, GRADES)]], atol=0.01)


def test_a_grade_that_no_source_has_keeps_its_place(sites, tuned, tmp_path):
    data = shutil.copytree(sites, tmp_path / "data")
    for gone in ("east/across", "north/spot", "north/down"):
        shutil.rmtree(data / gone)
    settings = tuned | {"members": 1, "grades": GRADES, "protocol": "single-source"}
    with pytest.raises(InputError, match="north has only the class 'across'"):
        tailmean.benchmark(data, tmp_path / "run", source="north", **settings)
    run = tailmean.benchmark(data, tmp_path / "run", source="east", shots=[1], **settings)
    rows = {row["target"]: row for row in run.results if row["method"] == "eoa"}
    assert (rows["south"]["images"], rows["south"]["left_out"]) == (36, {})
    assert -1 <= rows["south"]["kappa"] < 1
    assert rows["north"]["kappa"] is None
    assert {row["kappa"] for row in run.summary["averages"]} == {None}
    json.dumps(run.summary, allow_nan=False)
    assert "kappa is undefined on the labels of" in (run.path / "report.html").read_text()


def test_evaluate_keeps_the_distances_of_the_grades_that_the_data_lacks(run, clinic, tmp_path, cli):
    data = shutil.copytree(clinic, tmp_path / "data", ignore=shutil.ignore_patterns("across"))
    paths, scores = sorted(data.glob("*/*")), tailmean.evaluate(run, data)
    answers = tailmean.load(run).predict(paths)
    assert scores["kappa"] == pytest.approx(quadratic((p.parent.name for p in paths), answers))
    assert list(scores["classes"]) == GRADES
    assert np.sum(scores["confusion"], 1).tolist() == [20, 0, 20]
    assert f"Quadratic kappa is {100 * scores['kappa']:.1f}%" in cli("evaluate", run.path, data).out
    shutil.rmtree(data / "down")
    assert "Kappa is undefined" in cli("evaluate", run.path, data, "--layout", "class").out


def test_one_rule_for_the_later_grades_holds_wherever_the_model_answers(live, clinic, tmp_path):
    model, paths = tailmean.load(live["out"]), sorted(clinic.glob("*/*"))
    assert (live["rule"]["positive"], live["covers"]) == ("across", ["across", "down"])
    threshold = runner_of(model).card.promise.threshold
    probabilities, decisions = model.predict_proba(paths), model.decide(paths)
    called = probabilities.argmax(1) >= 1
    review = ~called & (probabilities[:, 1:].sum(1) >= threshold)
    flagged, positive = called | review, np.array([p.parent.name != "spot" for p in paths])
    assert review.any()
    assert [each["review"] for each in decisions] == review.tolist()
    assert live["to_person"] == pytest.approx(flagged.mean())

    promise = tailmean.evaluate(model, clinic)["promise"]
    assert (promise["positives"], promise["missed"]) == (40, (positive & ~flagged).sum())
    assert 0 < promise["missed"] <= 0.1 * 40
    groups = model.decide(paths, per="group", groups=[f"p{i}" for i in range(len(paths))])
    assert [each["flagged"] for each in groups] == flagged.tolist()
    tailmean.predict(model, clinic, tmp_path / "p.csv", probabilities=True)
    columns = [title for title in read(tmp_path / "p.csv")[0] if title.startswith("p_")]
    assert columns == [f"p_{name}" for name in GRADES]

    last = paths[[each["label"] for each in decisions].index("down")]
    with running(model) as port:
        for path, expected in ((last, True), (paths[flagged.argmin()], False)):
            body = form((None, b"p"), (path.name, path.read_bytes()))
            body = body.replace(b'name="images"', b'name="group"', 1)
            assert ask(port, "/predict", body)[1]["flagged"] is expected

    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(tailmean.export(model, tmp_path / "m.onnx")["out"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == GRADES
    images = np.stack([np.asarray(Image.open(path)) for path in paths])
    assert session.run(["review"], {"images": images})[0].tolist() == review.tolist()


def test_the_first_grade_is_no_positive(run, clinic, tmp_path):
    for verb, more in (
        (tailmean.calibrate, {"sensitivity": 0.8}),
        (tailmean.adapt, {}),
        (tailmean.predict, {"per": "group"}),
    ):
        with pytest.raises(InputError, match="'spot' is the first"):
            verb(run, clinic, tmp_path / "out", positive="spot", **more)


def test_adapt_keeps_the_grades_and_adds_none(run, tmp_path):
    data = write_site(tmp_path / "site", range(300, 306))
    result = tailmean.adapt(run, data, tmp_path / "adapted", positive="across")
    assert list(result["after"]["classes"]) == list(tailmean.load(result["out"]).classes) == GRADES
    assert -1 <= result["after"]["kappa"] <= 1
    (data / "down").rename(data / "ring")
    with pytest.raises(InputError, match="'ring', and a new class has no place"):
        tailmean.adapt(run, data, tmp_path / "wider")


@pytest.mark.usefixtures("no_page")
def test_a_classifier_takes_numbers_and_keeps_scikit_learns_sorted_columns(sites):
    paths = sorted(sites.glob("east/*/*"))
    labels = [toy.CLASSES.index(path.parent.name) for path in paths]
    fitted = tailmean.Classifier(grades=[2, 0, 1], **toy.QUICK | {"members": 1}).fit(paths, labels)
    assert (list(fitted.model_.classes), fitted.classes_.tolist()) == (["2", "0", "1"], [0, 1, 2])
    own = fitted.model_.predict_proba(paths)
    np.testing.assert_array_equal(fitted.predict_proba(paths), own[:, [1, 2, 0]])


def test_both_pages_show_the_grades_in_order(run, sites, browser, tmp_path):
    model, out = tailmean.load(run), tmp_path / "labels.csv"
    labelling = start_labelling(runner_of(model), sites / "south", out, Reading(), 0, 3)
    with serving(make_label_app(labelling, lambda: None)) as port:
        browser.get(f"http://127.0.0.1:{port}")
        until(browser, "return !busy")
        buttons = browser.find_elements("css selector", "#classes button")
        assert [each.get_attribute("textContent") for each in buttons] == [
            f"{key}{name}" for key, name in enumerate(GRADES, 1)
        ]
        assert not browser.find_element("id", "new").is_displayed()
        ActionChains(browser).send_keys("1").perform()
        until(browser, "return state.answered == 1 && !busy")
        assert faults(browser) == []
    assert {row["answer"] for row in marked(out, "audit")} == {"spot", ""}
    with pytest.raises(InputError, match="no place"):
        labelling.add_class("ring")

    paths = sorted(sites.glob("east/*/*"))
    by_answer = dict(zip(model.predict(paths), paths, strict=True))
    with running(model) as port:
        browser.get(f"http://127.0.0.1:{port}")
        until(browser, "return model")
        files = "\n".join(str(by_answer[name]) for name in reversed(GRADES))
        browser.find_element("css selector", "input[type=file]").send_keys(files)
        until(browser, "return allImages().length == 3 && !working")
        options = [each.text for each in browser.find_elements("tag name", "option")]
        assert (options[0], options[-3:]) == (
            browser.find_element("css selector", "option:checked").text,
            [f"Class {name} (1)" for name in GRADES],
        )
