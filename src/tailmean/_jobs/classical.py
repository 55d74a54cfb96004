"""The job that fits a forest, an SVM and a logistic regression."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from tailmean._core.errors import InputError
from tailmean._core.job import Fold
from tailmean._core.recipe import SMALL_CNN, Recipe
from tailmean._core.tensors import prefixed
from tailmean._dataset.split import sample
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import Workspace
from tailmean._nets.build import PIXELS
from tailmean._store.job import JobFolder
from tailmean._training.inference import run_over
from tailmean._training.tracks import Diverged


@dataclass(frozen=True, kw_only=True)
class Classical(Job):
    """It has no objective and no members, so a fold has one."""

    kind: str = "ent"

    @classmethod
    def for_members(cls, fold: Fold, recipe: Recipe, objective: str) -> Self:
        backbone, lead = recipe.combining.ent_features, recipe.lead
        if backbone == SMALL_CNN:
            raise InputError(
                "ent_features takes pixels or a pretrained backbone, and not small-cnn."
            )
        same_size = lead.encoder.pretrained and backbone != PIXELS
        encoder = replace(
            lead.encoder,
            backbone=backbone,
            architecture="",
            image_size=lead.encoder.image_size if same_size else 0,
            aspect=lead.encoder.aspect if same_size else 1.0,
            tuned_blocks=0,
            trunk_precision="float32",
        )
        augmenting = replace(lead.augmenting, views=0)
        family = replace(lead, backbone_key="ent", encoder=encoder, augmenting=augmenting)
        return cls(fold=fold, recipe=recipe, family=family)

    def check(self, workspace: Workspace) -> None:
        workspace.task.require_possible(self.kind)

    def _run(self, workspace: Workspace, folder: JobFolder) -> None:
        from tailmean._training.classical import MAX_ROWS, fit_classical

        plain, data = self.features(workspace).plain, self.data(workspace)
        rows = sample(data.domains, data.split.training, MAX_ROWS // len(self.fold.sources))
        if len(np.unique(data.labels[rows])) < 2:
            raise Diverged("its training images are all of one class")
        (x,) = run_over([torch.nn.Identity()], plain, rows)
        members = fit_classical(x.numpy(), data.labels[rows], len(data.classes), self.hyper.seed)
        for member in members.values():
            member.to(workspace.device)
        # An SVM has margins and no probabilities. Validation sets their scale.
        (margins,) = run_over([members["svm"]], plain, data.split.validation)
        calibration = workspace.task.calibrate(margins.numpy(), data.labels[data.split.validation])
        members["svm"].get_buffer("sharpness").div_(calibration.temperature)
        weights = {k: v for n, m in members.items() for k, v in prefixed(n, m.state_dict()).items()}
        self._finish(workspace, folder, members, weights)
