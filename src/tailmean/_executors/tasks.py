"""A run's remaining work as tasks: pieces of the trunks' passes, and then its jobs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from tailmean._core.job import Rehearsal
from tailmean._core.manifest import Rows
from tailmean._core.progress import ignore
from tailmean._executors.lending import with_images
from tailmean._executors.worker import Work, Workers
from tailmean._features.pixels import Pictures
from tailmean._jobs.auditions import auditions_before
from tailmean._jobs.estimate import Estimates, rows_to_fill
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import View, Workspace
from tailmean._nets.fast import trunk_batch

_PIECE_SECONDS = 3.0
"""Short enough that no worker waits long for the last piece of a pass."""
_MOST_PIECES = 400
"""Each piece looks through the cache's list of files."""
_WORTH_EARLY_WORK_SECONDS = 60
"""Of one core. A shorter run is soon over anyway."""


@dataclass(kw_only=True, eq=False)
class Task:
    """One piece of work for one process."""

    label: str
    work: Work
    seconds: float
    """Estimated. Only its ratio to the other tasks' matters much."""
    after: list["Task"] = field(default_factory=list)
    job: Job | None = None
    """None for a piece of a pass, whose work returns how many rows found no room in the cache."""
    first_step: int = 0
    """Where its job resumes. `seconds` are for the steps after it."""
    is_early: bool = False
    news: str = ""
    """What to tell the user if its work returns true."""


class Early(NamedTuple):
    """What a long run does before all else, so that it soon has something to show."""

    job: Job
    work: Work
    """It runs the job and makes use of it, and returns whether there is `news`."""
    news: str


def make_tasks(
    workspace: Workspace,
    jobs: Sequence[Job],
    estimates: Estimates,
    workers: Workers | None,
    early: Early | None = None,
) -> list[Task]:
    """The caches are filled once for all jobs, which then only read."""
    # Each kind of device has trunk outputs of its own, and workers skip what they have.
    elsewhere = bool(workers and workers.device_type != workspace.device.type)
    wanted = rows_to_fill(workspace, jobs, all_of_them=elsewhere)
    fill = partial(_fill_tasks, workspace, estimates, workers)
    fills = fill(wanted)
    tasks = _job_tasks(workspace, jobs, estimates, fills)
    if early:
        own = rows_to_fill(workspace, [early.job], all_of_them=elsewhere)
        first = fill(own)
        last = _early_task(workspace, early, estimates, first)
        if _seconds(fills + tasks) > max(_WORTH_EARLY_WORK_SECONDS, 2 * _seconds([*first, last])):
            fills = fill({v: np.setdiff1d(rows, own.get(v, [])) for v, rows in wanted.items()})
            tasks = _job_tasks(workspace, jobs, estimates, first + fills)
            for task in (*first, last):
                task.is_early = True
            return [*first, last, *fills, *tasks]
    return fills + tasks


def _seconds(tasks: Sequence[Task]) -> float:
    return sum(task.seconds for task in tasks)


def _early_task(
    workspace: Workspace, early: Early, estimates: Estimates, fills: list[Task]
) -> Task:
    job = early.job
    return Task(
        label=job.label,
        work=with_images(early.work, workspace.manifest, job.data(workspace).rows),
        seconds=estimates.seconds(job) + estimates.seconds_to_save([job]),
        after=fills,
        job=job,
        news=early.news,
    )


def _fill_tasks(
    workspace: Workspace, estimates: Estimates, workers: Workers | None, wanted: dict[View, Rows]
) -> list[Task]:
    # The views of one pass share their decoded pictures.
    passes: dict[Pictures, dict[View, Rows]] = defaultdict(dict)
    for (family, view), rows in wanted.items():
        if len(rows):
            passes[workspace.features(family).pictures][family, view] = rows

    def seconds_of(views: dict[View, Rows]) -> float:
        return sum(len(own) * estimates.seconds_to_fill(f) for (f, _), own in views.items())

    tasks = []
    for views in passes.values():
        rows = np.unique(np.concatenate(list(views.values())))
        pieces = min(math.ceil(seconds_of(views) / _PIECE_SECONDS), _MOST_PIECES)
        pieces = max(1, min(pieces, len(rows) // (workers.fewest_fill_rows if workers else 1)))
        decoding = all(workspace.features(family).backbone.trunk.empty for family, _ in views)
        label = "Decoding images" if decoding else "Running the trunk"
        for part in in_whole_batches(rows, pieces):
            piece = {view: np.intersect1d(part, own) for view, own in views.items()}
            work = partial(Workspace.fill, wanted=piece, advance=ignore)
            tasks.append(
                Task(
                    label=label,
                    work=with_images(work, workspace.manifest, part),
                    seconds=seconds_of(piece),
                )
            )
    return tasks


def in_whole_batches(rows: Rows, pieces: int) -> list[Rows]:
    """In at most so many pieces. A trunk would fill a piece's last batch up with blank images."""
    batch = trunk_batch("float32", torch.device("cpu"))
    size = batch * math.ceil(len(rows) / pieces / batch)
    return np.split(rows, range(size, len(rows), size))


def _job_tasks(
    workspace: Workspace, jobs: Sequence[Job], estimates: Estimates, fills: list[Task]
) -> list[Task]:
    """`jobs` come after those that they wait for, as the plan has them."""
    tasks: dict[Job, Task] = {}
    for job in jobs:
        first_step = workspace.run.job(job).state().get("step", 0)
        left = 1 - first_step / job.steps if job.steps else 1
        work: Work = job.run
        if job.auditions:  # It alone reads pictures that no piece of a pass has cached.
            work = with_images(work, workspace.manifest, job.data(workspace).scored["shifted"])
        tasks[job] = Task(
            label=job.label,
            work=work,
            seconds=left * estimates.seconds(job),
            after=fills + [tasks[other] for other in job.waits_for() if other in tasks],
            job=job,
            first_step=first_step,
        )
    folds = dict.fromkeys(job.fold for job in jobs if not isinstance(job.fold, Rehearsal))
    for job, task in tasks.items():
        for audition in auditions_before(job, folds):
            judged = map(audition.first_member, (job.family, job.recipe.lead))
            task.after += [tasks[first] for first in judged if first in tasks]
    return list(tasks.values())


def awaited_first(tasks: Sequence[Task]) -> list[Task]:
    """The same order, but what a task waits for moves up before it. A fold's rehearsals wait for
    later folds' auditions, and would otherwise leave it unfinished until near the end."""
    ordered: dict[Task, None] = {}

    def add(task: Task) -> None:
        if task not in ordered:
            for earlier in task.after:
                add(earlier)
            ordered[task] = None

    for task in tasks:
        add(task)
    return list(ordered)


def longest_first(tasks: Sequence[Task]) -> list[Task]:
    """So that short tasks fill the gaps at the end. A task counts with those that wait for it.

    Folds stay in their order, each with its rehearsals, so that a stopped benchmark has results.
    """
    chain = {task: task.seconds for task in tasks}
    for task in reversed(tasks):
        for earlier in task.after:
            chain[earlier] = max(chain[earlier], earlier.seconds + chain[task])
    folds: dict[str, int] = {}
    turn, turns = -1, {}
    for task in tasks:
        if task.job and not (task.is_early or isinstance(task.job.fold, Rehearsal)):
            turn = folds.setdefault(task.job.fold.name, len(folds))
        turns[task] = turn
    return sorted(tasks, key=lambda task: (not task.is_early, turns[task], -chain[task]))
