"""What a benchmark will cost, from a few timed steps on this machine. It writes nothing."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tailmean._core.hardware import step_precision
from tailmean._core.job import Job, hyperparameters
from tailmean._nets.fast import for_inference
from tailmean._nets.network import parameter_count
from tailmean._nets.winograd import fast_gradients
from tailmean._sweep.plan import recipe_of, role_of
from tailmean._sweep.workspace import Workspace


def estimate(workspace: Workspace, jobs: Sequence[Job]) -> dict[str, Any]:
    run = workspace.run
    pending = [job for job in jobs if not run.job(job).finished]
    seconds, cache_bytes, run_bytes = 0.0, 0, 0
    speeds = {}
    for role, kind in {role_of(job.kind, workspace.recipe): job.kind for job in pending}.items():
        backbone = workspace.backbone(kind)
        speeds[role] = _speeds(workspace, next(job for job in pending if job.kind == kind))
        run_bytes += sum(4 * tensor.numel() for tensor in backbone.weights.values())
        for cache, rows in workspace.needed(kind, [job.fold for job in pending]):
            missing = len(cache.missing(rows))
            seconds += missing * workspace.trunk_seconds(kind)
            cache_bytes += missing * cache.row_bytes

    for job in pending:
        recipe, split = recipe_of(job.kind, workspace.recipe), workspace.split(job.fold, 0)
        step, image, parameters = speeds[role_of(job.kind, workspace.recipe)]
        size = job.index if job.kind == "hcnn" else 1
        tracks = 2 + ("ema" in recipe.wanted) + ("swad" in recipe.wanted)
        tracks += len(recipe.averaging.ablate_start) + len(recipe.averaging.ablate_every)
        curve = min(len(split.unseen), recipe.splitting.curve_images * len(job.fold.targets))
        scored = len(split.unseen) + min(
            len(split.training), recipe.splitting.curve_images * len(job.fold.sources)
        )
        if job.kind in ("probe", "ent", "soup"):
            seconds += image * len(workspace.manifest)
        else:
            checked = len(recipe.training.checkpoint_steps) * (len(split.validation) + curve)
            training = step * recipe.training.steps * (1 + recipe.training.retrain)
            seconds += size * (training + image * tracks * (checked + scored))
        if job.kind != "probe":
            logits = tracks * (scored + len(split.validation)) * len(workspace.manifest.classes)
            run_bytes += 4 * (size * parameters + logits)
    return {
        "jobs": [{"name": job.label, "finished": job not in pending} for job in jobs],
        "seconds": seconds,
        "run_bytes": run_bytes,
        "cache_bytes": cache_bytes,
    }


def _speeds(workspace: Workspace, job: Job) -> tuple[float, float, int]:
    """Seconds per step, seconds per scored image, and a branch's parameters."""
    backbone = workspace.backbone(job.kind)
    recipe = recipe_of(job.kind, workspace.recipe)
    net, cache = backbone.branch(len(workspace.manifest.classes), 0), backbone.views[0]
    count = recipe.sampling.batch_size * min(
        len(job.fold.sources), recipe.sampling.domains_per_step
    )
    inputs = cache.example.repeat_interleave(max(count, cache.batch), 0)
    augment = backbone.augmentation(hyperparameters(recipe, job).augment)
    optimizer, scorer = torch.optim.Adam(net.parameters(), fused=True), for_inference(net)
    gradients = fast_gradients(net, workspace.device)

    def step() -> torch.Tensor:
        batch = augment(inputs[:count])
        with step_precision(recipe.training.precision, workspace.device), gradients:
            loss = net(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    image = _timed(lambda: scorer(inputs[: cache.batch])) / cache.batch
    return _timed(step), image, parameter_count(net)


def _timed(work: Callable[[], torch.Tensor]) -> float:
    """The first call warms up. Slow work is repeated once, and quick work for a second."""
    work().cpu()
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < 1:
        work().cpu()
        calls += 1
    return (time.perf_counter() - start) / calls
