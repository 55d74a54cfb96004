from pathlib import Path

import numpy as np
import pytest
import torch
from toy import picture

import tailmean
from tailmean._jobs.workspace import Workspace
from tailmean._model.ensemble import Ensemble
from tailmean._nets.fast import fast_trunk
from tailmean._nets.kernels import bfloat16, int8
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder

CPU = torch.device("cpu")
pytestmark = pytest.mark.usefixtures("no_page")


def recorded(run):
    return RunFolder(run).backbone("backbone")[0]["trunk_precision"]


def without_kernels(monkeypatch):
    for name in ("int8", "bfloat16"):
        monkeypatch.setattr(f"tailmean._nets.kernels.{name}.has_kernels", lambda _: False)


@pytest.mark.skipif(not int8.has_kernels(CPU), reason="this CPU gains nothing by int8")
def test_int8_is_the_default_and_its_model_answers_alike_on_any_machine(
    vit_run, sites, monkeypatch
):
    assert recorded(vit_run) == ("mixed" if bfloat16.has_kernels(CPU) else "int8")
    ensemble = Ensemble.load(vit_run.path / "model")
    paths = sorted(sites.glob("south/*/*.png"))
    images = np.stack([ensemble.card.resize(tailmean.read_image(path)) for path in paths])
    logits = ensemble.networks.modules(ensemble.card, torch.from_numpy(images)).logits
    in_float32 = logits.softmax(-1)
    np.testing.assert_allclose(tailmean.load(vit_run).predict_proba(paths), in_float32, atol=1e-5)
    without_kernels(monkeypatch)
    np.testing.assert_allclose(tailmean.load(vit_run).predict_proba(paths), in_float32, atol=1e-5)


def test_the_levels_of_novelty_hold_behind_the_saved_trunk(vit_run):
    run = RunFolder(vit_run)
    (predictor,) = fold_results(run)[0].predictors("eoa")
    paths = [run.manifest.root / run.manifest.paths[row] for row in predictor.rows["validation"]]
    novelty = tailmean.load(vit_run).novelty(paths)
    familiar = Ensemble.load(run.model).card.familiar
    assert familiar.limit == pytest.approx(1.5 * np.quantile(novelty, 0.95), rel=0.1)


@pytest.mark.skipif(not int8.has_kernels(CPU), reason="this CPU gains nothing by int8")
def test_the_saved_trunk_has_the_rounded_weights_that_were_validated(vit_run, tmp_path):
    run = RunFolder(vit_run)
    workspace = Workspace(run, run.manifest, tmp_path, CPU)
    pretrained = workspace.features(run.recipe.lead).backbone.trunk
    saved = Ensemble.load(run.model).networks.families[0].trunk
    images = torch.from_numpy(np.stack([picture(i % 3, 0, i) for i in range(6)]))
    images = images.repeat(1, 3, 3, 1)[:, :48, :48]
    validated = fast_trunk(pretrained, "int8", CPU)(images).float()
    gap, unrounded_gap = ((trunk(images) - validated).norm() for trunk in (saved, pretrained))
    assert gap < 0.9 * unrounded_gap


def test_a_stored_model_that_rounds_still_does_once_it_is_saved_again(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "format-2" / "compact"
    Ensemble.load(stored).save(tmp_path)
    assert Ensemble.load(tmp_path).card.trunks_round
    images = [picture(label, 2, 99) for label in range(3)]
    np.testing.assert_array_equal(
        *(tailmean.load(m).predict_proba(images) for m in (stored, tmp_path))
    )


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
        plain, rows = workspace.features(run.recipe.lead).plain, np.arange(5)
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
