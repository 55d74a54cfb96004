"""The job that fits the head which a split's members start from."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tailmean._core.job import Hyperparameters
from tailmean._core.recipe import Family
from tailmean._core.sizing import MOST_IMAGES
from tailmean._dataset.limit import limit_for
from tailmean._dataset.split import FoldData, sample
from tailmean._features.store import FeatureStore
from tailmean._jobs.invariances import Invariances
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._nets.network import keep_colour
from tailmean._nets.summaries import ProbedBranch, summaries_of
from tailmean._store.job import JobFolder
from tailmean._training.inference import run_over
from tailmean._training.probe import fit_probe, fit_ridge

_ROWS = 20_000
"""Bounds the probe's time where each image goes through a whole network."""
_FEWEST_ROWS = 1000


@dataclass(frozen=True, kw_only=True)
class Probe(Job):
    kind: str = "probe"

    @property
    def hyper(self) -> Hyperparameters:
        return self._draw(self.index)  # Member i, of the first few, is on split i.

    def waits_for(self) -> Sequence[Job]:
        return [self._invariances] if self.family.augmenting.test_invariances else []

    @property
    def _invariances(self) -> Job:
        return Invariances(fold=self.fold, recipe=self.recipe, family=self.family)

    def _most_rows(self, workspace: Workspace) -> int:
        """Through a whole network each costs a third of a trained image, so a short run has few."""
        if not self.backbone(workspace).trunk.empty:  # No image is to pass the trunk in vain.
            return MOST_IMAGES
        trained = self.family.training.steps * self.images_a_step
        return min(_ROWS, max(_FEWEST_ROWS, trained // 3))

    def images_scored(self, workspace: Workspace) -> int:
        return min(super().images_scored(workspace), self._most_rows(workspace))

    def images_fitted(self, workspace: Workspace) -> int:
        return self.images_scored(workspace)

    def _run(self, workspace: Workspace, folder: JobFolder) -> None:
        refuted = workspace.run.job(self._invariances).state().get("refuted", [])
        head, penalty = fit_head(
            self.features(workspace),
            self.data(workspace),
            self.family,
            refuted=refuted,
            most_rows=self._most_rows(workspace),
        )
        folder.commit(
            {"status": "done", "penalty": penalty, "seconds": folder.seconds()}, head=head
        )


def fit_head(
    features: FeatureStore,
    data: FoldData,
    family: Family,
    prior: Tensor | None = None,
    *,
    refuted: Collection[str] = (),
    most_rows: int = _ROWS,
    augmented: bool = True,
) -> tuple[dict[str, Tensor], float]:
    """What a branch's `load_head` takes, and the penalty that it was fitted with.

    It learns from the plain images, and from their first `augmented` view where they have one.
    """
    rows = data.split.training
    if len(rows) > most_rows:
        sizes = np.unique(data.domains[rows], return_counts=True)[1].tolist()
        rows = sample(data.domains, rows, limit_for(sizes, most_rows))
    by_view = [(features.plain, rows)]
    if augmented and len(features.views) > 1:
        by_view.append((features.views[1], np.intersect1d(rows, features.viewed(data))))
    rows = np.concatenate([own for _, own in by_view])

    def over_views(read: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat([run_over([read], view, own)[0] for view, own in by_view])

    net = for_inference(features.backbone.branch(len(data.classes), 0, features.device))
    if "colour" in refuted or not family.augmenting.colour:
        keep_colour(net)
    known = (data.labels[rows], data.domains[rows], len(data.classes))
    balanced = family.sampling.class_balanced
    weight, bias, penalty = fit_probe(
        features.task,
        over_views(net.features),
        *known,
        family.probing.probe_penalty,
        class_balanced=balanced,
        prior=prior,
    )
    head = {"weight": weight, "bias": bias}
    if isinstance(net, ProbedBranch):
        summaries = over_views(lambda tokens: summaries_of(tokens).clone())
        weight, bias = fit_ridge(features.task, summaries, *known, class_balanced=balanced)
        head |= {"probe_weight": weight, "probe_bias": bias}
    return head, penalty
