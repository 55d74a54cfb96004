from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tailmean
from tailmean._model.ensemble import Ensemble
from tailmean._model.parts import Parts

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = sorted(str(card.parent.relative_to(FIXTURES)) for card in FIXTURES.rglob("model.json"))
OTHER_TASKS = {
    "format-4/tasks/graded": "grade",
    "format-4/tasks/live": "labels",
    "format-4/tasks/run/model": "labels",
}


@pytest.mark.parametrize("name", STORED)
def test_a_stored_model_opens_whole_and_is_the_same_once_saved_again(name, tmp_path):
    ensemble = Ensemble.load(FIXTURES / name)
    assert ensemble.card.task == OTHER_TASKS.get(name, "class")
    kept = [array.ravel().tolist() for array in ensemble.parts.stored().values()]
    (weights,) = (FIXTURES / name).glob("weights-*")
    for key, array in safetensors.numpy.load_file(weights).items():
        if key.startswith("memory/") and key != "memory/baseline_measures":  # That is widened.
            assert array.ravel().tolist() in kept, key
    ensemble.save(tmp_path)
    assert Ensemble.load(tmp_path).fingerprint == ensemble.fingerprint


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model.with_card(task="riddle"), "no task 'riddle'"),
        (lambda model: model.with_parts(centres=None), "not what it holds"),
        (lambda model: model.with_parts(lesson=None), "not what it holds"),
    ],
)
def test_a_card_that_does_not_fit_its_parts_is_refused(change, cause, tmp_path, monkeypatch):
    monkeypatch.setattr("tailmean._model.ensemble.readme", lambda *_: "")  # It needs a sound card.
    change(Ensemble.load(FIXTURES / "format-3/adapted")).save(tmp_path)
    with pytest.raises(tailmean.InputError, match=cause):
        tailmean.load(tmp_path)


def test_a_part_that_lacks_an_array_is_refused():
    with pytest.raises(TypeError, match="bias"):
        Parts.restored({"adaptation/weight": np.zeros((2, 3))})


def test_a_whole_number_that_is_read_back_as_a_float_changes_no_fingerprint(tmp_path):
    ensemble = Ensemble.load(FIXTURES / "format-3/live").with_card(temperature=2)
    ensemble.save(tmp_path)
    assert Ensemble.load(tmp_path).fingerprint in (tmp_path / "README.md").read_text()
