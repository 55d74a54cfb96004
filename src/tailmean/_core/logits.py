"""What a finished job leaves behind for scoring: logits, and the rows that they belong to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailmean._core.job import JobId
from tailmean._core.manifest import Rows

Floats = NDArray[np.floating[Any]]

PARTS = ("training", "validation", "unseen")


@dataclass(frozen=True, kw_only=True)
class Track:
    """One view of a trajectory: the online weights, or one average of them."""

    step: int
    """The checkpoint that validation chose."""
    logits: dict[str, Floats]
    """[row, class] at that checkpoint, for each of `PARTS`, and for `shifted` in an audition."""
    validation_curve: Floats
    """[checkpoint] accuracy."""
    domain_curves: Floats | None
    """[checkpoint, source with validation images] accuracy. Before format 3 it was not kept."""
    unseen_curve: Floats
    """[checkpoint, row, class] logits of the `curve` rows, where there are any."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A finished job's logits, by track and part."""

    job: JobId
    rows: dict[str, Rows]
    """The manifest rows of each of `PARTS`, of `curve` and of `shifted`. `training` is a sample."""
    tracks: dict[str, Track]
    steps: list[int]
    """The checkpoints."""
    facts: dict[str, Any]
    """Hyperparameters and costs."""
    loss: Floats | None
    """[point, 2]: a step, and the mean training loss since the point before."""
    taylor: Floats | None
    """[2, row]: the first logit of the snapshots' mean, and the second-order term beside it."""
