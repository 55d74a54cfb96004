import shutil
from pathlib import Path

import numpy as np
import pytest
from new_sites import write_site

import tailmean
from tailmean import InputError, TailmeanError
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import runner_of
from tailmean._model.onnx_engine import OnnxEngine

FIXTURES = Path(__file__).parents[1] / "fixtures"
IMAGES = FIXTURES / "format-4/new"


@pytest.mark.parametrize("name", ["format-3/live", "format-4/live"])
def test_a_folder_is_the_same_model_with_its_audit_and_its_rule(cli, name, tmp_path):
    assert cli("export", FIXTURES / name, "--out", f"{tmp_path}/site/").status == 0
    old, new = Ensemble.load(FIXTURES / name), Ensemble.load(tmp_path / "site")
    assert new.card.audit and new.card.promise
    assert (new.card.audit, new.fingerprint) == (old.card.audit, old.fingerprint)
    assert len(list((tmp_path / "site").glob("graphs-*"))) == 1
    with pytest.raises(InputError, match="already holds files"):
        tailmean.export(FIXTURES / name, tmp_path / "site")


def test_a_runs_labels_serve_its_export_which_can_also_be_trained(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-4", tmp_path / "copy")
    site = tailmean.export(folder / "run", tmp_path / "site")["out"]
    both = [
        tailmean.adapt(model, folder / "labels.csv", method="ridge")["model"].predict_proba(IMAGES)
        for model in (folder / "run", site)
    ]
    np.testing.assert_array_equal(*both)
    assert tailmean.adapt(site, folder / "labels.csv", method="train")["method"] == "train"


@pytest.mark.parametrize("name", ["format-1/int8", "format-1/resnet", "format-2/compact"])
def test_a_model_whose_trunk_rounds_becomes_one_that_does_not(name, tmp_path):
    tailmean.export(FIXTURES / name, tmp_path / "site")
    old, new = tailmean.load(FIXTURES / name), tailmean.load(tmp_path / "site", device="cpu")
    assert isinstance(runner_of(new).engine, OnnxEngine)
    np.testing.assert_allclose(new.predict_proba(IMAGES), old.predict_proba(IMAGES), atol=0.1)


@pytest.mark.parametrize(("bits", "most"), [(8, 0.05), (16, 5e-4)])
def test_fewer_bits_make_a_smaller_model_without_a_promise(
    vit_run, sites, tmp_path, capsys, bits, most
):
    sample = write_site(tmp_path / "sample", range(900, 906))
    rule = {"positive": "down", "sensitivity": 0.5}
    live = Path(tailmean.calibrate(vit_run, sample, tmp_path / "live", **rule)["out"])
    small = tailmean.export(live, tmp_path / "small", bits=bits)
    assert "no audit and no rule" in capsys.readouterr().err
    old, new = Ensemble.load(live), Ensemble.load(tmp_path / "small")
    assert (new.card.audit, new.card.promise, small["bits"]) == (None, None, bits)
    then, now = (tailmean.load(m).predict_proba(sites / "south") for m in (live, small["out"]))
    assert 0 < np.abs(now - then).max() < most
    assert 0 < small["max_difference"] < most

    def size(folder):
        return next(folder.glob("weights-*")).stat().st_size

    tailmean.calibrate(small["out"], sample, tmp_path / "again", **rule)
    assert size(tmp_path / "again") < (bits / 32 + 0.2) * size(live)
    again = Ensemble.load(tmp_path / "again")
    for name, array in new.networks.arrays.items():
        assert array.dtype == old.networks.arrays[name].dtype
        np.testing.assert_array_equal(again.networks.arrays[name], array)
    for same in (None, bits, 32):
        copy = tailmean.export(tmp_path / "again", tmp_path / f"copy-{same}", bits=same)["out"]
        assert Ensemble.load(Path(copy)).fingerprint == again.fingerprint


def test_what_cannot_be_exported_writes_nothing(tmp_path, monkeypatch):
    model = FIXTURES / "format-4/run"
    for given, out, bits, cause in (
        (model, "site", 4, "takes 8, 16 or 32"),
        (model, "model.onnx", 8, "is for a folder"),
        (FIXTURES / "format-1/ent", "site", None, "Only networks"),
    ):
        with pytest.raises(InputError, match=cause):
            tailmean.export(given, tmp_path / out, bits=bits)
    monkeypatch.setattr("tailmean._model.onnx_file.PROMISED", -1)
    with pytest.raises(TailmeanError, match="Nothing was written"):
        tailmean.export(model, tmp_path / "site")
    assert not list(tmp_path.iterdir())
