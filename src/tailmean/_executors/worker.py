"""Work as it is sent to another process: a core's or a GPU's own, or a Ray worker."""

import os
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tailmean._core.allocator import keep_freed_memory
from tailmean._core.cores import with_threads
from tailmean._core.hardware import choose_devices, memory_advice, without_tf32
from tailmean._jobs.workspace import Workspace
from tailmean._store import shards
from tailmean._store.run import RunFolder

Work = Callable[[Workspace], Any]
"""Anything that can be pickled, and done wherever the run's folder can be seen."""


@dataclass(frozen=True)
class SharedFolders:
    """Where a worker finds everything."""

    run: Path
    cache: Path
    cache_limit: int
    command: str
    """Differs between commands, since a worker may outlive one."""

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        return cls(workspace.run.path, workspace.cache, shards.cache_limit(), uuid.uuid4().hex)


@dataclass(frozen=True, kw_only=True)
class Workers:
    """Other processes that take work."""

    submit: Callable[[Work], Future[Any]]
    device_type: str
    count: int
    """How many pieces of work to have out at once."""
    fewest_fill_rows: int = 1
    """Of a piece of a trunk's pass, where each piece has a cost of its own."""


_current: dict[tuple[SharedFolders, str], Workspace] = {}


@memory_advice()
@without_tf32()
def work(folders: SharedFolders, item: Work, device: str, threads: int, node: str = "") -> Any:
    os.environ.update(TAILMEAN_NODE=node, TAILMEAN_CACHE_GB=str(folders.cache_limit / 1e9))
    if (folders, device) not in _current:
        _current.clear()
        keep_freed_memory()
        run = RunFolder.open(folders.run)
        chosen = choose_devices(device)[0]
        _current[folders, device] = Workspace(run, run.manifest, folders.cache, chosen)
    with with_threads(threads):
        return item(_current[folders, device])
