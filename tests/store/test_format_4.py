"""Oblong pictures, heads on the patches, both kinds of adaptation, and a rule for groups."""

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


@pytest.mark.parametrize("name", ["run", "adapted", "tuned", "live"])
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
