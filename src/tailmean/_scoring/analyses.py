"""The analyses of the Ensemble of Averages paper and of trust, from logits and labels."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.stats import rankdata

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.task import Task

_SUBSETS = 20


def spearman(first: Sequence[float] | Floats, second: Sequence[float] | Floats) -> float | None:
    """None with fewer than three points, or where one side is constant or has a NaN."""
    if len(first) < 3 or not (np.ptp(first) > 0 and np.ptp(second) > 0):
        return None
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1])


def accuracy_by_size(task: Task, logits: Floats, labels: Rows) -> list[float]:
    """For each ensemble size, the mean over subsets of the members in [member, row, class]."""
    rng = np.random.default_rng(0)
    members = len(logits)
    result = []
    for size in range(1, members + 1):
        if math.comb(members, size) <= _SUBSETS:
            subsets = [list(subset) for subset in combinations(range(members), size)]
        else:
            subsets = [rng.permutation(members)[:size].tolist() for _ in range(_SUBSETS)]
        result.append(float(np.mean([task.criterion(logits[s].sum(0), labels) for s in subsets])))
    return result


def bias_variance(task: Task, logits: Floats, labels: Rows) -> tuple[float, float, float]:
    """The members' mean loss, the loss of their mean logits, and the gap between the two.

    The gap is exactly the mean KL divergence from the probabilities of those logits to a member's.
    """
    wide, known = logits.astype(np.float64), labels >= 0
    loss = float(np.mean([task.losses(member, labels)[known] for member in wide]))
    bias = float(task.losses(wide.mean(0), labels)[known].mean())
    return loss, bias, max(loss - bias, 0.0)


def confusion(predicted: Rows, labels: Rows, classes: int) -> Rows:
    """[true, predicted]"""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def reliability(
    confidence: Floats, right: np.ndarray, bins: int = 10
) -> tuple[Floats, Floats, float]:
    """Mean confidence and accuracy in equally filled bins, and the expected calibration error."""
    parts = np.array_split(np.argsort(confidence, kind="stable"), min(bins, len(confidence)))
    said, true = (np.array([v[part].mean() for part in parts]) for v in (confidence, right))
    return said, true, float(np.average(np.abs(said - true), weights=[len(p) for p in parts]))


def accuracy_by_coverage(confidence: Floats, right: np.ndarray, shares: Floats) -> Floats:
    """The accuracy on the most confident `shares` of the images."""
    running = right[np.argsort(-confidence, kind="stable")].cumsum() / (np.arange(len(right)) + 1)
    return running[np.ceil(shares * len(right) - 1e-9).astype(int).clip(1, len(right)) - 1]
