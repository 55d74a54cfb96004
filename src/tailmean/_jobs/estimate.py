"""What jobs will cost, from a few timed steps on this machine. It writes nothing."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tailmean._core.hardware import borrowing
from tailmean._core.job import Rehearsal
from tailmean._core.manifest import Rows
from tailmean._core.recipe import Family
from tailmean._features.batches import Batch
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import View, Workspace
from tailmean._nets.fast import for_inference
from tailmean._nets.kernels.convolutions import fast_convolutions
from tailmean._nets.network import parameter_count
from tailmean._nets.patches import PatchBranch
from tailmean._training.loop import for_training
from tailmean._training.objective import Objective
from tailmean._training.probe import ROWS_TO_CHOOSE

_TIMED_PIXEL_BYTES = 16 * 3 * 128**2
"""On a CPU a larger batch is timed in part, since its whole step can take half a minute."""
_COPIES_OF_WEIGHTS = 12
"""The network, its gradients, Adam's two moments, the tracks, and a checkpoint being written."""
_COPIES_OF_FEATURES = 9
"""A probe's own and the two summaries, and the ridge regression's in float64."""
_FITS_TO_CHOOSE = 6
_IMAGES_TO_SAVE, _PICTURES_TO_SAVE = 3000, 600
"""About how many a model reads again: the features of the first, and the files of the second."""
_SECONDS_A_JOB = 0.3
_SECONDS_TO_FIT_A_WEIGHT = 3e-9
_SECONDS_TO_STORE_A_PARAMETER = 1e-7
_SECONDS_TO_SAVE_A_BYTE = 1e-8
_SECONDS_TO_TRACE, _SECONDS_TO_REPORT = 1.5, 1.5
"""These six are not timed. They are a small part of any run that is worth waiting for."""
_TIMED_SECONDS, _MOST_TIMINGS = 0.3, 3


@dataclass(frozen=True, kw_only=True)
class _Speed:
    """Of one network. Times are in seconds."""

    per_step: float
    """What a step takes whatever its batch: the optimizer and the averages."""
    per_trained_image: float
    per_scored_image: float
    bytes_per_trained_image: float
    """What the backward pass needs kept."""
    parameters: int
    width: int
    """Of its features."""


class Estimates:
    """Each network is timed once, with as many threads as torch has at that moment."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._speeds: dict[str, _Speed] = workspace.speeds
        self._fills: dict[str, float] = {}

    def seconds(self, job: Job) -> float:
        """From its first step to its end."""
        if job.obstacle(self._workspace):
            return 0.0
        speed = self._speed(job)
        step = speed.per_step + speed.per_trained_image * job.images_a_step
        scoring = job.images_scored(self._workspace) * speed.per_scored_image
        commits = len(job.family.training.checkpoint_steps) + 1 if job.steps else 0
        storing = commits * speed.parameters * _SECONDS_TO_STORE_A_PARAMETER
        return _SECONDS_A_JOB + job.steps * step + scoring + storing + self._seconds_to_fit(job)

    def _seconds_to_fit(self, job: Job) -> float:
        """With several sources a probe is fitted again and again, to choose its penalty."""
        images = job.images_fitted(self._workspace)
        if len(job.fold.sources) > 1 and not job.family.probing.probe_penalty:
            images += _FITS_TO_CHOOSE * min(images, ROWS_TO_CHOOSE)
        # Reading a feature costs as much as ten classes do.
        weights = self._speed(job).width * (len(job.data(self._workspace).classes) + 10)
        return images * weights * _SECONDS_TO_FIT_A_WEIGHT

    def seconds_to_close(self, jobs: Sequence[Job]) -> float:
        """After the last of a run's jobs: for its results and its report, and for any model."""
        folds = {job.fold for job in jobs if not isinstance(job.fold, Rehearsal)}
        seconds = _SECONDS_TO_REPORT * math.sqrt(len(folds))
        if members := _members_to_save(jobs):
            families = {job.family.name for job in members}
            seconds += self.seconds_to_save(members) + _SECONDS_TO_TRACE * len(families)
        return seconds

    def seconds_to_save(self, members: Sequence[Job]) -> float:
        """A model looks at some of its images once more. `members` start with the lead's."""
        first, workspace = members[0], self._workspace
        images, leads = len(first.data(workspace).sources), [m.family for m in members]
        features = min(images, _IMAGES_TO_SAVE) * leads.count(first.family)
        seconds = features * self._speed(first).per_scored_image
        seconds += (
            min(images, _PICTURES_TO_SAVE) * first.features(workspace).pictures.seconds_so_far
        )
        return seconds + self._bytes_of(members) * _SECONDS_TO_SAVE_A_BYTE

    def model_bytes(self, jobs: Sequence[Job]) -> int:
        return self._bytes_of(_members_to_save(jobs))

    def _bytes_of(self, members: Sequence[Job]) -> int:
        trunks = {job.family.name: job.backbone(self._workspace).trunk for job in members}
        branches = sum(self._speed(job).parameters for job in members)
        return 4 * (branches + sum(map(parameter_count, trunks.values())))

    def memory(self, job: Job) -> int:
        """In bytes, beyond what any process takes that has loaded the libraries."""
        if job.obstacle(self._workspace):
            return 0
        speed = self._speed(job)
        # The backward pass holds gradients beside what it kept, and the allocator leaves gaps.
        batch = 2 * speed.bytes_per_trained_image * job.images_a_step
        features = _COPIES_OF_FEATURES * job.images_fitted(self._workspace) * speed.width
        return int(batch) + 4 * (_COPIES_OF_WEIGHTS * speed.parameters + features)

    def backbone_bytes(self, family: Family) -> int:
        """A process holds it as weights, as a network, and in its fast form."""
        weights = self._workspace.features(family).backbone.weights
        return 3 * sum(tensor.numel() * tensor.element_size() for tensor in weights.values())

    def seconds_to_fill(self, family: Family) -> float:
        """For one image, to decode it and to run the family's trunk."""
        if family.backbone_key not in self._fills:
            features = self._workspace.features(family)
            self._fills[family.backbone_key] = features.trunk_seconds + features.pictures.seconds
        return self._fills[family.backbone_key]

    def stored_bytes(self, job: Job) -> int:
        if not job.follows_trajectory or job.obstacle(self._workspace):
            return 0
        logits = job.images_scored(self._workspace) * len(self._workspace.manifest.classes)
        return 4 * (self._speed(job).parameters + logits)

    def _speed(self, job: Job) -> _Speed:
        key = f"{job.family.backbone_key} {job.backbone(self._workspace).architecture}"
        if key not in self._speeds:
            with borrowing(self._workspace.device):
                self._speeds[key] = _measure(self._workspace, job)
        return self._speeds[key]


def _members_to_save(jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if job.is_a_member and job.fold.name == "train"]


def rows_to_fill(
    workspace: Workspace, jobs: Sequence[Job], *, all_of_them: bool = False
) -> dict[View, Rows]:
    """The rows that the jobs will read and that the cache lacks, or else `all_of_them`."""
    families = {family.backbone_key: family for job in jobs for family in job.needs()}
    read: dict[View, NDArray[np.bool_]] = defaultdict(
        lambda: np.zeros(len(workspace.manifest), bool)
    )
    for job in jobs:
        if not job.obstacle(workspace):
            for family in job.needs():
                for view, rows in enumerate(job.reads(workspace, family)):
                    read[families[family.backbone_key], view][rows] = True
    found = {}
    for (family, view), mask in read.items():
        rows = np.flatnonzero(mask)
        missing = rows if all_of_them else workspace.features(family).views[view].missing(rows)
        if len(missing):
            found[family, view] = missing
    return found


def _measure(workspace: Workspace, job: Job) -> _Speed:
    features, data = job.features(workspace), job.data(workspace)
    family, device, plain = job.family, workspace.device, features.plain
    net = job.backbone(workspace).branch(len(data.classes), 0, device)
    scorer = for_inference(net)
    count = job.images_a_step
    if device.type == "cpu" and plain.example.dtype == torch.uint8:
        count = min(count, max(2, _TIMED_PIXEL_BYTES // plain.row_bytes))
    inputs = plain.example.repeat_interleave(count, 0)
    rows = data.split.training[:1].repeat(count)
    labels = torch.from_numpy(data.labels[rows]).to(device)
    domains = torch.zeros(1, dtype=torch.long, device=device)
    sampling = replace(family.sampling, batch_size=count)
    augment = features.batches(data, data.split.training, sampling, job.hyper).augment
    training = replace(family.training, compile=False)
    objective = Objective()._begin(workspace.task, training, net, plain.example, 1)
    trained = for_training(net, training)
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    kept_bytes = 0

    def keep(tensor: Tensor) -> Tensor:
        nonlocal kept_bytes
        kept_bytes += tensor.numel() * tensor.element_size()
        return tensor

    def train() -> None:
        if isinstance(net, PatchBranch):  # That head's step is mostly one pass over every patch.
            net.patch_logits(inputs)
        objective(trained, Batch(augment(inputs), labels, domains, rows), 1).backward()

    def score() -> None:
        with fast_convolutions(scorer, device):
            scorer(inputs)

    # The first of each also warms up.
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        train()
    optimizer.step()
    score()
    return _Speed(
        per_step=_timed(optimizer.step, device) * 1.5,  # An average moves half as many numbers.
        per_trained_image=_timed(train, device) / count,
        per_scored_image=_timed(score, device) / count,
        bytes_per_trained_image=kept_bytes / count,
        parameters=parameter_count(net),
        width=net.head.in_features,
    )


def _timed(work: Callable[[], object], device: torch.device) -> float:
    """The best of a few times, if they are short. The first also pay for fresh memory."""
    times: list[float] = []
    while sum(times) < _TIMED_SECONDS and len(times) < _MOST_TIMINGS:
        times.append(_timed_once(work, device))
    return min(times)


def _timed_once(work: Callable[[], object], device: torch.device) -> float:
    """On a CPU it counts this thread's own time, which other programs do not lengthen."""
    if device.type == "cpu":
        start = time.thread_time()
        work()
        return time.thread_time() - start
    torch.accelerator.synchronize(device)
    start = time.perf_counter()
    work()
    torch.accelerator.synchronize(device)
    return time.perf_counter() - start
