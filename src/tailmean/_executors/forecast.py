"""What a run will take on this machine, from a few timed steps. It writes nothing."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from tailmean._core.cores import CoreShare, usable_cores, with_threads
from tailmean._executors.execute import bytes_a_process, core_share
from tailmean._executors.schedule import Schedule
from tailmean._executors.tasks import Early, Task, awaited_first, longest_first, make_tasks
from tailmean._jobs.auditions import is_wanted
from tailmean._jobs.estimate import Estimates, rows_to_fill
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import Workspace

_HELPER_START_SECONDS = 6
_GAIN_OF_THREADS = 0.7
"""A job with n threads is n to this power times as fast."""


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """It counts the families that may yet be dropped."""

    seconds: float
    """By the clock, from the first task to the written report."""
    memory_bytes: int
    """Of all processes together, on a CPU."""
    run_bytes: int
    cache_bytes: int


def forecast(
    workspace: Workspace, jobs: Sequence[Job], devices: int = 1, early: Early | None = None
) -> Forecast:
    run = workspace.run
    pending = [job for job in jobs if not run.job(job).finished and is_wanted(run, job)]
    if not pending:
        return Forecast(seconds=0, memory_bytes=0, run_bytes=0, cache_bytes=0)
    estimates, cores = Estimates(workspace), usable_cores()
    with with_threads(1):
        tasks = make_tasks(workspace, pending, estimates, None, early)
    share = CoreShare(jobs=devices, threads=1)
    if workspace.device.type == "cpu" and devices == 1:
        share = core_share(workspace, pending, estimates, cores)
    closing = estimates.seconds_to_close(jobs)
    weights = {job.family.backbone_key: job.features(workspace).backbone.weights for job in pending}
    backbones = sum(4 * tensor.numel() for each in weights.values() for tensor in each.values())
    stored = backbones + sum(map(estimates.stored_bytes, pending))
    return Forecast(
        seconds=_by_the_clock(tasks, share) + closing,
        memory_bytes=share.jobs * bytes_a_process(workspace, pending, estimates),
        run_bytes=stored + estimates.model_bytes(jobs),
        cache_bytes=sum(
            len(rows) * workspace.features(family).views[view].row_bytes
            for (family, view), rows in rows_to_fill(workspace, pending).items()
        ),
    )


def _by_the_clock(tasks: Sequence[Task], share: CoreShare) -> float:
    """When the last task ends, if they are handed out as they will be."""
    schedule, speed = Schedule(awaited_first(longest_first(tasks))), share.threads**_GAIN_OF_THREADS
    # Each event is a time at which a process is free, and the task that it has then ended.
    events: list[tuple[float, int, Task | None]] = [(0, 0, None)]
    events += [(_HELPER_START_SECONDS, number, None) for number in range(1, share.jobs)]
    now, idle = 0.0, []
    while not schedule.over:
        now, number, ended = heapq.heappop(events)
        if ended:
            schedule.end(ended)
        idle.append(number)
        while idle and (task := schedule.take_for_worker()):
            heapq.heappush(events, (now + task.seconds / speed, idle.pop(), task))
    return now
