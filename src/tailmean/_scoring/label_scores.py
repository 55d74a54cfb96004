"""A model's scores on images of several labels. An unknown label counts in none of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import PRESENT, UNKNOWN, Rows
from tailmean._scoring.diagnostics import rates_of_one
from tailmean._scoring.intervals import score_interval
from tailmean._task.several_labels import SEVERAL_LABELS

_RATES = ("sensitivity", "specificity", "precision", "auroc", "interval")


def label_scores(
    names: Sequence[str], margins: Floats, labels: Rows, groups: Rows, *, exact: bool = False
) -> dict[str, Any]:
    """The means over the labels, with the `interval` of the first, and each one's own figures.

    `margins` [row, label] are above 0 where the model gives the label.
    """
    task, rows = SEVERAL_LABELS, SEVERAL_LABELS.known(labels)
    margins, labels, groups = margins[rows], labels[rows], groups[rows]
    interval = None
    if task.can_score(labels):
        contributions = task.contributions(margins, labels)
        interval = score_interval(contributions, groups, task.hidden_variance(labels))
    details = task.details([(margins, labels)], names)
    classes = {}
    for name, scores, truths in zip(names, margins.T, labels.T, strict=True):
        known = truths != UNKNOWN
        rates: dict[str, Any] = {"images": 0, **dict.fromkeys(_RATES)}
        if known.any():
            has, own = truths[known] == PRESENT, scores[known]
            rates = rates_of_one(has, own > 0, own, groups[known], exact=exact)
        precision = details["per_label"].get(name, {}).get("average_precision")
        classes[name] = {**rates, "known": int(known.sum()), "average_precision": precision}
    return {
        **{key: metric.score(margins, labels) for key, metric in task.metrics.items()},
        "interval": interval,
        **details,
        "classes": classes,
    }


def of_groups(labels: Rows, places: Rows) -> Rows:
    """[group, label] A group has a label if any of its images has, and lacks it if all do."""
    has, is_open = np.zeros((2, places.max() + 1, labels.shape[1]), bool)
    np.logical_or.at(has, places, labels == PRESENT)
    np.logical_or.at(is_open, places, labels == UNKNOWN)
    return np.where(is_open & ~has, UNKNOWN, has)
