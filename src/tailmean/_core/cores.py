"""How many cores and how much memory a run may use, and how its jobs share them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import loky
import psutil
import torch
from threadpoolctl import threadpool_limits

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


class CoreShare(NamedTuple):
    """So many jobs run side by side, with so many threads each."""

    jobs: int
    threads: int


def usable_cores() -> int:
    """torch's count follows OMP_NUM_THREADS, and loky's the affinity and a container's quota."""
    return min(torch.get_num_threads(), loky.cpu_count())


def free_memory() -> int:
    """In bytes, within the limit of a container or of a Slurm job."""
    free = psutil.virtual_memory().available
    for file in _limit_files():
        with suppress(OSError, ValueError):  # There is no such group, or its limit reads "max".
            free = min(free, int(file.read_text()) - _taken(file.parent))
    return free


def _taken(group: Path) -> int:
    """By all of a group's processes, without the cached files that the system would give back."""
    counts: dict[str, str] = {}
    with suppress(OSError):
        counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    by_all = int(counts.get("anon") or counts.get("total_rss") or 0)
    return max(by_all, psutil.Process().memory_info().rss)


def _limit_files() -> Iterator[Path]:
    """Of this process's control groups and of all above them, in both versions of their layout."""
    if not _OWN_GROUPS.exists():
        return
    for line in _OWN_GROUPS.read_text().splitlines():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            yield _GROUPS / level / "memory.max"
            yield _GROUPS / "memory" / level / "memory.limit_in_bytes"


def share_cores(cores: int, jobs: int, memory: int, bytes_a_job: int) -> CoreShare:
    """One thread a job wherever there are jobs enough.

    The threads of one job wait for each other at every layer, so they gain less than separate
    jobs do, and they all stall whenever another program takes one of their cores.
    """
    side_by_side = max(1, min(cores, jobs, memory // bytes_a_job))
    return CoreShare(side_by_side, cores // side_by_side)


@contextmanager
def with_threads(count: int) -> Iterator[None]:
    """For torch, NumPy and scikit-learn, and afterwards as the caller had it."""
    before = torch.get_num_threads()
    try:
        with threadpool_limits(count):
            torch.set_num_threads(count)
            yield
    finally:
        torch.set_num_threads(before)
