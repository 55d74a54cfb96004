"""What jobs will cost, from a few timed steps on this machine. It writes nothing."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tailmean._features.batches import Batch
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._nets.network import parameter_count
from tailmean._training.averagers import averagers
from tailmean._training.loop import step_function
from tailmean._training.objective import Objective


def estimate(workspace: Workspace, jobs: Sequence[Job]) -> dict[str, Any]:
    pending = [job for job in jobs if not workspace.run.job(job).finished]
    sources = {name for job in pending for name in job.fold.sources}
    seconds, cache_bytes, run_bytes = 0.0, 0, 0
    for family in {job.family for job in pending}:
        features = workspace.features(family)
        run_bytes += sum(4 * tensor.numel() for tensor in features.backbone.weights.values())
        for view, rows in zip(features.views, features.needed(sources), strict=True):
            missing = len(view.missing(rows))
            seconds += missing * features.trunk_seconds
            cache_bytes += missing * view.row_bytes

    speeds = {}
    for job in (job for job in pending if not job.obstacle(workspace)):
        if (network := repr(job.backbone(workspace).architecture)) not in speeds:
            speeds[network] = _speeds(workspace, job)
        step, image, parameters, tracks = speeds[network]
        sizes = {part: len(rows) for part, rows in job.data(workspace).scored.items()}
        scored = sizes["training"] + sizes["unseen"]
        if job.follows_trajectory:
            checkpoints = len(job.family.training.checkpoint_steps)
            checked = checkpoints * (sizes["validation"] + sizes["curve"])
            seconds += step * job.steps + image * tracks * (checked + scored)
            logits = tracks * (scored + sizes["validation"]) * len(workspace.manifest.classes)
            run_bytes += 4 * (parameters + logits)
        else:
            seconds += image * min(len(workspace.manifest), job.images_at_most)
    return {
        "jobs": [{"name": job.label, "finished": job not in pending} for job in jobs],
        "seconds": seconds,
        "run_bytes": run_bytes,
        "cache_bytes": cache_bytes,
    }


def _speeds(workspace: Workspace, job: Job) -> tuple[float, float, int, int]:
    """Seconds per step, seconds per scored image, a branch's parameters, and its tracks."""
    features, data = job.features(workspace), job.data(workspace)
    recipe, family = job.recipe, job.family
    net = job.backbone(workspace).branch(len(data.classes), 0, workspace.device)
    augment = features.batches(data, data.split.training, family.sampling, job.hyper).augment
    domains = min(len(job.fold.sources), family.sampling.domains_per_step)
    count = family.sampling.batch_size * domains
    plain, scorer = features.plain, for_inference(net)
    inputs = plain.example.repeat_interleave(max(count, plain.batch), 0)
    zeros = torch.zeros(count, dtype=torch.long, device=workspace.device)
    objective = Objective()._begin(recipe.losses, family.training, net, plain.example, 1)
    backward = step_function(net, objective, family.training, workspace.device)
    optimizer = torch.optim.Adam(net.parameters(), fused=True)

    def step() -> torch.Tensor:
        loss = backward(Batch(augment(inputs[:count]), zeros, zeros[:1], data.split.training), 1)
        optimizer.step()
        return loss

    image = _timed(lambda: scorer(inputs[: plain.batch])) / plain.batch
    tracks = 1 + len(averagers(net, family, recipe))
    return _timed(step), image, parameter_count(net), tracks


def _timed(work: Callable[[], torch.Tensor]) -> float:
    """The first call warms up. Slow work is repeated once, and quick work for a second."""
    work().cpu()
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < 1:
        work().cpu()
        calls += 1
    return (time.perf_counter() - start) / calls
