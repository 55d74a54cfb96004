"""What a team signs off on: each class's rates, and the threshold for a wanted sensitivity."""

from typing import Any

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._scoring.intervals import share_interval
from tailmean._task.task import Task


def class_rates(
    task: Task, logs: Floats, labels: Rows, groups: Rows, *, exact: bool = False
) -> list[dict[str, Any]]:
    """Each class against the rest, from log-probabilities. A rate of no images is None."""
    predicted = task.answers(logs)
    return [
        rates_of_one(labels == i, predicted == i, logs[:, i], groups, exact=exact)
        for i in range(logs.shape[1])
    ]


def rates_of_one(
    has: np.ndarray, gets: np.ndarray, scores: Floats, groups: Rows, *, exact: bool = False
) -> dict[str, Any]:
    """Of one class, from which rows have it, which get it, and the model's score for it."""
    from sklearn.metrics import roc_auc_score

    return {
        "images": int(has.sum()),
        "sensitivity": float(gets[has].mean()) if has.any() else None,
        "specificity": None if has.all() else float((~gets[~has]).mean()),
        "precision": float(has[gets].mean()) if gets.any() else None,
        "auroc": float(roc_auc_score(has, scores)) if 0 < has.mean() < 1 else None,
        "interval": share_interval(gets[has], groups[has], exact=exact) if has.any() else None,
    }


def operating_point(
    scores: Floats, positive: np.ndarray, groups: Rows, wanted: float
) -> dict[str, Any]:
    """The highest threshold on `scores` that finds at least the `wanted` share of the positives."""
    from sklearn.metrics import roc_curve

    _, sensitivity, thresholds = roc_curve(positive, scores, drop_intermediate=False)
    place = max(1, int(np.argmax(sensitivity >= wanted - 1e-12)))
    # Half-way to the next score, so that neither printing it nor another device's rounding matters.
    threshold = float(np.r_[thresholds, 0.0][place : place + 2].mean())
    called = scores >= threshold
    return {
        "threshold": threshold,
        "sensitivity": float(called[positive].mean()),
        "specificity": float(1 - called[~positive].mean()),
        "sensitivity_interval": share_interval(called[positive], groups[positive]),
        "specificity_interval": share_interval(~called[~positive], groups[~positive]),
    }
