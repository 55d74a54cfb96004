"""ONNX Runtime and PyTorch run the same networks."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from toy import QUICK

import tailmean
from tailmean._model import narrow, networks
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import runner_of
from tailmean._model.onnx_engine import OnnxEngine, Untraceable
from tailmean._model.pytorch.engine import TorchEngine
from tailmean._model.pytorch.tracing import made_up_images
from tailmean._nets.network import Branch
from tailmean._site.new_classes import with_classes

pytestmark = pytest.mark.usefixtures("no_page")
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def nothing_traced(tmp_path, monkeypatch):
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(networks, "_traced", {})


def pictures(ensemble, count=5):
    return made_up_images(count, ensemble.card.resize.shape).numpy()


def both_engines(ensemble):
    card, nets = ensemble.card, ensemble.networks
    engine = nets.engine(card, "cpu")
    assert isinstance(engine, OnnxEngine)
    return engine, nets.pytorch_engine(card, "cpu")


def assert_engines_agree(ensemble):
    for ours, theirs in zip(*(e(pictures(ensemble)) for e in both_engines(ensemble)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4, rtol=1e-4, strict=True)


def test_the_engines_agree_on_three_families(mixed_run):
    assert_engines_agree(Ensemble.load(mixed_run.path / "model"))


@pytest.mark.parametrize("backbone", ["convnext", "efficientnet"])
def test_they_agree_on_other_backbones(sites, tuned, backbones, tmp_path, backbone):
    settings = tuned | {"backbone": backbones[backbone], "steps": 2, "checkpoints": 1}
    assert_engines_agree(Ensemble.load(tailmean.train(sites, tmp_path, **settings).path / "model"))


def test_they_agree_on_the_patches_and_on_further_classes():
    ensemble = Ensemble.load(FIXTURES / "format-4/run/model")
    ours, theirs = (e.patch_logits(0, pictures(ensemble)) for e in both_engines(ensemble))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-4, strict=True)
    assert_engines_agree(with_classes(ensemble, ["ring", "star"]))


@pytest.mark.parametrize("combiner", ["vote", "ena", "enm2"])
def test_they_agree_on_each_combiner(sites, tmp_path, combiner):
    run = tailmean.train(sites, tmp_path, **QUICK | {"combiner": combiner, "steps": 3})
    ensemble = Ensemble.load(run.path / "model")
    assert_engines_agree(ensemble if combiner == "enm2" else with_classes(ensemble, ["ring"]))


def test_an_answer_depends_neither_on_its_batch_nor_on_the_threads(mixed_run):
    ensemble = Ensemble.load(mixed_run.path / "model")
    engine, pixels = ensemble.networks.engine(ensemble.card, "cpu"), pictures(ensemble)
    alone = engine(pixels[3:4])
    engine.threads = 3
    for one, several in zip(alone, engine(pixels), strict=True):
        np.testing.assert_array_equal(one[0], several[3])


def test_predict_imports_no_torch_and_leaves_no_trace_of_telemetry(vit_run, sites, tmp_path):
    code = (
        "import os, sys, tailmean; tailmean.predict(*sys.argv[1:], device='cpu');"
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1';"
        "assert not {'torch', 'sklearn', 'matplotlib', 'onnx'} & set(sys.modules)"
    )
    own = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TAILMEAN_CACHE"), str(tmp_path))
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"} | own
    words = [vit_run.path, sites / "east/down/00.png", tmp_path / "out.csv"]
    subprocess.run([sys.executable, "-c", code, *words], env=environment, check=True)
    assert not list(tmp_path.rglob("Microsoft"))


def test_graphs_are_the_same_whatever_the_weights(vit_run, tmp_path, nothing_traced):
    """So the cache may share them, and they hold nothing of the training images."""
    stored = Ensemble.load(vit_run.path / "model")
    other = {name: array * 2 for name, array in stored.networks.arrays.items()}
    again = networks.Networks.restored(stored.card, other, {})
    assert again.graphs() == stored.networks.graphs()


def test_an_earlier_model_is_traced_once_and_stays_as_it_is(tmp_path, nothing_traced, monkeypatch):
    folder = shutil.copytree(FIXTURES / "format-3/live", tmp_path / "live")
    files = sorted(folder.iterdir())
    assert isinstance(runner_of(tailmean.load(folder, device="cpu")).engine, OnnxEngine)
    monkeypatch.setattr(networks, "_traced", {})
    monkeypatch.setitem(sys.modules, "tailmean._model.pytorch.modules", None)
    assert isinstance(runner_of(tailmean.load(folder, device="cpu")).engine, OnnxEngine)
    assert sorted(folder.iterdir()) == files
    tailmean.cache(clear=True)
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (lambda net, x: x + torch.linalg.eigvalsh(torch.eye(3) + x[0, 0]).sum(), "cannot run in"),
        (lambda net, x: x + 100 * net.head.bias[0].item(), "other answers"),
    ],
)
def test_a_model_that_cannot_be_traced_keeps_pytorch(
    nothing_traced, monkeypatch, capfd, odd, cause
):
    real = Branch.classify
    monkeypatch.setattr(Branch, "classify", lambda net, features: odd(net, real(net, features)))
    runner = runner_of(tailmean.load(FIXTURES / "format-3/live", device="cpu"))
    assert isinstance(runner.engine, TorchEngine)
    out, err = capfd.readouterr()
    assert not out
    assert all(line.startswith("Warning: This model needs PyTorch") for line in err.splitlines())
    assert cause in err
    with pytest.raises(Untraceable, match=cause):
        runner.ensemble.networks.require_graphs()
    monkeypatch.setattr(Branch, "classify", real)  # No other model is held to that failure.
    again = runner_of(tailmean.load(FIXTURES / "format-3/live", device="cpu"))
    assert isinstance(again.engine, OnnxEngine)


def test_a_value_of_the_picture_that_a_trace_takes_for_a_constant_is_noticed(
    nothing_traced, monkeypatch
):
    real = Branch.logits

    def logits(net, features, x):
        return real(net, features, x) + x.float().std().item()

    monkeypatch.setattr(Branch, "logits", logits)
    with pytest.raises(Untraceable, match="other answers"):
        Ensemble.load(FIXTURES / "format-3/live").networks.require_graphs()


def test_a_graph_cannot_take_its_weights_from_another_file(tmp_path, monkeypatch):
    ensemble = Ensemble.load(FIXTURES / "format-3/live")
    (key, graphs), *others = ensemble.networks.graphs().items()
    member = graphs.member.model_copy(update={"held": graphs.member.held[1:]})
    assert (
        onnx.load_from_string(member.onnx).graph.initializer[0].external_data[0].value == "weights"
    )
    changed = {key: graphs.model_copy(update={"member": member}), **dict(others)}
    nets = networks.Networks.restored(ensemble.card, ensemble.networks.stored, changed)
    replace(ensemble, networks=nets).save(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    for folder in (tmp_path, tmp_path / "model"):
        (folder / "weights").write_bytes(bytes(1 << 20))
    with pytest.raises(tailmean.InputError, match="cannot open this model's graphs"):
        tailmean.load("model", device="cpu")


def test_graphs_that_are_damaged_or_for_another_card_are_noticed(cnn_run, tmp_path):
    folder = shutil.copytree(cnn_run.path / "model", tmp_path / "model")
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | {"classes": ["a", "b"]}))
    with pytest.raises(tailmean.InputError, match="does not fit its weights"):
        tailmean.load(folder)
    (folder / card["graphs"]).write_text("{}")
    with pytest.raises(tailmean.InputError, match=r"graphs-.* is damaged"):
        tailmean.load(folder)


@pytest.mark.parametrize("bits", [8, 16])
def test_narrow_weights_are_within_half_a_step_and_like_members_cost_little(bits):
    rng = np.random.default_rng(0)
    first = (rng.normal(size=(1, 64, 128)) * rng.lognormal(size=(64, 1))).astype(np.float32)
    first[0, 5] = 0
    arrays = {"f/member/0/w": first, "f/member/1/w": first * 1.001, "f/member/2/w": -first}
    arrays |= {"f/head.weight": first, "f/bias": first.ravel(), "f/count": np.array(3)}
    stored = narrow.narrowed(arrays, bits, but=("head.weight",))
    again = narrow.widened(stored)
    assert again.keys() == arrays.keys()
    step = np.abs(first).max(-1, keepdims=True) / (2 ** (bits - 1) - 1)
    for name, array in arrays.items():
        assert (again[name].dtype, again[name].shape) == (array.dtype, array.shape)
        assert (np.abs(again[name] - array) <= (0.51 * step if "member" in name else 0)).all()
    sizes = [stored[f"narrow/levels/f/member/{i}/w"].nbytes for i in range(2)]
    assert sizes[1] < sizes[0] / 4 < first.size * bits / 8 / 3.9
