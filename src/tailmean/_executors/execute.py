"""Get jobs done, on this machine's cores or elsewhere, under one progress display."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from tailmean._core.cores import CoreShare, free_memory, share_cores, usable_cores, with_threads
from tailmean._core.progress import Advance, progress, say, warn
from tailmean._dataset.pictures.sources import unpacked_bytes
from tailmean._executors.processes import on_cores
from tailmean._executors.schedule import Schedule
from tailmean._executors.tasks import Early, Task, awaited_first, longest_first, make_tasks
from tailmean._executors.worker import SharedFolders, Workers
from tailmean._features.cache import warn_no_room
from tailmean._jobs.auditions import is_wanted
from tailmean._jobs.estimate import Estimates
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import Workspace

_SHOW_UP_SECONDS = 90
"""NFS may go on denying for a minute that a new file is there."""
_WORTH_A_WORKER_SECONDS = 10
"""A worker takes about six seconds to start, and a shorter run ends before it has helped."""
_LIBRARY_BYTES = 800 << 20
"""What a process takes once it has imported torch and timm."""
_LOOK_SECONDS = 0.25


def execute(
    workspace: Workspace,
    jobs: Sequence[Job],
    workers: Workers | None = None,
    early: Early | None = None,
) -> list[str]:
    """Run the jobs that have not finished. Returns those that failed on `workers`, and why.

    Without `workers`, this process runs them. On a CPU it starts helpers for its other cores.
    """
    for job in jobs:
        if reason := workspace.run.job(job).repair():
            warn(f"{reason} It is trained again.")
    unfinished = [job for job in jobs if not workspace.run.job(job).finished]
    pending = [job for job in unfinished if is_wanted(workspace.run, job)]
    if not pending:
        return []
    estimates = Estimates(workspace)
    with with_threads(1):
        tasks = make_tasks(workspace, pending, estimates, workers, early)
        closing = estimates.seconds_to_close(jobs)
    seconds = sum(task.seconds for task in tasks)
    with progress("Training", seconds, afterwards=closing) as advance:
        if workers:
            execution = _Execution(workspace, longest_first(tasks), advance)
            execution.only_on(workers)
            return execution.failures
        cores = usable_cores()
        share = core_share(workspace, pending, estimates, cores)
        keeping: AbstractContextManager[int] = nullcontext(share.threads)
        if workspace.device.type == "cpu":  # A GPU's run may go on here, and then needs helpers.
            keeping = workspace.run.keeping_threads(share.threads)
        with keeping as kept:
            threads = min(kept, cores)
            helpers = min(share.jobs, cores // threads) - 1
            if seconds < _WORTH_A_WORKER_SECONDS:
                helpers = 0
            order = longest_first(tasks) if helpers else tasks
            _Execution(workspace, order, advance).here(helpers, threads)
    return []


def core_share(
    workspace: Workspace, jobs: Sequence[Job], estimates: Estimates, cores: int
) -> CoreShare:
    if workspace.device.type != "cpu":
        return CoreShare(jobs=1, threads=cores)
    trained = sum(job.follows_trajectory for job in jobs)
    # This process is one of them, and has its libraries and backbones already.
    memory = free_memory() + _bytes_at_rest(jobs, estimates)
    return share_cores(cores, trained, memory, bytes_a_process(workspace, jobs, estimates))


def bytes_a_process(workspace: Workspace, jobs: Sequence[Job], estimates: Estimates) -> int:
    """While it runs the largest of the jobs."""
    arrays = unpacked_bytes(workspace.manifest.root, workspace.manifest.paths)
    return _bytes_at_rest(jobs, estimates) + arrays + max(map(estimates.memory, jobs))


def _bytes_at_rest(jobs: Sequence[Job], estimates: Estimates) -> int:
    families = {family.backbone_key: family for job in jobs for family in job.needs()}
    return _LIBRARY_BYTES + sum(map(estimates.backbone_bytes, families.values()))


class _Execution:
    """One command's tasks, from the first to the last."""

    def __init__(self, workspace: Workspace, tasks: Sequence[Task], advance: Advance) -> None:
        self.failures: list[str] = []
        self._workspace, self._advance = workspace, advance
        self._schedule = Schedule(awaited_first(tasks))
        self._jobs = sum(task.job is not None for task in tasks)
        self._fills_left = len(tasks) - self._jobs
        self._tasks = tasks
        self._without_room = 0
        self._steps: dict[Task, int] = {}
        self._ending = threading.Lock()
        self._stop = threading.Event()

    def only_on(self, workers: Workers) -> None:
        self._feed(workers, helping=False)

    def here(self, helpers: int, threads: int) -> None:
        """This process starts at once, and each helper joins when it is ready."""
        workspace = self._workspace
        with ExitStack() as stack:
            stack.enter_context(with_threads(threads))
            workers = None
            if helpers:
                try:
                    workers = stack.enter_context(
                        on_cores(SharedFolders.of(workspace), helpers, threads)
                    )
                except (OSError, NotImplementedError) as error:  # As without a usable /dev/shm.
                    warn(f"Going on in one process, since no other can be started: {error}")
            feeder = stack.enter_context(ThreadPoolExecutor(1)).submit(self._feed, workers)
            feeder.add_done_callback(lambda _: self._schedule.close())
            stack.callback(self._stop.set)
            while task := self._next(self._schedule.take_here):
                self._end(task, task.work(workspace))
        feeder.result()
        self._show()

    def _next(self, take: Callable[[], Task | None]) -> Task | None:
        """Tasks of a family that has been dropped meanwhile end here, without running."""
        while (task := take()) and task.job and not is_wanted(self._workspace.run, task.job):
            task.seconds = 0  # As work that was done, it would make the pace look faster.
            self._schedule.end(task)
        return task

    def _feed(self, workers: Workers | None, *, helping: bool = True) -> None:
        """Keep the workers busy and the bar moving, until all is done.

        What a `helping` worker fails at is left to this process, which meets the same error with
        its traceback, or else has the memory that the helper lacked.
        """
        room = workers.count if workers else 0
        take = self._schedule.take_for_worker
        out: dict[Future[Any], Task | None] = {}
        if workers and helping:  # No task is to wait for a helper that is still starting.
            out = {workers.submit(_ready): None for _ in range(room)}
        while not (self._stop.is_set() or self._schedule.over):
            while workers and len(out) < room and (task := self._next(take)):
                out[workers.submit(task.work)] = task
            for future in self._ended(list(out)):
                task, error = out.pop(future), future.exception()
                if error and helping:
                    room -= 1
                    warn(f"Going on without a helper process, which failed: {cause_of(error)}")
                    if task:
                        self._schedule.keep_here(task)
                elif task:
                    self._end_elsewhere(task, future)
            self._show()

    def _ended(self, futures: list[Future[Any]]) -> set[Future[Any]]:
        if not futures:
            self._stop.wait(_LOOK_SECONDS)
        return wait(futures, _LOOK_SECONDS, FIRST_COMPLETED).done

    def _end_elsewhere(self, task: Task, future: Future[Any]) -> None:
        error = future.exception()
        if task.job and error:  # A fill that fails is left to the jobs, which report the cause.
            self.failures.append(f"{task.label}: {cause_of(error)}")
        elif task.job:
            deadline = time.monotonic() + _SHOW_UP_SECONDS
            while not self._workspace.run.job(task.job).finished and time.monotonic() < deadline:
                time.sleep(0.5)
        self._end(task, 0 if error else future.result())

    def _end(self, task: Task, result: Any) -> None:
        with self._ending:
            if task.job:
                state = self._workspace.run.job(task.job).state()
                if state["status"] == "diverged":
                    warn(f"{task.label} is left out: {state['reason']}. A lower lr may help.")
                elif task.news and result:
                    say(task.news)
            else:
                self._fills_left -= 1
                self._without_room += result
                if self._without_room and not self._fills_left:
                    warn_no_room(self._without_room, self._workspace.cache)
        self._schedule.end(task)

    def _show(self) -> None:
        ended, running = self._schedule.state()
        done = sum(task.seconds for task in ended) + sum(map(self._seconds_done, running))
        filling = [task.label for task in running if not task.job]
        jobs = sum(task.job is not None for task in ended)
        text = filling[0] if filling else f"Training, {jobs} of {self._jobs} jobs done"
        self._advance(done, sum(task.seconds for task in self._tasks), text)

    def _seconds_done(self, task: Task) -> float:
        """Of a running task, by the step that its job has noted."""
        if not task.job or task.job.steps <= task.first_step:
            return 0.0
        noted = self._workspace.run.job(task.job).noted_step()
        step = self._steps[task] = max(noted, self._steps.get(task, task.first_step))
        return task.seconds * (step - task.first_step) / (task.job.steps - task.first_step)


def _ready(workspace: Workspace) -> None:
    """A worker that returns from this has its libraries and the run's trunks."""
    for family in workspace.run.recipe.families:
        workspace.features(family)


def cause_of(error: BaseException) -> str:
    """Ray wraps a worker's exception in one that prints the whole traceback."""
    inner = getattr(error, "cause", None)
    return str(inner if isinstance(inner, BaseException) else error).strip() or type(error).__name__
