import json
import subprocess
import time

import numpy as np
import pytest
from toy import QUICK, TAILMEAN, flags

import tailmean
from tailmean import InputError
from tailmean._core.ranges import drawn, parse_ranges
from tailmean._results.fold import fold_results
from tailmean._store.run import RunFolder

pytestmark = pytest.mark.usefixtures("no_page")
SMALL = QUICK | {"members": 1, "steps": 6, "checkpoints": 2, "image_size": 16, "batchnorm": "train"}


def records_of(folder):
    files = sorted(folder.glob("*/results.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def test_a_search_that_was_killed_ends_with_the_same_table_as_its_export(sites, cli, tmp_path):
    words = [
        "search",
        sites,
        "--draws",
        "2",
        "--trials",
        "2",
        "--set",
        "objectives=sam",
        *flags(SMALL),
    ]
    words += ["--range", "sam_rho=0.01,0.1,1", "--range", "lr=log:1e-3:1e-1", "--json", "--out"]
    with subprocess.Popen([*TAILMEAN, *words, tmp_path / "killed"]) as process:
        while process.poll() is None and not list(
            tmp_path.glob("killed/*/draw-1/jobs/*/*/resume-*")
        ):
            time.sleep(0.002)
        process.kill()
    assert not (tmp_path / "killed/runs").exists()
    resumed, whole = (json.loads(cli(*words, tmp_path / name).out) for name in ("killed", "whole"))
    assert (resumed["text"], resumed["results"]) == (whole["text"], whole["results"])
    assert whole["complete"]

    for rule in ("training-domain", "leave-one-out", "oracle"):
        back = tailmean.report(tmp_path / "killed", selection=rule)
        assert back["text"] in whole["text"]
        rows = [row for row in whole["results"] if row["selection"] == rule]
        assert [row | {"selection": rule} for row in back["results"]] == rows
        assert {(row["saw_target"], row["n"]) for row in rows} == {(rule == "oracle", 2)}
        assert ("have seen the target" in back["text"]) == (rule == "oracle")
        table = tailmean.report(tmp_path / "killed", selection=rule, format="csv")["text"]
        assert ("SAM (saw the target)" in table) == (rule == "oracle")

    # The records are those of the runs, and the oracle reads the last of them.
    run = RunFolder(tmp_path / "whole/trial-1/draw-1")
    assert run.recipe.losses.arguments["sam_rho"] == whole["draws"][3]["settings"]["sam_rho"]
    mine = [
        r
        for r in records_of(tmp_path / "whole/runs")
        if (r["args"]["algorithm"], r["args"]["test_envs"]) == ("SAM", [2])
    ]
    (member,) = fold_results(run)[2].lead.members
    same = [r for r in mine if (r["args"]["trial_seed"], r["args"]["hparams_seed"]) == (1, 1)]
    curve = [(r["env0_out_acc"] + r["env1_out_acc"]) / 2 for r in same]
    assert curve == pytest.approx(member.tracks["online"].validation_curve)
    chosen = [
        max(
            (r for r in mine if (r["args"]["trial_seed"], r["step"]) == (trial, 6)),
            key=lambda r: (r["env2_out_acc"], r["args"]["hparams_seed"]),
        )["env2_in_acc"]
        for trial in (0, 1)
    ]
    (row,) = [row for row in rows if (row["objective"], row["target"]) == ("sam", "south")]
    assert row["accuracy"] == pytest.approx(np.mean(chosen))


def test_an_objectives_argument_is_drawn_and_a_draw_may_diverge(sites, tmp_path):
    class Scaled(tailmean.Objective):
        compares_domains = True

        def __init__(self, scale=1.0):
            super().__init__()
            self.scale = scale

        def forward(self, net, batch, step):
            return self.scale * super().forward(net, batch, step)

    ranges = {"arguments.scale": "log:1e50:1e60"}
    found = tailmean.search(
        sites, tmp_path, ranges=ranges, draws=2, trials=1, objectives=Scaled, **SMALL
    )
    assert {row["selection"] for row in found["results"]} == {"training-domain", "oracle"}
    assert {record["args"]["hparams_seed"] for record in records_of(tmp_path / "runs")} == {0}


def test_draws_fill_their_ranges_and_do_not_depend_on_each_other():
    ranges = parse_ranges({"lr": "log:1e-5:1e-3", "steps": "uniform:10:20", "flip": [True, False]})
    draws = [drawn(ranges, 0, number) for number in range(1, 400)]
    assert np.median([each["lr"] for each in draws]) == pytest.approx(1e-4, rel=0.3)
    assert {each["steps"] for each in draws} == set(range(10, 21))
    assert drawn(ranges[:1], 0, 1)["lr"] == draws[0]["lr"] != drawn(ranges, 1, 1)["lr"]
    assert drawn(ranges, 0, 0) == {}


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({}, "needs a range"),
        ({"lr": "0.1"}, "log:LOW:HIGH"),
        ({"lr": "log:0:1"}, "start above 0"),
        ({"lr": "uniform:1"}, "log:LOW:HIGH"),
        ({"dropout": "uniform:0:2"}, "at most 0.95"),
        ({"sam_ro": "1,2"}, "Did you mean 'sam_rho'"),
        ({"members": "1,2"}, "sets 'members' itself"),
    ],
)
def test_a_faulty_range_is_refused_before_any_training(sites, tmp_path, ranges, message):
    with pytest.raises(InputError, match=message):
        tailmean.search(sites, tmp_path / "out", ranges=ranges, **SMALL)
    assert not (tmp_path / "out").exists()


def test_exports_of_several_runs_share_a_folder_as_draws_and_trials(sites, tmp_path):
    for seed, lr in ((0, 1e-3), (0, 1e-2), (1, 1e-3)):
        out = tmp_path / f"{seed}-{lr}"
        run = tailmean.benchmark(sites, out, holdout="south", seed=seed, lr=lr, **SMALL)
        for _ in range(2):
            tailmean.report(run, tmp_path / "all", format="domainbed")
    records = records_of(tmp_path / "all")
    assert len(records) == 3 * 4
    seeds = {
        (r["hparams"]["lr"], r["args"]["hparams_seed"])
        for r in records
        if r["args"]["algorithm"] == "ERM"
    }
    assert len(seeds) == len({seed for _, seed in seeds}) == 2
    with pytest.raises(InputError, match="only the checkpoint that validation chose"):
        tailmean.report(tmp_path / "all", selection="oracle")


def test_the_loss_is_kept_and_written_for_tensorboard(cnn_run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    member = fold_results(RunFolder(cnn_run))[0].lead.members[0]
    assert member.loss[:, 0].tolist() == list(range(1, 101))
    assert member.loss[-10:, 1].mean() < member.loss[:10, 1].mean() / 2
    events = EventAccumulator(str(cnn_run.path / "tensorboard/train/erm-member-0")).Reload()
    assert [[each.step, each.value] for each in events.Scalars("loss")] == member.loss.tolist()
    shown = [each.value for each in events.Scalars("validation/sma")]
    assert shown == pytest.approx(member.tracks["sma"].validation_curve)
