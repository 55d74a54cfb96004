"""Scores from logits [row, class] and labels, and the table of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows


def accuracy(logits: Floats, labels: Rows) -> float:
    return float((logits.argmax(-1) == labels).mean())


def balanced_accuracy(logits: Floats, labels: Rows) -> float:
    """The mean recall of the classes that have images."""
    return domain_mean_accuracy(logits, labels, labels)


class Metric(NamedTuple):
    """A score between 0 and 1, which tables show in percent."""

    title: str
    score: Callable[[Floats, Rows], float]


METRICS = {
    "accuracy": Metric("Accuracy", accuracy),
    "balanced_accuracy": Metric("Balanced accuracy", balanced_accuracy),
}
"""By JSON key. Each is in every row of the results, in their tables, and in `evaluate`."""


def rates(right: np.ndarray, groups: Rows) -> dict[int, float]:
    """The share of `right` in each group that has rows."""
    counts, hits = np.bincount(groups), np.bincount(groups, right)
    return {int(g): float(hits[g] / counts[g]) for g in np.flatnonzero(counts)}


def domain_mean_accuracy(logits: Floats, labels: Rows, domains: Rows) -> float:
    """The selection criterion: a large domain counts no more than a small one."""
    return float(np.mean(list(rates(logits.argmax(-1) == labels, domains).values())))


def standard_error(values: list[float]) -> float | None:
    """Of the mean, from the sample deviation. One value has none."""
    return float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
