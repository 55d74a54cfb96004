"""Get jobs done, here or elsewhere, under one progress display."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from graphlib import TopologicalSorter

import numpy as np

from tailmean._core.manifest import Rows
from tailmean._core.progress import Advance, progress, warn
from tailmean._core.recipe import Family
from tailmean._executors.worker import Fill, Workers
from tailmean._features.cache import warn_no_room
from tailmean._features.pixels import Pictures
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import Workspace
from tailmean._store.atomic import Damaged

_SHOW_UP_SECONDS = 90  # NFS may go on denying for a minute that a new file is there.


def execute(workspace: Workspace, jobs: Sequence[Job], workers: Workers | None) -> list[str]:
    """Without `workers` jobs run in this process. Returns those that failed elsewhere, and why."""
    run = workspace.run
    for job in jobs:
        if reason := run.job(job).repair():
            warn(f"{reason} It is trained again.")
    pending = [job for job in jobs if not run.job(job).finished]
    if not pending:
        return []
    _fill_caches(workspace, pending, workers)

    failures: list[str] = []
    done = 0
    with progress("Training", sum(job.steps for job in pending)) as advance:
        for stage in _stages(pending):
            if workers:
                futures = {job: workers.submit(job) for job in stage}
                failures += _watch(workspace, futures, done, advance)
            for job in stage:
                if not workers:
                    advance(done, text=job.label)
                    job.run(workspace, lambda step, before=done: advance(before + step))  # type: ignore[misc]
                done += job.steps
                state = run.job(job).state()
                if state["status"] == "diverged":
                    warn(f"{job.label} is left out: {state['reason']}. A lower lr may help.")
        advance(done, text="Training")
    return failures


def _stages(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """The jobs of a stage are independent, and wait only for those of the stages before."""
    graph = {job: job.waits_for() for job in jobs}
    order = TopologicalSorter({job: set(before) & graph.keys() for job, before in graph.items()})
    order.prepare()
    while ready := set(order.get_ready()):
        yield [job for job in graph if job in ready]
        order.done(*ready)


def _fill_caches(workspace: Workspace, jobs: Sequence[Job], workers: Workers | None) -> None:
    """Once for all jobs, which then only read."""
    sources = {name for job in jobs for name in job.fold.sources}
    # Each kind of device has trunk outputs of its own, and workers skip what they have.
    alike = not workers or workers.device_type == workspace.device.type
    passes: dict[tuple[Pictures, bool], dict[tuple[Family, int], Rows]] = defaultdict(dict)
    for family in dict.fromkeys(family for job in jobs for family in job.needs()):
        features = workspace.features(family)
        for view, rows in enumerate(features.needed(sources)):
            if len(missing := features.views[view].missing(rows) if alike else rows):
                passes[features.pictures, view > 0][family, view] = missing
    for (_, augmented), views in passes.items():
        rows = np.unique(np.concatenate([*views.values()]))
        decoding = all(workspace.features(family).backbone.trunk.empty for family, _ in views)
        text = "Decoding images" if decoding else "Running the trunk" + ", augmented" * augmented
        with progress(text, len(rows)) as advance:
            if workers:
                left = _fill_elsewhere(workers, Fill(views=[*views], rows=rows), advance)
            else:
                left = workspace.fill([*views], rows, advance)
        if left:
            warn_no_room(left)


def _fill_elsewhere(workers: Workers, whole: Fill, advance: Advance) -> int:
    count = len(whole.rows)
    parts = np.array_split(whole.rows, -(-count // workers.fill_rows))
    futures = [workers.submit(dataclasses.replace(whole, rows=part)) for part in parts]
    while waiting := wait(futures, timeout=0.5).not_done:
        advance(count * (1 - len(waiting) / len(futures)))
    advance(count)
    # A part that fails is left to the jobs, which then report the cause.
    return sum(future.result() for future in futures if not future.exception())


def _watch(
    workspace: Workspace, futures: dict[Job, Future[int]], before: int, advance: Advance
) -> list[str]:
    """Progress is read from the jobs' state files, which all workers share."""
    while waiting := wait(futures.values(), timeout=1).not_done:
        with suppress(OSError, Damaged):  # Over NFS, reading a file that is being replaced fails.
            steps = sum(
                workspace.run.job(job).state().get("step", 0) if future in waiting else job.steps
                for job, future in futures.items()
            )
            advance(before + steps, text=f"{len(futures) - len(waiting)} of {len(futures)} jobs")
    errors = {job: future.exception() for job, future in futures.items()}
    deadline = time.monotonic() + _SHOW_UP_SECONDS
    for folder in (workspace.run.job(job) for job, error in errors.items() if not error):
        while not folder.finished and time.monotonic() < deadline:
            time.sleep(0.5)
    return [f"{job.label}: {_cause(error)}" for job, error in errors.items() if error]


def _cause(error: BaseException) -> str:
    """Ray wraps a worker's exception in one that prints the whole traceback."""
    inner = getattr(error, "cause", None)
    return str(inner if isinstance(inner, BaseException) else error).strip() or type(error).__name__
