"""Run one job to its end, from wherever it stopped. The same function serves every executor."""

from collections.abc import Callable

import torch

from tailmean._core.hardware import memory_advice
from tailmean._core.job import Job
from tailmean._sweep import fitted, trained
from tailmean._sweep.task import Task
from tailmean._sweep.workspace import Workspace
from tailmean._training.tracks import Diverged

_FITTED = {"probe": fitted.probe, "ent": fitted.classical, "soup": fitted.make_soup}


@memory_advice()
def run_job(
    workspace: Workspace, job: Job, on_step: Callable[[int], None] = lambda _: None
) -> None:
    folder, device = workspace.run.job(job), workspace.device
    with folder.lock(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        if folder.finished:
            return
        try:
            _FITTED.get(job.kind, trained.train)(Task(workspace, job, on_step))
        except Diverged as error:
            folder.commit({"status": "diverged", "reason": str(error)})
