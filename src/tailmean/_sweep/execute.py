"""Get jobs done, here or elsewhere, under one progress display."""

from collections.abc import Sequence
from concurrent.futures import Future, wait

import numpy as np

from tailmean._core.job import Job
from tailmean._core.progress import Advance, progress, warn
from tailmean._core.recipe import Recipe
from tailmean._sweep.jobs import run_job
from tailmean._sweep.plan import recipe_of, role_of
from tailmean._sweep.processes import Submit
from tailmean._sweep.worker import Fill
from tailmean._sweep.workspace import Workspace

_FILL_ROWS = 256


def execute(
    workspace: Workspace, stages: Sequence[Sequence[Job]], submit: Submit | None
) -> list[str]:
    """Without `submit` jobs run in this process. Returns those that failed elsewhere, and why."""
    run = workspace.run
    for job in (job for stage in stages for job in stage):
        if reason := run.job(job).repair():
            warn(f"{reason} It is trained again.")
    stages = [[job for job in stage if not run.job(job).finished] for stage in stages]
    pending = [job for stage in stages for job in stage]
    if not pending:
        return []
    _fill_caches(workspace, pending, submit)

    failures: list[str] = []
    work = {job: _work(job, workspace.recipe) for job in pending}
    done = 0
    with progress("Training", sum(work.values())) as advance:
        for stage in stages:
            if submit:
                failures += _watch(workspace, {job: submit(job) for job in stage}, done, advance)
                done += sum(work[job] for job in stage)
            for job in stage:
                if not submit:
                    advance(done, text=job.label)
                    run_job(workspace, job, lambda step, before=done: advance(before + step))  # type: ignore[misc]
                    done += work[job]
                state = run.job(job).state()
                if state["status"] == "diverged":
                    warn(f"{job.label} is left out: {state['reason']}. A lower lr may help.")
        advance(done, text="Training")
    return failures


def _work(job: Job, recipe: Recipe) -> int:
    """In steps, roughly."""
    own = recipe_of(job.kind, recipe)
    if job.kind in ("probe", "ent", "soup"):
        return own.steps // 4 + 1
    return own.steps * (1 + own.retrain)


def _fill_caches(workspace: Workspace, jobs: Sequence[Job], submit: Submit | None) -> None:
    """Once for all jobs, which then only read."""
    folds = list(dict.fromkeys(job.fold for job in jobs))
    for kind in {role_of(job.kind, workspace.recipe): job.kind for job in jobs}.values():
        text = "Decoding images" if workspace.backbone(kind).trunk.empty else "Running the trunk"
        for view, (cache, rows) in enumerate(workspace.needed(kind, folds)):
            missing = cache.missing(rows)
            if not len(missing):
                continue
            with progress(f"{text}, view {view}" if view else text, len(missing)) as advance:
                if submit is None:
                    cache.fill(missing, advance)
                    continue
                parts = np.array_split(missing, -(-len(missing) // _FILL_ROWS))
                futures = [submit(Fill(kind=kind, view=view, rows=part)) for part in parts]
                # A part that fails is left to the jobs, which then report the cause.
                while waiting := wait(futures, timeout=0.5).not_done:
                    advance(len(missing) * (1 - len(waiting) / len(futures)))
                advance(len(missing))


def _watch(
    workspace: Workspace, futures: dict[Job, Future[None]], before: int, advance: Advance
) -> list[str]:
    """Progress is read from the jobs' state files, which all workers share."""
    while waiting := wait(futures.values(), timeout=1).not_done:
        steps = sum(
            workspace.run.job(job).state().get("step", 0)
            if f in waiting
            else _work(job, workspace.recipe)
            for job, f in futures.items()
        )
        advance(before + steps, text=f"{len(futures) - len(waiting)} of {len(futures)} jobs")
    errors = {job: future.exception() for job, future in futures.items()}
    return [f"{job.label}: {_cause(error)}" for job, error in errors.items() if error]


def _cause(error: BaseException) -> str:
    """Ray wraps a worker's exception in one that prints the whole traceback."""
    return str(getattr(error, "cause", None) or error).strip() or type(error).__name__
