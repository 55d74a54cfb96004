import numpy as np
import pytest
from new_sites import read, write_site

import tailmean
from tailmean._dataset.inputs import iter_inputs
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import runner_of
from tailmean._model.networks import Networks
from tailmean._model.trunk_cache import TrunkCache
from tailmean._store import shards


@pytest.fixture(params=["onnx", "pytorch"])
def computed(request, tmp_path, monkeypatch):
    """How many pictures have gone through a trunk for a cache that starts empty."""
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    if request.param == "pytorch":
        monkeypatch.setattr(Networks, "engine", Networks.pytorch_engine)
    sizes, real = [], TrunkCache.__init__

    def counting(self, key, example, compute):
        real(self, key, example, lambda pixels: sizes.append(len(pixels)) or compute(pixels))

    monkeypatch.setattr(TrunkCache, "__init__", counting)
    return sizes


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("cached"), range(700, 707))


def logits(model, images):
    stream = runner_of(tailmean.load(model)).stream(iter_inputs(images))
    return np.stack([answer.outputs.logits for _, answer in stream])


def test_a_picture_passes_a_trunk_once_in_all_verbs(vit_run, images, computed, tmp_path):
    tailmean.predict(vit_run, images, tmp_path / "a.csv")
    assert sum(computed) == 21
    tailmean.adapt(vit_run, images, tmp_path / "adapted")
    later = write_site(tmp_path / "later", range(710, 715))
    tailmean.calibrate(
        tmp_path / "adapted", later, tmp_path / "live", positive="down", sensitivity=0.5
    )
    tailmean.evaluate(tmp_path / "live", later)
    tailmean.predict(tmp_path / "live", images, tmp_path / "b.csv")
    assert (sum(computed), len(read(tmp_path / "b.csv"))) == (21 + 15, 21)
    assert tailmean.cache()["bytes"] > tailmean.cache(clear=True)["bytes"] == 0


def test_the_answers_are_the_same_whatever_the_cache_holds(vit_run, images, computed, monkeypatch):
    logits(vit_run, images / "down")
    partly, wholly = logits(vit_run, images), logits(vit_run, images)
    assert sum(computed) == 21
    for shard in shards.cache_root().glob("*/*.shard"):
        shard.write_bytes(shard.read_bytes()[:-9] + b"a damage!")
    repaired = logits(vit_run, images)
    tailmean.cache(clear=True)
    monkeypatch.setenv("TAILMEAN_CACHE_GB", "0")
    without = logits(vit_run, images)
    assert (sum(computed), tailmean.cache()["bytes"]) == (63, 0)
    assert all(np.array_equal(without, each) for each in (partly, wholly, repaired))


def test_another_trunk_shares_nothing(vit_run, images, computed, tmp_path):
    other = Ensemble.load(vit_run.path / "model")
    other.networks.arrays["family/main/trunk/layers.0.1.pos_embed"][..., 0] += 0.01
    other.save(tmp_path / "other")
    assert not np.array_equal(logits(vit_run, images), logits(tmp_path / "other", images))
    assert sum(computed) == 42


def test_one_pass_adds_a_bounded_amount(vit_run, images, computed, monkeypatch):
    logits(vit_run, images)
    most = tailmean.cache()["bytes"] // 3
    tailmean.cache(clear=True)
    monkeypatch.setattr("tailmean._model.trunk_cache._MOST_BYTES", most)
    logits(vit_run, images)
    assert 0.8 * most < tailmean.cache()["bytes"] < 1.1 * most


def test_the_server_and_a_loaded_model_keep_nothing(vit_run, images, computed):
    from client import ask, form
    from serving_here import running

    model = tailmean.load(vit_run)
    model.decide(images)
    with running(model) as port:
        upload = form(("a.png", (images / "down/700.png").read_bytes()))
        assert ask(port, "/predict", upload)[0] == 200
    assert tailmean.cache()["bytes"] == 0
