"""What a random sample of a site says about a model, and about a change to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # Its parts load on first use.
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._core.manifest import UNKNOWN, Rows
from tailmean._scoring.diagnostics import class_rates
from tailmean._scoring.intervals import paired_gain, share_interval
from tailmean._scoring.metrics import in_any, is_wrong
from tailmean._task.task import Task

UNANSWERED, OTHER_CLASS = UNKNOWN, -2
"""In place of a label: the row was skipped or is unsure, or its class is none of the model's."""
CHANCE_OF_ALL, CHANCE_OF_A_CLASS = 0.1, 0.05
"""A loss that chance gives less often than this is harm. There are many classes to test."""


@dataclass(frozen=True)
class Sample:
    """Every image that was drawn at random, whatever became of it. Each array is [image]."""

    labels: Rows
    """Indices into the model's classes, `UNANSWERED` or `OTHER_CLASS`. With several labels it is
    [image, label], and each of an image's may be `UNANSWERED`."""
    groups: Rows
    named: Rows | None = None
    """The groups as the user names them, which copies do not join. None if `groups` are those."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def unanswered(self) -> NDArray[np.bool_]:
        """Nothing is known of it."""
        return ~in_any(self.labels != UNANSWERED)

    @property
    def incomplete(self) -> NDArray[np.bool_]:
        """Something is not."""
        return in_any(self.labels == UNANSWERED)


def accuracy_of(answers: Rows, sample: Sample) -> dict[str, Any]:
    """An unanswered image counts as wrong. Only the interval's upper end takes it for right.

    With several labels, an image is right if all its known ones are.
    """
    unanswered = sample.unanswered
    right = ~is_wrong(answers, sample.labels) & ~unanswered
    return {
        "images": len(sample),
        "groups": len(np.unique(sample.groups)),
        "unanswered": int(unanswered.sum()),
        "accuracy": float(right.mean()),
        "interval": [
            share_interval(right, sample.groups, exact=True)[0],
            share_interval(right | unanswered, sample.groups, exact=True)[1],
        ],
    }


def scores(task: Task, classes: Sequence[str], logits: Floats, sample: Sample) -> dict[str, Any]:
    """Each class's rates are of the images that have a label. Its interval allows for the rest."""
    answers, known = task.answers(logits), sample.labels >= 0
    labels, groups = sample.labels[known], sample.groups[known]
    each = class_rates(task, task.log_probabilities(logits[known]), labels, groups)
    unanswered = sample.unanswered
    for label, rates in enumerate(each):
        if (mine := sample.labels == label).any():
            found = answers == label
            worst, best = mine | (unanswered & ~found), mine | (unanswered & found)
            rates["interval"] = [
                share_interval(found[worst], sample.groups[worst], exact=True)[0],
                share_interval(found[best], sample.groups[best], exact=True)[1],
            ]
    return {
        **{key: metric.score(logits[known], labels) for key, metric in task.metrics.items()},
        **accuracy_of(answers, sample),
        "classes": dict(zip(classes, each, strict=True)),
    }


def harm(
    classes: Sequence[str], before: Rows, after: Rows, labels: Rows, groups: Rows
) -> str | None:
    """What a change of the answers from `before` to `after` has made worse, if anything.

    A class may lose where balanced accuracy clearly gains: a model that gave nearly all images
    one label found all of that class.
    """
    change = (after == labels).astype(float) - (before == labels)
    present = {classes[label]: labels == label for label in np.unique(labels[labels >= 0])}
    masks = present.values()
    _, least_gain, _ = paired_gain([change[m] for m in masks], [groups[m] for m in masks])
    if least_gain > 0:
        return None
    for name, mine in present.items():
        if chance_of_loss(change[mine], groups[mine]) <= CHANCE_OF_A_CLASS:
            then, now = (int((each[mine] == labels[mine]).sum()) for each in (before, after))
            return f"it finds {now} of the {mine.sum()} images of '{name}', where it found {then}"
    if chance_of_loss(change, groups) <= CHANCE_OF_ALL:
        then, now = (int((each == labels).sum()) for each in (before, after))
        return f"it is right on {now} of the {len(labels)} images, where it was on {then}"
    return None


def chance_of_loss(change: Floats, groups: Rows) -> float:
    """The sign test, over groups: how often a harmless change would lose in so many of them."""
    of_groups = np.bincount(np.unique(groups, return_inverse=True)[1], change)
    return float(scipy.special.bdtr((of_groups > 0).sum(), np.count_nonzero(of_groups), 0.5))
