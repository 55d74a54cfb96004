import json
import shutil

import numpy as np
import pytest
from toy import model_weights, tensor_files, write_tags

import tailmean
from tailmean._executors import tasks
from tailmean._features.store import FeatureStore
from tailmean._jobs import probe_alone
from tailmean._jobs.estimate import Estimates
from tailmean._jobs.member import Member
from tailmean._model.ensemble import Ensemble

pytestmark = pytest.mark.usefixtures("no_page")


def as_a_long_run(patch):
    patch.setattr(Estimates, "seconds", lambda _, job: 10.0 * job.steps)


def stopped(data, out, **settings):
    def stop(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        as_a_long_run(patch)
        patch.setattr(Member, "_run", stop)
        with pytest.raises(KeyboardInterrupt):
            tailmean.train(data, out, **settings)
    return out


def is_provisional(model):
    return Ensemble.load(model / "model").card.history.provisional


@pytest.fixture(scope="module")
def early(sites, tuned, tmp_path_factory):
    return stopped(sites, tmp_path_factory.mktemp("early") / "run", holdout="south", **tuned)


def test_a_stopped_run_has_a_model_that_predicts_and_says_what_it_is(early, sites, cli, tmp_path):
    said = cli("predict", early, sites / "north", "--out", tmp_path / "north.csv", "--json")
    assert (said.status, json.loads(said.out)["provisional"]) == (0, True)
    assert "This model is provisional" in said.err
    assert "**This model is provisional" in (early / "model" / "README.md").read_text()
    paths = sorted(sites.glob("north/*/*.png"))
    right = np.equal(tailmean.load(early).predict(paths), [path.parent.name for path in paths])
    assert right.mean() > 0.6


def test_what_is_made_from_it_says_so_too(early, tmp_path):
    tailmean.export(early, out=tmp_path / "model")
    assert is_provisional(tmp_path)


def test_it_is_explained_and_not_collapsed(early, sites, tmp_path):
    assert tailmean.explain(early, sites / "north/down/00.png")["nearest"] == []
    with pytest.raises(tailmean.InputError, match="provisional model is one network already"):
        tailmean.collapse(early, out=tmp_path / "one")


def test_the_run_ends_as_if_it_had_had_none(early, vit_run, sites, tuned, tmp_path):
    run = tailmean.train(sites, shutil.copytree(early, tmp_path / "run"), holdout="south", **tuned)
    assert not is_provisional(run.path)
    assert (tensor_files(run), run.summary) == (tensor_files(vit_run), vit_run.summary)
    assert "provisional" not in (run.path / "model" / "README.md").read_text()


def test_it_never_replaces_a_trained_model(vit_run, sites, tuned, tmp_path):
    copy = shutil.copytree(vit_run.path, tmp_path / "run")
    stopped(sites, copy, holdout="south", **tuned | {"members": 3})
    assert model_weights(copy) == model_weights(vit_run)


def test_it_waits_for_a_few_images_of_the_sources_alone(
    sites, tuned, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(probe_alone, "_IMAGES", 40)
    monkeypatch.setattr(tasks, "_PIECE_SECONDS", 1e-3)
    passed, compute = {False: [], True: []}, FeatureStore._compute

    def noting(store, view, augment, rows):
        passed[(tmp_path / "run/model/model.json").exists()] += [(view, row) for row in rows]
        return compute(store, view, augment, rows)

    monkeypatch.setattr(FeatureStore, "_compute", noting)
    stopped(sites, tmp_path / "run", holdout="south", **tuned)
    assert len(passed[False]) == 40
    assert all(not view and row < 72 for view, row in passed[False])
    assert not set(passed[False]) & set(passed[True])
    assert "A provisional model is ready" in capsys.readouterr().err


def test_several_labels_and_whole_networks_have_one_too(tuned, tmp_path):
    table, labels = write_tags(tmp_path / "tags"), ["across", "down", "spot"]
    run = stopped(table, tmp_path / "run", labels=labels, **tuned | {"preset": "full"})
    assert is_provisional(run)
    assert tailmean.load(run).predict_proba(tmp_path / "tags/north/00.png").shape == (1, 3)


def test_a_benchmark_has_none(sites, tuned, tmp_path, monkeypatch):
    as_a_long_run(monkeypatch)
    run = tailmean.benchmark(sites, tmp_path / "run", holdout="south", **tuned | {"members": 1})
    assert not (run.path / "model").exists()
