"""Summaries of scores. The scores themselves are the task's."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tailmean._core.manifest import UNKNOWN, Rows


def in_any(marks: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """[row] of `marks` [entry], as the task's labels are shaped."""
    return np.asarray(marks.any(tuple(range(1, marks.ndim))))


def is_wrong(answers: Rows, labels: Rows) -> NDArray[np.bool_]:
    """[row] whether its class, or any of its known labels, is not as in its answer."""
    return in_any((answers != labels) & (labels != UNKNOWN))


def rates(right: np.ndarray, groups: Rows) -> dict[int, float]:
    """The share of `right` in each group that has rows."""
    counts, hits = np.bincount(groups), np.bincount(groups, right)
    return {int(g): float(hits[g] / counts[g]) for g in np.flatnonzero(counts)}


def mean_score(scores: Sequence[float | None]) -> float | None:
    """None unless all are known, since the mean of some would be of another thing."""
    known = [score for score in scores if score is not None]
    return float(np.mean(known)) if known and len(known) == len(scores) else None


def standard_error(values: list[float]) -> float | None:
    """Of the mean, from the sample deviation. One value has none."""
    return float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
