"""Work as it is sent to another process: a GPU's own, or a Ray worker."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import torch

from tailmean._core.allocator import keep_freed_memory
from tailmean._core.hardware import choose_devices, memory_advice
from tailmean._core.manifest import Rows
from tailmean._core.progress import ignore
from tailmean._core.recipe import Family
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import Workspace
from tailmean._store.run import RunFolder


@dataclass(frozen=True, kw_only=True, eq=False)
class Fill:
    """Compute these rows of each family's numbered view."""

    views: Sequence[tuple[Family, int]]
    rows: Rows


@dataclass(frozen=True)
class SharedFolders:
    """Where a worker finds everything."""

    run: Path
    cache: Path
    cache_limit: int
    session: str
    """Differs between commands, since a worker may outlive one."""


@dataclass(frozen=True, kw_only=True)
class Workers:
    """Other processes that take work."""

    submit: Callable[[Job | Fill], Future[int]]
    device_type: str
    fill_rows: int = 256
    """How many to send at a time."""


_current: dict[tuple[SharedFolders, str], Workspace] = {}


@memory_advice()
def work(
    folders: SharedFolders, item: Job | Fill, device: str, threads: int, node: str = ""
) -> int:
    """Returns how many rows of a `Fill` found no room."""
    torch.set_num_threads(threads)
    os.environ.update(TAILMEAN_NODE=node, TAILMEAN_CACHE_GB=str(folders.cache_limit / 1e9))
    if (folders, device) not in _current:
        _current.clear()
        keep_freed_memory()
        run = RunFolder.open(folders.run)
        chosen = choose_devices(device)[0]
        _current[folders, device] = Workspace(run, run.manifest, folders.cache, chosen)
    workspace = _current[folders, device]
    if isinstance(item, Fill):
        return workspace.fill(item.views, item.rows, ignore)
    item.run(workspace)
    return 0
