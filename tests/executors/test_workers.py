import os
import pickle
import re
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pytest
import torch
from loky import BrokenProcessPool

import tailmean
from tailmean._core.errors import DeviceError, DeviceFull
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._executors import execute, processes
from tailmean._executors.worker import Workers, work
from tailmean._store.atomic import Damaged
from tailmean._store.run import RunFolder


class InThisProcess(ThreadPoolExecutor):
    def shutdown(self, kill_workers):
        super().shutdown()


def cpus(count):
    return [torch.device("cpu", index) for index in range(count)]


def test_a_full_device_hands_its_work_to_the_others_until_it_is_the_last(monkeypatch, capsys):
    def pretend(place, item, device, threads):
        if device == "cpu:0" or item == "too large":
            raise DeviceError("The GPU ran out of memory. Do something.")
        return device

    monkeypatch.setattr(processes, "work", pretend)
    with processes.on_devices(None, [torch.device("cpu", i) for i in range(2)]) as workers:
        futures = [workers.submit(item) for item in ("a", "b", "too large", "c")]
        answers = [type(f.exception(120)) if f.exception(120) else f.result() for f in futures]
    assert answers == ["cpu:1", "cpu:1", DeviceError, "cpu:1"]
    assert "Going on without cpu:0: The GPU ran out of memory." in capsys.readouterr().err


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("items", list(permutations(["a", "b", "too large"])), ids=" ".join)
@pytest.mark.parametrize("slow", ["cpu:0", "cpu:1"])
def test_only_the_full_device_is_dropped_and_only_the_job_too_large_fails(
    monkeypatch, capsys, count, items, slow
):
    def pretend(place, item, device, threads):
        time.sleep(0.01 * (device == slow))  # Varies who fails first; any order must do.
        if device == "cpu:0" or item == "too large":
            raise DeviceFull("The GPU ran out of memory. Do something.")
        return "done"

    monkeypatch.setattr(processes, "work", pretend)
    monkeypatch.setattr(processes, "_process", InThisProcess)
    with processes.on_devices(None, cpus(count)) as workers:
        futures = {item: workers.submit(item) for item in items}
        assert isinstance(futures.pop("too large").exception(120), DeviceFull)
        assert [future.result(120) for future in futures.values()] == ["done"] * 2
    assert re.findall("without (cpu:.)", capsys.readouterr().err) in ([], ["cpu:0"])


def test_a_dropped_device_is_named_once_and_gets_no_more_work(monkeypatch, capsys):
    tries = []

    def pretend(place, item, device, threads):
        tries.append(f"{item} {device}")
        if device == "cpu:0":
            raise DeviceFull("The GPU ran out of memory. Do something.")

    monkeypatch.setattr(processes, "work", pretend)
    monkeypatch.setattr(processes, "_process", InThisProcess)
    with processes.on_devices(None, cpus(2)) as workers:
        for item in "abc":
            workers.submit(item).result(120)
    assert tries == ["a cpu:0", "a cpu:1", "b cpu:1", "c cpu:1"]
    assert capsys.readouterr().err.count("Going on without cpu:0: The GPU ran out of memory.") == 1


def test_two_devices_that_each_did_the_others_job_are_not_both_dropped(monkeypatch, capsys):
    both, failed = threading.Barrier(2), set()

    def pretend(place, item, device, threads):
        if item != "later":
            both.wait(120)
            if item not in failed:
                failed.add(item)
                raise DeviceFull("The GPU ran out of memory.")
        return "done"

    monkeypatch.setattr(processes, "work", pretend)
    monkeypatch.setattr(processes, "_process", InThisProcess)
    with processes.on_devices(None, cpus(2)) as workers:
        futures = [workers.submit(item) for item in "ab"]
        assert [future.result(120) for future in futures] == ["done"] * 2
        assert workers.submit("later").result(120) == "done"
    assert capsys.readouterr().err.count("Going on without") == 1


def test_a_failed_device_gets_a_new_process_and_a_full_one_keeps_its_own(monkeypatch):
    def pretend(place, error, device, threads):
        if error:
            raise error
        return os.getpid()

    monkeypatch.setattr(processes, "work", pretend)
    with processes.on_devices(None, cpus(1)) as workers:
        first = workers.submit(None).result(120)
        assert type(workers.submit(DeviceFull("Full.")).exception(120)) is DeviceFull
        assert workers.submit(None).result(120) == first
        assert type(workers.submit(DeviceError("Failed.")).exception(120)) is DeviceError
        assert workers.submit(None).result(120) != first


def test_every_job_gets_a_second_try_even_after_one_that_died_twice(tmp_path, monkeypatch):
    def pretend(place, deaths, device, threads):
        if mark := next(tmp_path.glob(deaths), None):
            mark.unlink()
            os._exit(1)
        return 0

    for name in ("twice-1", "twice-2", "once"):
        (tmp_path / name).touch()
    monkeypatch.setattr(processes, "work", pretend)
    with processes.on_devices(None, cpus(1)) as workers:
        assert isinstance(workers.submit("twice-*").exception(120), BrokenProcessPool)
        assert workers.submit("once").result(120) == 0


@pytest.mark.skipif(os.name != "posix", reason="looks for a process with a signal")
def test_the_death_of_a_worker_is_noticed_after_an_idle_spell_too(tmp_path, monkeypatch):
    def pretend(place, mark, device, threads):
        if mark and not mark.exists():
            mark.touch()
            os._exit(1)
        return os.getpid()

    monkeypatch.setattr(processes, "work", pretend)
    monkeypatch.setattr(processes, "_IDLE_SECONDS", 0.1)
    with processes.on_devices(None, cpus(1)) as workers:
        first = workers.submit(None).result(120)
        with suppress(ProcessLookupError):
            for _ in range(1200):
                os.kill(first, 0)
                time.sleep(0.1)
        assert workers.submit(tmp_path / "died").result(120) != first


def test_a_worker_that_has_grown_is_kept(monkeypatch):
    pytest.importorskip("psutil")  # Only with it does loky look at a worker's size.

    def pretend(place, megabytes, device, threads):
        sys.__dict__.setdefault("ballast", []).append(b"x" * (megabytes << 20))
        time.sleep(1.1 * bool(megabytes))  # loky looks once a second at most.
        return os.getpid()

    monkeypatch.setattr(processes, "work", pretend)
    with processes.on_devices(None, cpus(1)) as workers:
        assert len({workers.submit(size).result(120) for size in (0, 350, 0)}) == 1


def test_a_worker_that_dies_as_the_command_ends_is_not_replaced(monkeypatch):
    started, ended, tries = threading.Event(), threading.Event(), []

    class Interrupted(InThisProcess):
        def shutdown(self, kill_workers):
            ThreadPoolExecutor.shutdown(self, wait=False)

    def pretend(place, item, device, threads):
        tries.append(item)
        started.set()
        ended.wait(120)
        raise BrokenProcessPool

    monkeypatch.setattr(processes, "work", pretend)
    monkeypatch.setattr(processes, "_process", Interrupted)
    with processes.on_devices(None, cpus(1)) as workers:
        future = workers.submit("a")
        started.wait(120)
    ended.set()
    assert future.exception(120)
    assert tries == ["a"]


@pytest.mark.parametrize("broken", ["cpu:0", "cpu:1"])
def test_a_job_too_large_gets_the_advice_on_memory_beside_a_broken_device(monkeypatch, broken):
    def pretend(place, item, device, threads):
        raise DeviceError("Failed.") if device == broken else DeviceFull("Full.")

    monkeypatch.setattr(processes, "work", pretend)
    monkeypatch.setattr(processes, "_process", InThisProcess)
    with processes.on_devices(None, cpus(2)) as workers:
        assert str(workers.submit("a").exception(120)) == "Full."


@pytest.mark.parametrize("error", [Damaged(Path("a.x"), "why"), UnreadableImage("a.x", "why")])
def test_an_error_comes_back_from_a_worker_with_its_file(error):
    assert execute.cause_of(pickle.loads(pickle.dumps(error))) == str(error)
    assert "a.x" in str(error)


@pytest.mark.usefixtures("no_page")
def test_beside_several_gpus_this_process_opens_no_cuda_context_and_runs_no_job(
    sites, tuned, tmp_path, monkeypatch, capsys
):
    sent = []

    @contextmanager
    def pretended_gpus(folders, devices, threads):
        def submit(item):
            sent.append(getattr(item, "func", item).__name__)
            future = Future()
            future.set_result(work(replace(folders, cache_limit=0), item, "cpu", threads))
            return future

        yield Workers(submit=submit, device_type="cuda", count=len(devices))

    def opened():
        raise AssertionError("A CUDA context was opened.")

    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TAILMEAN_CACHE_GB", "20")  # So that what `work` sets is undone.
    monkeypatch.setenv("TAILMEAN_NODE", "")
    monkeypatch.setattr(torch.cuda, "_lazy_init", opened)
    monkeypatch.setattr(torch.cuda, "mem_get_info", opened)
    gpus = [torch.device("cuda", index) for index in range(2)]
    monkeypatch.setattr("tailmean._api.run_plan.choose_devices", lambda _: gpus)
    monkeypatch.setattr("tailmean._api.runs.on_devices", pretended_gpus)
    run = tailmean.train(sites, tmp_path / "run", **tuned)
    assert list(dict.fromkeys(sent)) == ["fill", "run", "_save_and_adapt"]
    assert sent.count("run") == 3  # The probe and two members.
    assert RunFolder(run).backbone("backbone")[0]["trunk_precision"] == "float32"
    assert tailmean.load(run).classes == ["across", "down", "spot"]
    assert "no room for 108 images" in capsys.readouterr().err  # The workers' limit held.
