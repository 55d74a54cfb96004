"""Which members are so far behind the others that an ensemble is better without them."""

from collections.abc import Sequence

import numpy as np

from tailmean._core.logits import Outcome
from tailmean._core.manifest import Rows
from tailmean._task.task import Task

_POINTS = 0.1
_SIGMAS = 3.0
_FEWEST_IMAGES = 50


def lagging_members(
    task: Task, members: Sequence[Outcome], labels: Rows, domains: Rows
) -> list[bool]:
    """By their averages. `labels` and `domains` are by manifest row."""
    scores = []
    for member in members:
        rows, logits = member.rows["validation"], member.tracks["sma"].logits["validation"]
        scores.append(task.selection_score(logits, labels[rows], domains[rows]))
    return lagging(scores, np.unique(domains[rows], return_counts=True)[1].tolist())


def lagging(accuracies: Sequence[float], per_domain: Sequence[int]) -> list[bool]:
    """Those a tenth below the median on validation, and beyond chance.

    A small lag says nothing: a harder augmentation costs at the source and pays elsewhere.
    """
    scores = np.asarray(accuracies)
    # Every domain counts alike in a score, so a small one makes it as noisy as few images would.
    images = len(per_domain) ** 2 / sum(1 / count for count in per_domain)
    if len(scores) < 3 or round(images) < _FEWEST_IMAGES:
        return [False] * len(scores)
    median = np.median(scores)
    noise = np.sqrt((scores * (1 - scores) + median * (1 - median)) / images)
    return (median - scores > np.maximum(_POINTS, _SIGMAS * noise)).tolist()
