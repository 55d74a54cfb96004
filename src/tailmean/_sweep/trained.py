"""The jobs that follow a trajectory: members, the huge CNN and students."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailmean._core.manifest import Rows
from tailmean._features.batches import Batch
from tailmean._features.cache import to_device
from tailmean._nets.fast import for_inference
from tailmean._store.atomic import prefixed, under
from tailmean._sweep.task import Task
from tailmean._training.inference import run_over
from tailmean._training.loop import Trajectory
from tailmean._training.objectives import Distil, make_objective
from tailmean._training.tracks import Tracks


def train(task: Task) -> None:
    """A member, the huge CNN or a student. With `retrain`, a second trajectory follows."""
    state = task.folder.state()
    resume = task.folder.tensors("resume") if state["status"] == "running" else {}
    first, chosen = under("first", resume), state.get("chosen")
    if chosen is None:
        tracks = _trajectory(task, task.split.training, None, {}, under("now", resume)).tracks
        first, resume = tracks.logits(), {}
        chosen = tracks.selected
    if task.recipe.training.retrain:
        everything = np.union1d(task.split.training, task.split.validation)
        tracks = _trajectory(task, everything, chosen, first, under("now", resume)).tracks
        first |= tracks.logits()  # The validation logits stay those from before.
    # A benchmark keeps the averages alone, for soups and students.
    kept = ("sma", "online") if task.workspace.run.protocol == "train" else ("sma",)
    weights = {k: v for name in kept for k, v in prefixed(name, tracks.weights(name)).items()}
    task.finish(chosen, first, weights, [for_inference(task.network(probed=False))])


def _trajectory(
    task: Task,
    rows: Rows,
    chosen: Mapping[str, int] | None,
    first: Mapping[str, Tensor],
    resume: Mapping[str, Tensor],
) -> Trajectory:
    net, batches, recipe = task.network(probed=True), task.batches(rows), task.recipe
    if task.job.kind == "distilled":
        objective: Any = Distil(recipe, _teacher(task, rows))
    else:
        domains = batches.sampler.domain_count
        objective = make_objective(task.job.objective, recipe, net, task.plain.example, domains)
    tracks = Tracks(net, recipe, batches, task.rows, task.manifest.domains, chosen)
    trajectory = Trajectory(net, objective, batches, tracks, recipe, task.hyper)
    if resume:
        trajectory.load_state_dict(resume)
    before = recipe.training.steps if chosen else 0
    last = max(chosen.values()) if chosen else recipe.training.steps
    for step in trajectory.run(last, lambda step: task.on_step(before + step)):
        task.folder.commit(
            {
                "status": "running",
                "step": before + step,
                "chosen": chosen,
                "seconds": task.seconds(),
            },
            resume=prefixed("now", trajectory.state_dict()) | prefixed("first", first),
        )
    return trajectory


def _teacher(task: Task, rows: Rows) -> Callable[[Batch], Tensor]:
    source, teachers = task.workspace.backbone("member"), []
    for weights in task.members():
        teacher = source.branch(task.classes, 0)
        teacher.load_state_dict(weights)
        teachers.append(for_inference(teacher))

    def ensemble(inputs: Tensor) -> Tensor:
        return torch.stack([teacher(inputs) for teacher in teachers]).mean(0)

    if source is task.backbone:  # Teacher and student can look at the same augmented input.
        return lambda batch: ensemble(batch.inputs)
    source.views[0].fill(rows)
    (logits,) = run_over([ensemble], source.views[0], rows)
    return lambda batch: to_device(logits[np.searchsorted(rows, batch.rows)], task.workspace.device)
