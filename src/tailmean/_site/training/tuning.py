"""One family's saved members go on training, in the one loop, on a table of `table.py`.

The settings follow from the family's architecture, so a model needs no run.
"""

import copy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from tailmean._core.architecture import Architecture
from tailmean._core.hardware import borrowing
from tailmean._core.job import Fold, JobId, draw_hyperparameters
from tailmean._core.logits import Floats
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.progress import progress
from tailmean._core.recipe import SMALL_CNN, Family, Splitting
from tailmean._core.resize import Resize
from tailmean._core.settings import recipe_of
from tailmean._dataset.split import FoldData, Split
from tailmean._features.cache import warn_no_room
from tailmean._features.pixels import Pictures
from tailmean._features.store import FeatureStore
from tailmean._nets.build import Backbone
from tailmean._nets.fast import for_inference
from tailmean._nets.network import Branch, place
from tailmean._nets.patches import PatchBranch
from tailmean._site.training.table import SITE
from tailmean._store.job import JobFolder
from tailmean._store.shards import cache_root
from tailmean._training.average import MovingAverage
from tailmean._training.inference import run_over
from tailmean._training.loop import Trajectory
from tailmean._training.patches import PatchTrainer
from tailmean._training.pulled import pulled_for
from tailmean._training.tracks import Tracks

_SETTINGS = {
    "preset": "",
    "checkpoints": 3,
    "average_start_share": 0.3,
    "search": "none",
    "views": 0,
    "augment": ("zoom",),  # A model does not say whether mirrors or colours change its classes.
}
_FEWEST_STEPS, _LABELS_A_STEP = 100, 2
_LR_OF_BLOCKS, _LR_OF_A_WHOLE_NETWORK, _LR_OF_THE_SMALL_CNN = 1.5e-4, 2e-5, 1e-3
_LEAST_LR_OF_A_HEAD = 4.5e-4
_PULL = 1.5
"""Of all steps together, so that more labels can move a member further."""


def steps_for(labels: int) -> int:
    return max(_FEWEST_STEPS, labels // _LABELS_A_STEP)


def _family_for(architecture: Architecture, labels: int) -> Family:
    lr = _LR_OF_BLOCKS
    if architecture.name == SMALL_CNN:
        lr = _LR_OF_THE_SMALL_CNN
    elif architecture.tuned_blocks == -1:
        lr = _LR_OF_A_WHOLE_NETWORK
    head_lr = max(3.0, _LEAST_LR_OF_A_HEAD / lr)
    return recipe_of(_SETTINGS | {"lr": lr, "head_lr": head_lr, "steps": steps_for(labels)}).lead


class Tuner:
    """Its jobs keep their checkpoints in `folder`, and go on from there."""

    def __init__(
        self, name: str, backbone: Backbone, table: Manifest, folder: Path, device: torch.device
    ) -> None:
        self._name, self._table, self._folder, self._device = name, table, folder, device
        self._fold = Fold(name=SITE, sources=table.domain_names, targets=())
        self._family = _family_for(backbone.architecture, len(table.rows_of(SITE)))
        pictures = Pictures(table, Resize.of(backbone.architecture))
        self._features = FeatureStore(self._family, backbone, table, pictures, cache_root(), device)
        with progress("Computing features") as advance:
            if without_room := self._features.plain.fill(np.arange(len(table)), advance):
                warn_no_room(without_room)
        self._features.prepare([np.arange(len(table))])

    def tuned(
        self, member: Branch, kind: str, index: int, rows: Rows, on_step: Callable[[int], None]
    ) -> Branch:
        """The average of its weights along the way. `kind` and `index` name and seed the job."""
        job = JobId(fold=self._fold, kind=kind, index=index, prefix=self._name)
        folder, steps = JobFolder(self._folder / job.name, job), self._family.training.steps
        net = copy.deepcopy(member).requires_grad_()
        place(net, self._device)
        folder.repair()
        with folder.working(None), borrowing(self._device), torch.enable_grad():
            if not folder.finished:
                trajectory = self._trajectory(job, net, rows)
                if folder.state()["status"] == "running":
                    trajectory.load_state_dict(folder.tensors("resume"))
                for step in trajectory.run(steps, on_step):
                    if step < steps:
                        folder.commit({"status": "running"}, resume=trajectory.state_dict())
                folder.commit({"status": "done"}, weights=trajectory.tracks.weights("sma"))
            net.load_state_dict(folder.tensors("weights"))
        return net.eval()

    def logits(self, net: Branch, rows: Rows) -> Floats:
        return run_over([for_inference(net)], self._features.plain, rows)[0].numpy()

    def _trajectory(self, job: JobId, net: Branch, rows: Rows) -> Trajectory:
        family, table, features = self._family, self._table, self._features
        task, training = features.task, family.training
        # Nothing is validated: a site's few labels would choose a checkpoint by chance.
        none = rows[:0]
        split = Split(
            training=rows, validation=none, unseen=none, leaked_validation=none, leaked_unseen=none
        )
        data = FoldData(self._fold, split, table.classes, table.labels, table.domains, {}, none)
        hyper = draw_hyperparameters(job, job.index, family, Splitting())
        batches = features.batches(data, rows, family.sampling, hyper)
        at_site = table.labels[np.intersect1d(rows, table.rows_of(SITE))]
        objective = pulled_for(at_site, len(table.classes), _PULL / training.steps)._begin(
            task, training, net, features.plain.example, len(table.domain_names)
        )
        tracks = Tracks(
            task,
            net,
            {"sma": MovingAverage(net, family.t0)},
            batches,
            data,
            refresh=False,
            snapshot_steps=(),
            chosen={"sma": training.steps},
            online=False,
        )
        patches = None
        if isinstance(net, PatchBranch):
            patches = PatchTrainer(task, net, batches, training, objective.risks)
        return Trajectory(net, objective, batches, tracks, training, family.probing, hyper, patches)
