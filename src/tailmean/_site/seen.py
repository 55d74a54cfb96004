"""Some images of a site after one pass through a model, and the baseline that they make."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._dataset.groups.links import group_numbers
from tailmean._dataset.inputs import Input
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._features.pixels import in_threads
from tailmean._model.baseline import of_outputs
from tailmean._model.ensemble import Ensemble, Outputs
from tailmean._model.runner import Answer, Runner
from tailmean._scoring import drift
from tailmean._scoring.drift import Baseline

BASELINE_IMAGES = 300


@dataclass(frozen=True)
class Seen:
    """Each array has a row for each image."""

    outputs: Outputs
    pictures: Floats
    """[image, measure], without those that need a model."""
    misfit: NDArray[np.bool_]

    @classmethod
    def of(cls, answers: Iterable[Answer]) -> "Seen":
        kept = [(a.outputs, drift.measure(a.picture.pixels), a.picture.misfit) for a in answers]
        outputs, pictures, misfits = zip(*kept, strict=True)
        stacked = Outputs(*map(torch.stack, zip(*outputs, strict=True)))
        return cls(stacked, np.stack(pictures), np.array([bool(each) for each in misfits]))

    def only(self, rows: NDArray[np.bool_]) -> "Seen":
        outputs = Outputs(*(each[torch.from_numpy(rows)] for each in self.outputs))
        return Seen(outputs, self.pictures[rows], self.misfit[rows])

    def by(self, ensemble: Ensemble) -> Outputs:
        """As another adaptation of the same networks sees them. `agreement` is not renewed."""
        outputs = self.outputs
        logits = ensemble.adapted(ensemble.unadapted(outputs.votes), outputs.features)
        return outputs._replace(logits=logits, novelty=ensemble.novelty(outputs.features))


def baseline_from(seen: Seen, groups: Rows, ensemble: Ensemble, new: NDArray[np.bool_]) -> Baseline:
    """Only the images that are `new` to the model show how it will see later ones."""
    outputs, measures = seen.by(ensemble), seen.pictures.copy()
    measures[new, drift.NOVELTY :] = of_outputs(outputs.logits, outputs.novelty)[new]
    rows = np.random.default_rng(0).permutation(len(groups))[:BASELINE_IMAGES]
    return Baseline.of_one_site(measures[rows], groups[rows])


def with_whole_site(
    baseline: Baseline, runner: Runner, inputs: Sequence[Input], names: Sequence[str]
) -> Baseline:
    """With the pictures' measures from a sample of all the site's `inputs`, which needs no network.

    `names` are their groups, if they have any. Where few of them can be read, nothing changes.
    """
    rows = np.random.default_rng(0).permutation(len(inputs))[:BASELINE_IMAGES].tolist()
    found = in_threads(partial(_measured, runner), [inputs[row] for row in rows])
    read = {row: each for row, each in zip(rows, found, strict=True) if each is not None}
    if len(read) <= len(baseline.groups):
        return baseline
    of_model = baseline.measures.copy()
    of_model[:, : drift.NOVELTY] = np.nan
    groups = group_numbers([names[row] if names else "" for row in read])
    return Baseline.of_one_site(
        np.r_[np.stack(list(read.values())), of_model], np.r_[groups, baseline.groups]
    )


def _measured(runner: Runner, image: Input) -> Floats | None:
    try:
        return drift.measure(runner.prepare(image[1]).pixels)
    except UnreadableImage:
        return None
