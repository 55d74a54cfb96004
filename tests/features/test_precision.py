import numpy as np
import pytest
import torch

import tailmean
from tailmean._jobs.workspace import Workspace
from tailmean._nets.kernels import bfloat16, int8
from tailmean._store.run import RunFolder

CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("no_page")


def recorded(run):
    return RunFolder(run).backbone("backbone")[0]["trunk_precision"]


def without_kernels(monkeypatch):
    for name in ("int8", "bfloat16"):
        monkeypatch.setattr(f"tailmean._nets.{name}.has_kernels", lambda _: False)


@pytest.mark.skipif(not int8.has_kernels(CPU), reason="this CPU gains nothing by int8")
def test_int8_is_the_default_and_its_model_predicts_on_any_machine(vit_run, sites, monkeypatch):
    assert recorded(vit_run) == "int8"
    here = tailmean.load(vit_run).predict_proba(sites / "south")
    without_kernels(monkeypatch)
    elsewhere = tailmean.load(vit_run).predict_proba(sites / "south")
    np.testing.assert_allclose(elsewhere, here, atol=0.05)


def test_a_precision_that_is_off_yields_to_the_next(sites, tuned, tmp_path, monkeypatch):
    monkeypatch.setattr("tailmean._nets.kernels.int8._RANGE", 0.1)  # It clips nearly every value.
    run = tailmean.train(sites, tmp_path / "run", **tuned)
    assert recorded(run) == ("bfloat16" if bfloat16.has_kernels(CPU) else "float32")


def test_a_run_keeps_its_precision_on_another_machine(sites, tuned, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        without_kernels(patch)
        assert recorded(tailmean.train(sites, tmp_path, **tuned | {"members": 1})) == "float32"
    assert recorded(tailmean.train(sites, tmp_path, **tuned)) == "float32"


def test_a_cache_never_mixes_precisions(sites, tuned, tmp_path, monkeypatch):
    def missing(run):
        workspace = Workspace(run, run.manifest, tmp_path / "cache", CPU)
        plain, rows = workspace.features(run.recipe.family).plain, np.arange(5)
        count = len(plain.missing(rows))
        plain.fill(rows)
        return count

    runs = [
        RunFolder(tailmean.train(sites, tmp_path / p, trunk_precision=p, **tuned | {"steps": 2}))
        for p in ("int8", "bfloat16")
    ]
    assert [missing(run) for run in runs * 2] == [5, 5, 0, 0]
    native = bfloat16.has_kernels(CPU)
    without_kernels(monkeypatch)
    assert missing(runs[1]) == 5 * native
