import os
import signal
import subprocess
import sys
import time
from concurrent.futures import Future
from contextlib import contextmanager

import loky
import numpy as np
import psutil
import pytest
import torch
from toy import QUICK, tensor_files

import tailmean
from tailmean._core import cores
from tailmean._core.job import Fold, JobId, Rehearsal
from tailmean._core.progress import time_left
from tailmean._executors import execute
from tailmean._executors.tasks import Task, longest_first
from tailmean._executors.worker import Workers
from tailmean._jobs.member import Member
from tailmean._store.job import JobFolder

pytestmark = pytest.mark.usefixtures("no_page")
PATIENCE = 300
GIGABYTE = 1 << 30


@pytest.fixture(scope="module")
def alone(sites, tmp_path_factory):
    """The files of a run in one process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tailmean._api.runs.write_page", lambda *_: None)
        return tensor_files(tailmean.train(sites, tmp_path_factory.mktemp("one") / "r", **QUICK))


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(execute, "usable_cores", lambda: 2)
    monkeypatch.setattr(execute, "free_memory", lambda: 8 * GIGABYTE)
    monkeypatch.setattr(execute, "_WORTH_A_WORKER_SECONDS", 0)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.usefixtures("two_cores")
def test_a_helper_trains_a_member_and_the_run_is_the_same(sites, alone, tmp_path, monkeypatch):
    here, run_member = [], Member._run

    def after_the_helper(self, *arguments):
        here.append(self.index)
        wait_until(lambda: list(tmp_path.glob("run/jobs/train/*/logits-*")))
        run_member(self, *arguments)

    monkeypatch.setattr(Member, "_run", after_the_helper)
    before = torch.get_num_threads()
    run = tailmean.train(sites, tmp_path / "run", **QUICK)
    assert len(here) == 1
    assert tensor_files(run) == alone
    assert (torch.get_num_threads(), list(run.path.rglob(".step"))) == (before, [])


@pytest.mark.usefixtures("two_cores")
def test_what_a_helper_fails_at_is_done_here(sites, alone, tmp_path, monkeypatch, capsys):
    failed, run_member = [], Member._run

    def submit(item):
        future = Future()
        if item is execute._ready:
            future.set_result(None)
        else:
            failed.append(item)
            future.set_exception(MemoryError())
        return future

    @contextmanager
    def failing(*_):
        yield Workers(submit=submit, device_type="cpu", count=1)

    def after_the_failure(*arguments):
        wait_until(lambda: failed)
        run_member(*arguments)

    monkeypatch.setattr(execute, "on_cores", failing)
    monkeypatch.setattr(Member, "_run", after_the_failure)
    assert tensor_files(tailmean.train(sites, tmp_path / "run", **QUICK)) == alone
    assert len(failed) == 1
    assert "without a helper process, which failed: MemoryError" in capsys.readouterr().err


@pytest.mark.usefixtures("two_cores")
def test_a_machine_that_can_start_no_helper_trains_all_the_same(
    sites, alone, tmp_path, monkeypatch
):
    def refused():
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("tailmean._executors.processes._process", refused)
    assert tensor_files(tailmean.train(sites, tmp_path / "run", **QUICK)) == alone


def test_a_stopped_run_keeps_its_threads_and_a_lone_new_job_gets_every_core(
    sites, tmp_path, monkeypatch
):
    threads, run_member = [], Member._run

    def noting(self, *arguments):
        threads.append(torch.get_num_threads())
        if len(threads) == 2:
            raise KeyboardInterrupt
        run_member(self, *arguments)

    monkeypatch.setattr(execute, "usable_cores", lambda: 2)
    monkeypatch.setattr(execute, "free_memory", lambda: 8 * GIGABYTE)
    monkeypatch.setattr(execute.Estimates, "seconds", lambda *_: 1.0)
    monkeypatch.setattr(Member, "_run", noting)
    brief = QUICK | {"steps": 2}
    with pytest.raises(KeyboardInterrupt):
        tailmean.train(sites, tmp_path / "run", **brief)
    tailmean.train(sites, tmp_path / "run", **brief)
    tailmean.train(sites, tmp_path / "run", **brief | {"members": 3})
    assert threads == [1, 1, 1, 2]


@pytest.mark.usefixtures("two_cores")
def test_each_process_is_charged_with_the_arrays_that_it_unpacks(tmp_path, monkeypatch):
    charged = []

    def stop(cores, jobs, memory, bytes_a_job):
        charged.append(bytes_a_job)
        raise KeyboardInterrupt

    monkeypatch.setattr(execute, "share_cores", stop)
    for side in (32, 64):
        images = np.random.default_rng(0).integers(256, size=(30, side, side, 3), dtype=np.uint8)
        np.savez(tmp_path / f"{side}.npz", images=images, labels=np.arange(30) % 2)
        with pytest.raises(KeyboardInterrupt):
            tailmean.train(tmp_path / f"{side}.npz", tmp_path / f"run{side}", **QUICK)
    assert charged[1] - charged[0] == 30 * 3 * (64**2 - 32**2)


def test_a_small_run_starts_no_helper(sites, tmp_path, monkeypatch):
    monkeypatch.setattr(execute, "usable_cores", lambda: 8)
    monkeypatch.setattr(execute.Estimates, "seconds", lambda *_: 1.0)
    monkeypatch.setattr(execute, "on_cores", None)
    assert tailmean.train(sites, tmp_path / "run", **QUICK).complete


@pytest.mark.parametrize(
    ("count", "jobs", "gigabytes", "share"),
    [
        (2, 9, 16, (2, 1)),
        (8, 2, 16, (2, 4)),
        (8, 9, 5, (2, 4)),
        (8, 9, 0, (1, 8)),
        (4, 0, 9, (1, 4)),
    ],
)
def test_jobs_get_one_thread_each_unless_jobs_or_memory_are_short(count, jobs, gigabytes, share):
    assert cores.share_cores(count, jobs, gigabytes * GIGABYTE, 2 * GIGABYTE) == share


@pytest.mark.parametrize(("threads", "quota"), [(3, 16), (16, 3)])
def test_the_cores_are_the_fewer_of_the_threads_and_the_quota(monkeypatch, threads, quota):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(loky, "cpu_count", lambda: quota)
    assert cores.usable_cores() == 3


@pytest.mark.parametrize("file", ["slurm/memory.max", "memory/slurm/memory.limit_in_bytes"])
def test_the_memory_limit_of_a_group_above_the_process_holds(tmp_path, monkeypatch, file):
    (tmp_path / "own").write_text("0::/slurm/step\n")
    (tmp_path / file).parent.mkdir(parents=True)
    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    (tmp_path / file).write_text("max\n")
    assert cores.free_memory() > GIGABYTE // 8
    (tmp_path / file).write_text(f"{psutil.Process().memory_info().rss}\n")
    assert cores.free_memory() < GIGABYTE // 8
    (tmp_path / file).write_text(f"{64 * GIGABYTE}\n")
    others = "anon" if file.endswith("max") else "total_rss"
    (tmp_path / file).with_name("memory.stat").write_text(f"{others} {64 * GIGABYTE - 5}\nfile 9\n")
    assert cores.free_memory() == 5


def test_long_tasks_go_first_within_a_fold_and_its_rehearsals():
    def task(label, seconds, fold, after=()):
        job = fold and JobId(fold=fold, kind=label)
        return Task(label=label, work=None, seconds=seconds, job=job, after=list(after))

    first, second = (Fold(name=name, sources=(), targets=()) for name in "ab")
    fill, probe = task("fill", 1, None), task("probe", 1, first)
    tasks = [
        fill,
        task("short", 5, first),
        probe,
        task("long", 50, first, [probe]),
        task("rehearsal", 20, Rehearsal(name="r", sources=(), targets=())),
        task("later", 99, second),
    ]
    order = [each.label for each in longest_first(tasks)]
    assert order == ["fill", "probe", "long", "rehearsal", "short", "later"]


def test_the_step_of_a_killed_job_does_not_count_as_done(sites, tmp_path, monkeypatch):
    noted = []

    def stop(self, *_):
        noted.append(self.noted_step())
        raise KeyboardInterrupt

    monkeypatch.setattr(JobFolder, "note_step", stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            tailmean.train(sites, tmp_path / "run", **QUICK)
        (tmp_path / "run/jobs/train/erm-member-0/.step").write_text("11")
    assert noted == [0, 0]


def test_the_time_left_follows_the_mean_pace():
    assert [time_left(30, done, 100) for done in (0, 20, 100)] == ["", "0:02:00 left", ""]


@pytest.mark.skipif(loky.cpu_count() < 2, reason="there is one core")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_a_script_without_a_main_guard_runs_once_and_its_helper_ends_with_it(sites, tmp_path, stop):
    settings = QUICK | {"steps": 100_000, "checkpoint_every": 5}
    (tmp_path / "script.py").write_text(
        "import signal, torch, tailmean\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "torch.set_num_threads(2)\n"
        "print('started', flush=True)\n"
        "try:\n"
        f"    tailmean.train({str(sites)!r}, 'run', **{settings!r})\n"
        "except KeyboardInterrupt:\n"
        "    print('stopped')\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "script.py"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as script:
        try:
            wait_until(lambda: len(list(tmp_path.glob("run/jobs/train/*/state.json"))) == 2)
            if stop == signal.SIGINT:
                os.killpg(script.pid, stop)  # As a terminal does.
            else:
                script.kill()
            # The pipes close only when the helper has ended too.
            out, err = script.communicate(timeout=PATIENCE)
        finally:
            script.kill()
    assert out.split() == (["started", "stopped"] if stop == signal.SIGINT else ["started"])
    assert "Traceback" not in err
