import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import tailmean
from tailmean._model.ensemble import Ensemble
from tailmean._model.parts import Parts

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = sorted(str(card.parent.relative_to(FIXTURES)) for card in FIXTURES.rglob("model.json"))


@pytest.mark.parametrize("name", STORED)
def test_a_stored_model_opens_whole_and_is_the_same_once_saved_again(name, tmp_path):
    ensemble = Ensemble.load(FIXTURES / name)
    assert ensemble.card.task == "class"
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
def test_a_card_that_does_not_fit_its_parts_is_refused(change, cause, tmp_path):
    change(Ensemble.load(FIXTURES / "format-3/adapted")).save(tmp_path)
    with pytest.raises(tailmean.InputError, match=cause):
        tailmean.load(tmp_path)


def test_a_part_that_lacks_an_array_is_refused():
    with pytest.raises(TypeError, match="bias"):
        Parts.restored({"adaptation/weight": np.zeros((2, 3))})


def test_all_but_the_networks_works_without_torch(tmp_path):
    rng = np.random.default_rng(0)
    for name, colour in (("blue", (40, 40, 160)), ("red", (160, 40, 40))):
        (tmp_path / name).mkdir()
        for i in range(30):
            pixels = colour + rng.integers(80, size=(16, 16, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / name / f"{name}{i}.png")
    program = Path(__file__).with_name("without_torch.py")
    done = subprocess.run([sys.executable, program, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["before"], found["after"]) == (0.5, 1)
    assert found["per_class"] == {"blue": 30, "red": 30}
    assert (found["drift"]["drifted"], len(found["audit"]), len(found["to_label"])) == (False, 2, 2)
