"""Summaries of scores. The scores themselves are the task's."""

import numpy as np

from tailmean._core.manifest import Rows


def rates(right: np.ndarray, groups: Rows) -> dict[int, float]:
    """The share of `right` in each group that has rows."""
    counts, hits = np.bincount(groups), np.bincount(groups, right)
    return {int(g): float(hits[g] / counts[g]) for g in np.flatnonzero(counts)}


def standard_error(values: list[float]) -> float | None:
    """Of the mean, from the sample deviation. One value has none."""
    return float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
