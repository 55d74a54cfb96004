"""The job that fits a vision-language trunk's head, which starts from the class names."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor

from tailmean._core.errors import InputError, unknown
from tailmean._core.job import Hyperparameters
from tailmean._core.sizing import MOST_IMAGES
from tailmean._core.tensors import prefixed
from tailmean._dataset.names import match_classes, tidy
from tailmean._dataset.split import sample
from tailmean._jobs.job import Job
from tailmean._jobs.probe import fit_head
from tailmean._jobs.workspace import Workspace
from tailmean._nets.encoders.backbones import embed_texts
from tailmean._store.job import JobFolder
from tailmean._training.inference import run_over

_TEMPLATES = ("this is a photo of {}.", "a {}.")
_JUDGED_ROWS = 300
"""Of each source: on so many images the class names alone are scored."""


@dataclass(frozen=True, kw_only=True)
class HeadFromNames(Job):
    """The fit is convex, so its family has one member for each split, and nothing to average."""

    kind: str = "named"
    is_a_member: ClassVar[bool] = True

    @property
    def title(self) -> str:
        return "head"

    @property
    def hyper(self) -> Hyperparameters:
        return self._draw(self.index)

    def check(self, workspace: Workspace) -> None:
        if self.family.encoder.tuned_blocks:
            raise InputError("A head that starts from the class names needs tuned_blocks=0.")

    def pretrained(self, workspace: Workspace) -> dict[str, tuple[dict[str, Any], Any]]:
        names = {"embeddings": self._embeddings(workspace)}
        return super().pretrained(workspace) | {self._names_key: ({}, names)}

    @property
    def _names_key(self) -> str:
        return f"{self.family.backbone_key}-names"

    def _embeddings(self, workspace: Workspace) -> Tensor:
        """[manifest class, width]"""
        if workspace.run.has_backbone(self._names_key):
            return workspace.run.backbone(self._names_key)[1]["embeddings"]
        if self._names_key not in workspace.embeddings:
            texts = [t.format(words) for words in self._words(workspace) for t in _TEMPLATES]
            revision = self.backbone(workspace).architecture.revision
            each = embed_texts(self.family.encoder.backbone, revision, texts).unflatten(
                0, (-1, len(_TEMPLATES))
            )
            workspace.embeddings[self._names_key] = F.normalize(each.mean(1))
        return workspace.embeddings[self._names_key]

    def _words(self, workspace: Workspace) -> list[str]:
        classes, naming = workspace.manifest.classes, self.recipe.naming
        words = [re.sub(r"_+", " ", name) for name in classes]
        places = match_classes([*naming.descriptions], classes, naming.aliases)
        for place, (name, text) in zip(places, naming.descriptions.items(), strict=True):
            if place < 0:
                raise unknown("class in descriptions:", name, classes)
            words[place] = tidy(text).rstrip(".")
        return words

    def images_fitted(self, workspace: Workspace) -> int:
        return self.images_scored(workspace)

    def _run(self, workspace: Workspace, folder: JobFolder) -> None:
        features, data = self.features(workspace), self.data(workspace)
        columns = [workspace.manifest.classes.index(name) for name in data.classes]
        prior = self._embeddings(workspace)[columns]
        head, _ = fit_head(features, data, self.family, prior, most_rows=MOST_IMAGES)
        net = features.backbone.branch(len(data.classes), 0, workspace.device)
        net.load_head(head)
        rows = sample(data.domains, data.split.training, _JUDGED_ROWS)
        (pooled,) = run_over([net.features], features.plain, rows)
        by_names = ((pooled - pooled.mean(0)) @ prior.T).numpy()
        self._finish(
            workspace,
            folder,
            {"sma": net},
            prefixed("sma", net.state_dict()),
            prior_weight=max(0.0, workspace.task.skill(by_names, data.labels[rows])),
        )
