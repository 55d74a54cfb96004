"""Oblong pictures, heads on the patches, both kinds of adaptation, and a rule for groups.

`tasks/` has several labels, grades, graphs, weights in 8 bits and a server's log.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from toy import picture

import tailmean

pytestmark = pytest.mark.usefixtures("no_page")
FORMAT_4 = Path(__file__).parents[1] / "fixtures" / "format-4"


def assert_answers(model, name):
    images = [Image.fromarray(picture(c, 2, 99)).resize((32, 16)) for c in range(3)]
    expected = json.loads((FORMAT_4 / "expected.json").read_text())[name]
    np.testing.assert_allclose(model.predict_proba(images), expected["probabilities"], atol=2e-3)
    np.testing.assert_allclose(model.novelty(images), expected["novelty"], atol=1e-3)
    assert [decision["review"] for decision in model.decide(images)] == expected["review"]


@pytest.mark.parametrize(
    "name", ["run", "adapted", "tuned", "live", "tasks/run", "tasks/live", "tasks/graded"]
)
def test_it_gives_the_answers_that_it_gave(name):
    assert_answers(tailmean.load(FORMAT_4 / name), name)


def test_it_keeps_its_labels_its_lessons_and_its_rule(tmp_path):
    folder = shutil.copytree(FORMAT_4, tmp_path / "copy")
    labels = folder / "labels.csv"
    assert tailmean.evaluate(folder / "live", labels)["promise"]["per"] == "group"
    for start in ("run", "live"):
        again = tailmean.adapt(folder / start, labels, tmp_path / start, method="ridge")["out"]
        assert_answers(tailmean.load(again), "adapted")


def test_a_run_opens_whole_and_a_stopped_one_resumes(tmp_path):
    folder = shutil.copytree(FORMAT_4, tmp_path / "copy")
    then = json.loads((folder / "run/results.json").read_text())
    settings = json.loads((folder / "settings.json").read_text())
    resumed = tailmean.train(folder / "data", folder / "stopped", **settings)
    for now in (tailmean.report(folder / "run"), resumed.summary):
        assert now["model"]["validation"] == then["model"]["validation"]
        assert now["expected"]["accuracy"] == pytest.approx(then["expected"]["accuracy"])
    assert_answers(tailmean.load(resumed), "run")


def test_several_labels_keep_their_run_their_file_their_rule_and_their_log(tmp_path):
    folder = shutil.copytree(FORMAT_4, tmp_path / "copy") / "tasks"
    then = json.loads((folder / "run/results.json").read_text())
    assert tailmean.report(folder / "run")["model"]["validation"] == then["model"]["validation"]
    promise = tailmean.evaluate(folder / "live", folder / "labels.csv")["promise"]
    assert len(promise["per_label"]) == 2
    again = tailmean.adapt(folder / "live", folder / "labels.csv", tmp_path / "a", method="ridge")
    np.testing.assert_allclose(
        *(
            tailmean.load(m).predict_proba(folder / "../new")
            for m in (again["out"], folder / "live")
        ),
        atol=2e-3,
    )
    (served,) = tailmean.report(folder / "answers.jsonl")["models"]
    assert (served["images"], served["rule"]["positive"]) == (4, ["across", "down"])
