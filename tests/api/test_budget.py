import json
import re

import numpy as np
import pytest
from toy import QUICK, tensor_files, write_sites

import tailmean
from tailmean._api import adapt_sources, budget, run_plan
from tailmean._core import sizing
from tailmean._core.effort import Effort
from tailmean._core.settings import resolve
from tailmean._dataset.split import used_rows
from tailmean._executors import forecast
from tailmean._executors.tasks import Task
from tailmean._features.store import FeatureStore
from tailmean._jobs import probe
from tailmean._jobs.estimate import Estimates
from tailmean._jobs.member import Member
from tailmean._store.run import RunFolder

pytestmark = pytest.mark.usefixtures("no_page")


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return write_sites(tmp_path_factory.mktemp("many") / "sites", per_class=30)


@pytest.fixture
def settings(backbones):
    cnn = {"backbone": backbones["convnext"], "image_size": 32}
    vit = {"backbone": backbones["vit"], "image_size": 48}
    return {"preset": "default", "holdout": "south", "device": "cpu", "cnn": cnn, **vit}


@pytest.fixture
def slow_machine(monkeypatch):
    """An image takes it 10 s, and a step 1 s. Beside that the real clock hardly counts."""
    monkeypatch.setattr(Estimates, "seconds", lambda _, job: float(job.steps))
    monkeypatch.setattr(Estimates, "seconds_to_fill", lambda *_: 10.0)
    monkeypatch.setattr("tailmean._features.cache.RowCache.missing", lambda _, rows: rows)


def dry(data, out, **settings):
    return tailmean.train(data, out, dry_run=True, **settings).summary


def test_a_dry_run_gives_the_plan_and_its_costs_and_writes_nothing(sites, tuned, tmp_path, cli):
    found = dry(sites, tmp_path / "run", holdout="south", **tuned)
    (main,) = found["plan"]["families"]
    assert (found["plan"]["images"], found["plan"]["unused"]) == (72, 0)
    assert (main["members"], main["steps"], main["width"]) == (2, 12, 48)
    assert min(found["seconds"], found["run_bytes"], found["memory_bytes"]) > 0
    words = ("--preset", "small-cnn", "--set", "methods=", "--set", "source_images=30")
    said = cli("train", sites, "--out", tmp_path / "run", "--dry-run", *words).out
    assert "on 90 of the sources' 108 images" in said
    assert all(f"Estimated {cost}" in said for cost in ("time", "memory", "disk"))
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("slow_machine")
def test_more_time_buys_more_up_to_the_preset(many, settings, tmp_path):
    budgets = (4500, 5500, 8000, 10**6)
    plans = [dry(many, tmp_path / "run", time=seconds, **settings) for seconds in budgets]
    seconds = [plan["seconds"] for plan in plans]
    assert seconds == sorted(set(seconds))
    assert all(
        0.75 * limit < own <= limit for own, limit in zip(seconds, budgets[:3], strict=False)
    )
    assert plans[0]["plan"]["unused"] > 0
    assert plans[-1]["plan"] == dry(many, tmp_path / "run", **settings)["plan"]


@pytest.mark.usefixtures("slow_machine")
def test_too_little_is_refused_with_the_least_that_would_do(many, settings, tmp_path):
    with pytest.raises(tailmean.InputError, match="60 s is too little") as refusal:
        tailmean.train(many, tmp_path / "run", time="1m", **settings)
    assert not (tmp_path / "run").exists()
    least = re.search(r"--time (\w+)", str(refusal.value))[1]
    assert dry(many, tmp_path / "run", time=least, **settings)["plan"]["unused"] > 0


@pytest.mark.usefixtures("slow_machine")
def test_what_the_user_has_set_stays(many, settings, tmp_path):
    plan = dry(many, tmp_path / "run", time=6000, members=2, steps=7, source_images=60, **settings)
    assert plan["plan"]["source_images"] == 60
    assert [(f["name"], f["members"], f["steps"]) for f in plan["plan"]["families"]] == [
        ("main", 2, 7),
        ("cnn", 2, 7),
    ]


def test_a_stopped_run_keeps_its_plan_on_another_machine(sites, tuned, tmp_path, monkeypatch):
    settings = {key: value for key, value in tuned.items() if key != "members"}
    settings |= {"time": 1500, "holdout": "south", "steps": 4}
    run_member = Member._run

    def stop(job, *arguments):
        if job.index:
            raise KeyboardInterrupt
        run_member(job, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Estimates, "seconds", lambda _, job: 150.0 * job.steps)
        whole = tailmean.train(sites, tmp_path / "whole", **settings)
        patch.setattr(Member, "_run", stop)
        with pytest.raises(KeyboardInterrupt):
            tailmean.train(sites, tmp_path / "run", **settings)
    assert RunFolder(whole).recipe.lead.ensembling.members == 2
    assert tensor_files(tailmean.train(sites, tmp_path / "run", **settings)) == tensor_files(whole)
    with pytest.raises(tailmean.InputError, match=r"time was 1500\.0, now 3600\.0"):
        tailmean.train(sites, tmp_path / "run", **settings | {"time": "1h"})


def planner_for(data, tmp_path, monkeypatch, **settings):
    def caught(planner, *_, **__):
        raise StopIteration(planner)

    monkeypatch.setattr(run_plan, "defaults_within", caught)
    with pytest.raises(StopIteration) as stop:
        tailmean.train(data, tmp_path / "run", time="1h", **settings)
    return stop.value.value


def test_the_least_effort_is_one_small_member_on_a_few_images(many, tmp_path, monkeypatch):
    planner = planner_for(many, tmp_path, monkeypatch)

    def cost(defaults):
        return 1.9 if defaults.get("image_size") == 112 else 99

    recipe = resolve({}, budget.defaults_within(planner, 2, cost, has_gpu=False))
    (main,) = recipe.families
    assert (main.encoder.image_size, main.ensembling.members, main.augmenting.views) == (112, 1, 0)
    assert recipe.splitting.held_out == 0


def test_a_stage_that_is_too_dear_leaves_its_time_to_later_ones(many, tmp_path, monkeypatch):
    planner = planner_for(many, tmp_path, monkeypatch)

    def cost(defaults):
        return 100 * len(defaults["families"]) + 4 * defaults["members"]

    recipe = resolve({}, budget.defaults_within(planner, 10, cost, has_gpu=False))
    assert [(f.name, f.ensembling.members) for f in recipe.families] == [("main", 2)]


@pytest.mark.parametrize("has_gpu", [False, True])
def test_only_a_gpu_spends_time_on_whole_networks(many, tmp_path, monkeypatch, has_gpu):
    planner = planner_for(many, tmp_path, monkeypatch)
    recipe = resolve({}, budget.defaults_within(planner, 2, lambda _: 1, has_gpu=has_gpu))
    whole = [f.name for f in recipe.families if "dinov2" in f.encoder.backbone]
    assert whole == ["main", "whole"][: 1 + has_gpu]
    assert recipe.lead == resolve({}, planner.defaults(Effort())).lead


def test_the_family_of_whole_networks_trains(sites, tuned, backbones, tmp_path):
    whole = {"backbone": backbones["vit"], "image_size": 48}
    settings = tuned | {"families": "whole", "whole": whole, "steps": 2, "earn_weights": False}
    run = tailmean.train(sites, tmp_path / "run", **settings | {"members": 1})
    assert [family["name"] for family in run.summary["model"]["families"]] == ["main", "whole"]


def test_a_cluster_and_a_search_are_not_planned(sites, tmp_path):
    with pytest.raises(tailmean.InputError, match="says nothing of a cluster"):
        tailmean.train(sites, tmp_path / "run", time="1h", ray="127.0.0.1:1")
    with pytest.raises(tailmean.InputError, match="which 'time' would plan"):
        tailmean.search(sites, tmp_path / "run", ranges={"lr": [1e-4, 1e-3]}, time="1h")


def test_the_forecast_waits_where_the_run_will():
    first, second, third = (Task(label="", work=print, seconds=s) for s in (100, 30, 20))
    third.after = [first]
    one, two = (
        forecast._by_the_clock([first, second, third], forecast.CoreShare(jobs, 1))
        for jobs in (1, 2)
    )
    assert (one, two) == (150, 120)


def test_the_length_follows_the_data(many, settings, tmp_path, monkeypatch):
    def steps(**more):
        return [f["steps"] for f in dry(many, tmp_path, **settings | more)["plan"]["families"]]

    assert steps() == [300, 120]
    monkeypatch.setattr(sizing, "_LEAST_EPOCHS", 100)  # As with fifty times the images.
    assert steps() == [100 * 144 // 32, 100 * 144 // 16]
    assert steps(steps=9) == [9, 9]


def test_an_image_teaches_or_goes_through_no_trunk(many, tuned, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tailmean._api.data_defaults.MOST_IMAGES", 60)
    monkeypatch.setattr(probe, "_ROWS", 10)
    passed, probed = set(), []
    compute, fit = FeatureStore._compute, probe.fit_probe

    def noting(store, view, augment, rows):
        passed.update(rows.tolist())
        return compute(store, view, augment, rows)

    monkeypatch.setattr(FeatureStore, "_compute", noting)
    monkeypatch.setattr(
        probe, "fit_probe", lambda *a, **k: probed.append(len(a[1])) or fit(*a, **k)
    )
    run = tailmean.train(many, tmp_path / "run", holdout="south", views=0, **tuned)
    assert (len(passed), probed, run.summary["unused"]) == (60 + 90, [48], 120)
    assert "on 60 of the sources' 180 images" in capsys.readouterr().err
    card = json.loads((run.path / "model" / "model.json").read_text())
    assert [source["images"] for source in card["history"]["sources"]] == [30, 30]


def test_later_verbs_keep_to_the_images_that_were_used(many, tuned, tmp_path):
    run = tailmean.train(many, tmp_path / "run", holdout="south", source_images=15, **tuned)
    folder, model = RunFolder(run), tailmean.load(run)
    rows = used_rows(folder.manifest, ["east", "north"], folder.recipe.splitting)
    used = {folder.manifest.paths[row] for row in rows}
    nearest = tailmean.explain(run, many / "south/down/00.png")["nearest"]
    assert nearest
    assert {each["path"] for each in nearest} <= used
    picked = adapt_sources._of_run(model, folder, many, np.zeros(0, np.int64))
    assert len(picked.labels) == 24


def test_a_preset_of_fixed_length_keeps_it(many, tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_LEAST_EPOCHS", 10_000)
    settings = {key: value for key, value in QUICK.items() if key != "steps"}
    assert dry(many, tmp_path, **settings)["plan"]["families"][0]["steps"] == 1500
