"""Holds Ray's jobs in mid-run, so that a test acts at a known point however fast they are."""

import time
from unittest.mock import patch

import ray
from filelock import FileLock

from tailmean._executors import cluster
from tailmean._store import shards
from tailmean._store.job import JobFolder

PATIENCE = 300
_work_here = cluster._work_here
shards._SPARE_BYTES = 0  # As in conftest.py, for the driver and its workers.


class Gate:
    """While it is closed, each job of the run waits after its next checkpoint."""

    def __init__(self, run):
        self.folder = run.with_suffix(".gate")
        self.closed = self.folder / "closed"

    def close(self):
        self.folder.mkdir()
        self.closed.touch()
        return self

    def open(self):
        self.closed.unlink()

    def hold(self, node, job):
        with FileLock(self.folder / f"{node}.lock"):
            (self.folder / f"{node}.{job}.held").touch()
            while self.closed.exists():
                time.sleep(0.05)

    def wait_for_both_nodes(self, running):
        """{node: job}, with fewer than two only if the command ended or patience ran out."""
        deadline = time.monotonic() + PATIENCE
        while True:
            held = dict(file.stem.split(".") for file in self.folder.glob("*.held"))
            if len(held) == 2 or not running() or time.monotonic() > deadline:
                return held
            time.sleep(0.05)

    def wait_for_death(self, node):
        with FileLock(self.folder / f"{node}.lock", timeout=PATIENCE):
            pass


def _gated(place, *rest):
    commit, gate = JobFolder.commit, Gate(place.run)

    def commit_and_wait(self, state, **files):
        commit(self, state, **files)
        if state["status"] == "running" and gate.closed.exists():
            gate.hold(ray.get_runtime_context().get_node_id(), self.path.name)

    with patch.object(JobFolder, "commit", commit_and_wait):
        return _work_here(place, *rest)


def install():
    cluster._work_here, cluster._JOIN_SECONDS = _gated, PATIENCE
