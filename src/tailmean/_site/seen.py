"""Some images of a site after one pass through a model, and the baseline that they make."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._model.baseline import with_outputs
from tailmean._model.decision import Rule, Ruling
from tailmean._model.ensemble import Ensemble
from tailmean._model.outputs import Outputs
from tailmean._model.runner import Answer
from tailmean._scoring import drift
from tailmean._scoring.drift import Baseline

BASELINE_IMAGES = 1000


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
        stacked = Outputs(*map(np.stack, zip(*outputs, strict=True)))
        return cls(stacked, np.stack(pictures), np.array([bool(each) for each in misfits]))

    @classmethod
    def joined(cls, parts: Sequence["Seen"]) -> "Seen":
        columns = zip(*(part.outputs for part in parts), strict=True)
        outputs = Outputs(*map(np.concatenate, columns))
        pictures = np.concatenate([part.pictures for part in parts])
        return cls(outputs, pictures, np.concatenate([part.misfit for part in parts]))

    def only(self, rows: NDArray[np.bool_]) -> "Seen":
        outputs = Outputs(*(each[rows] for each in self.outputs))
        return Seen(outputs, self.pictures[rows], self.misfit[rows])

    def by(self, ensemble: Ensemble) -> Outputs:
        """As another adaptation of the same networks sees them. `agreement` is not renewed."""
        outputs = self.outputs
        logits = ensemble.adapted(outputs.unadapted, outputs.features)
        return outputs._replace(logits=logits, novelty=ensemble.novelty(outputs.features))

    def ruled_by(self, ensemble: Ensemble) -> Ruling:
        outputs = self.by(ensemble)
        return Rule.of(ensemble.card).apply(outputs.logits, outputs.novelty, self.misfit)


def baseline_from(
    seen: Seen, groups: Rows, ensemble: Ensemble, learned: NDArray[np.bool_], size: int = 0
) -> Baseline:
    """`size` is the site's, if `seen` is a random part of it.

    The `learned` images do not show how sure of later ones the model will be, nor their groups how
    novel those will seem. Their classes count, since the rest would be a chosen sample.
    """
    outputs, unfamiliar = seen.by(ensemble), seen.ruled_by(ensemble).unfamiliar
    measures = with_outputs(
        ensemble.card, seen.pictures, outputs.logits, outputs.novelty, unfamiliar
    )
    measures[learned, drift.CONFIDENCE] = np.nan
    known = np.isin(groups, groups[learned])
    measures[known, drift.NOVELTY] = measures[known, drift.UNFAMILIAR] = np.nan
    rows = np.random.default_rng(0).permutation(len(groups))[:BASELINE_IMAGES]
    return Baseline.of_one_site(measures[rows], groups[rows], size or len(groups))
