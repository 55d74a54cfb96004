import itertools

import numpy as np
import pytest
from toy import DOMAINS, QUICK, accuracies, picture, tensor_files

import tailmean
from tailmean import InputError
from tailmean._api.run_plan import plan_run
from tailmean._core.presets import PRESETS
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder

pytestmark = pytest.mark.usefixtures("no_page")


def test_more_members_and_folds_train_only_the_new_ones(sites, tmp_path):
    first = tailmean.benchmark(sites, tmp_path / "a", holdout="north", **QUICK | {"members": 1})
    (state,) = first.path.glob("jobs/*/*/state.json")
    written = state.stat().st_mtime_ns
    grown = tailmean.benchmark(sites, tmp_path / "a", **QUICK)
    assert state.stat().st_mtime_ns == written
    assert grown.summary == tailmean.benchmark(sites, tmp_path / "b", **QUICK).summary
    assert [(r["target"], len(r["sources"]), r["images"]) for r in grown.results] == [
        (domain, 2, 36) for domain in DOMAINS for _ in range(4)
    ]
    assert all((row["stderr"] is None) == (row["n"] == 1) for row in grown.results)


def test_a_dry_run_lists_jobs_and_writes_nothing(sites, tmp_path):
    plan = tailmean.benchmark(sites, tmp_path / "run", dry_run=True, **QUICK).summary
    assert len(plan["jobs"]) == 6
    assert plan["seconds"] > 0
    assert plan["run_bytes"] > 6 * 4 * 240_000
    assert not (tmp_path / "run").exists()


def test_in_domain_pools_and_repeats(sites, tmp_path):
    run = tailmean.benchmark(sites, tmp_path / "run", protocol="in-domain", repeats=2, **QUICK)
    assert {(row["target"], row["n"]) for row in run.results} == {("in-domain", 2)}
    first, second = (fold.lead.members[0].rows for fold in fold_results(RunFolder(run)))
    assert set(first["unseen"]) != set(second["unseen"])
    assert not set(first["unseen"]) & {*first["training"], *first["validation"]}


def test_every_objective_works_with_every_averager(sites, tuned, tmp_path):
    objectives = ("erm", "coral", "irm", "vrex", "groupdro", "mixup", "miro")
    methods = ("ema", "swad", "soup", "distilled")
    settings = tuned | {"objectives": objectives, "methods": methods, "members": 1, "steps": 6}
    # At their usual weights, six steps of MIRO or CORAL change less than the curves' float16 shows.
    settings |= {"lr": 3e-3, "miro_weight": 10, "coral_weight": 10, "trunk_precision": "float32"}
    run = tailmean.benchmark(sites, tmp_path / "run", holdout="south", **settings)
    assert len({(row["objective"], row["method"]) for row in run.results}) == 7 * 8
    members = [fold.lead.members[0] for fold in fold_results(RunFolder(run))]
    curves = [
        m.tracks[t].unseen_curve[-1] for m in members for t in ("online", "sma", "ema", "swad")
    ]
    assert min(abs(a - b).max() for a, b in itertools.combinations(curves, 2)) > 0.01


def test_averagers_only_watch(sites, tuned, tmp_path):
    watchers = {
        "methods": ("ema", "swad"),
        "ablate_start": (0,),
        "ablate_every": (2,),
        "snapshots": 2,
    }
    plain, watched = (
        tailmean.benchmark(sites, tmp_path / name, holdout="south", **tuned | extra)
        for name, extra in (("plain", {}), ("watched", watchers))
    )
    weights = [[f for f in tensor_files(run.path) if "weights" in f] for run in (plain, watched)]
    assert weights[0] == weights[1]


def test_several_devices_give_the_result_of_one(sites, tmp_path):
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        one, two = (
            tailmean.benchmark(
                sites, tmp_path / device, holdout="south", **QUICK | {"device": device}
            )
            for device in ("cpu", "cpu,cpu")
        )
    finally:
        torch.set_num_threads(threads)
    assert tensor_files(two.path) == tensor_files(one.path)


def write_arrays(path, classes, size, grey):
    from PIL import Image

    labels = np.repeat(range(len(classes)), 6)
    images = [
        Image.fromarray(picture(c % 3, size % 3, size * 100 + i)).resize((size, size))
        for i, c in enumerate(labels)
    ]
    pixels = np.stack([image.convert("L" if grey else "RGB") for image in images])
    np.savez(path, images=pixels, labels=labels, classes=classes)


def test_one_source_gives_every_method_of_the_second_paper(sites, tmp_path):
    methods = PRESETS["small-cnn"]["methods"]
    settings = QUICK | {"methods": methods, "member_augment": ("blur", "randconv")}
    run = tailmean.benchmark(
        sites, tmp_path / "run", protocol="single-source", source="north", **settings
    )
    scores = accuracies(run)
    assert set(scores) >= {(m, target) for m in (*methods, "eoa") for target in ("east", "south")}
    (fold,) = fold_results(RunFolder(run))
    assert [member.facts["augment"] for member in fold.lead.members] == [["blur"], ["randconv"]]
    best = max(fold.accuracy(p, "validation") for p in fold.predictors("online"))
    assert fold.mean_accuracy("best_member", "validation") == best


def test_cifar_and_stl_meet_in_nine_classes(tmp_path, capsys):
    both = ["airplane", "bird", "cat", "deer", "dog", "horse", "ship", "truck"]
    (tmp_path / "data").mkdir()
    write_arrays(tmp_path / "data/cifar10.npz", ["automobile", "frog", *both], 32, grey=False)
    write_arrays(tmp_path / "data/stl10.npz", [*both, "car", "monkey"], 20, grey=True)
    run = tailmean.benchmark(tmp_path / "data", tmp_path / "run", protocol="single-source", **QUICK)
    assert {fold.classes for fold in fold_results(RunFolder(run))} == {
        tuple(sorted([*both, "car"]))
    }
    assert {row["images"] for row in run.results} == {54}
    assert "Left out of training and of every score: frog, monkey" in capsys.readouterr().err


def test_aliases_join_class_lists(tmp_path):
    (tmp_path / "data").mkdir()
    write_arrays(tmp_path / "data/a.npz", ["cat", "dog"], 32, grey=False)
    write_arrays(tmp_path / "data/b.npz", ["chat", "chien"], 16, grey=True)
    with pytest.raises(InputError, match="shares no class"):
        tailmean.benchmark(tmp_path / "data", tmp_path / "run", **QUICK)
    run = tailmean.benchmark(
        tmp_path / "data", tmp_path / "run", holdout="b", aliases={"chat": "cat"}, **QUICK
    )
    assert (run.results[0]["images"], run.results[0]["left_out"]) == (6, {"chien": 6})


def test_a_recognised_data_set_gets_its_schedule(tmp_path, backbones, monkeypatch):
    for number, name in enumerate(
        ["clipart", "infograph", "painting", "quickdraw", "real", "sketch"]
    ):
        (tmp_path / "data").mkdir(exist_ok=True)
        write_arrays(tmp_path / f"data/{name}.npz", ["a", "b"], 16 + number, grey=True)
    monkeypatch.setattr("tailmean._api.train.estimate_only", plan_run)
    settings = {"preset": "paper", "backbone": backbones["resnet"], "dry_run": True}
    recipe = tailmean.benchmark(tmp_path / "data", tmp_path / "run", **settings).recipe
    assert (recipe.lead.training.steps, recipe.lead.training.checkpoint_every) == (15_000, 1_000)
