"""The job that fits the head which a split's members start from."""

from dataclasses import dataclass

from torch import Tensor

from tailmean._core.job import Hyperparameters
from tailmean._core.recipe import Probing, Sampling
from tailmean._dataset.split import FoldData, sample
from tailmean._features.store import FeatureStore
from tailmean._jobs.job import Job
from tailmean._jobs.workspace import Workspace
from tailmean._nets.fast import for_inference
from tailmean._store.job import JobFolder
from tailmean._training.inference import run_over
from tailmean._training.probe import fit_probe

_ROWS = 20_000
"""Bounds the probe's time and memory. Its members go on to train on all the images."""


@dataclass(frozen=True, kw_only=True)
class Probe(Job):
    kind: str = "probe"

    @property
    def hyper(self) -> Hyperparameters:
        return self._draw(self.index)  # Member i, of the first few, is on split i.

    def _run(self, workspace: Workspace, folder: JobFolder) -> None:
        features, data = self.features(workspace), self.data(workspace)
        head, penalty = fit_head(features, data, self.family.probing, self.family.sampling)
        folder.commit(
            {"status": "done", "penalty": penalty, "seconds": folder.seconds()}, head=head
        )


def fit_head(
    features: FeatureStore,
    data: FoldData,
    probing: Probing,
    sampling: Sampling,
    prior: Tensor | None = None,
) -> tuple[dict[str, Tensor], float]:
    """A linear layer's state, and the penalty that it was fitted with."""
    sources = len(set(data.domains[data.split.training]))
    rows = sample(data.domains, data.split.training, _ROWS // sources)
    net = for_inference(features.backbone.branch(len(data.classes), 0, features.device))
    (pooled,) = run_over([net.features], features.plain, rows)
    weight, bias, penalty = fit_probe(
        pooled,
        data.labels[rows],
        data.domains[rows],
        len(data.classes),
        probing.probe_penalty,
        class_balanced=sampling.class_balanced,
        prior=prior,
    )
    return {"weight": weight, "bias": bias}, penalty
