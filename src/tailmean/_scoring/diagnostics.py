"""What a team signs off on: each class's rates, and the threshold for a wanted sensitivity."""

from typing import Any

import numpy as np
from sklearn.metrics import multilabel_confusion_matrix, roc_auc_score, roc_curve

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._scoring.intervals import share_interval


def class_rates(
    logs: Floats, labels: Rows, groups: Rows, *, exact: bool = False
) -> list[dict[str, Any]]:
    """Each class against the rest, from log-probabilities. A rate of no images is None."""
    predicted = logs.argmax(1)
    found = []
    counts = multilabel_confusion_matrix(labels, predicted, labels=np.arange(logs.shape[1]))
    for i, ((rejected, alarms), (missed, hit)) in enumerate(counts.astype(int).tolist()):
        mine = labels == i
        interval = None
        if mine.any():
            interval = share_interval(predicted[mine] == i, groups[mine], exact=exact)
        found.append(
            {
                "images": hit + missed,
                "sensitivity": hit / (hit + missed) if mine.any() else None,
                "specificity": None if mine.all() else rejected / (rejected + alarms),
                "precision": hit / (hit + alarms) if hit + alarms else None,
                "auroc": float(roc_auc_score(mine, logs[:, i])) if 0 < mine.mean() < 1 else None,
                "interval": interval,
            }
        )
    return found


def operating_point(
    scores: Floats, positive: np.ndarray, groups: Rows, wanted: float
) -> dict[str, Any]:
    """The highest threshold on `scores` that finds at least the `wanted` share of the positives."""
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
