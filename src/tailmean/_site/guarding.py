"""What `adapt` must not make worse: above all the `--positive` class."""

import math

import numpy as np
import scipy  # Its parts load on first use.

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._scoring.intervals import paired_gain
from tailmean._site.audit import Sample

_ERRORS = 1.5
"""The margin, in standard errors of the difference between the two models' counts."""
_MOST_LOSS, _CHANCE = 0.1, 0.25


def lift(before: Floats, after: Floats, positive: int) -> float:
    """What to add to that class's logit, so that `after` takes as many images for it as `before`.

    A model that ranks no worse then finds no fewer. This counts all the images, since those that
    have the class are too few to measure a sensitivity. `after` must not have learned from them.
    """
    was = _lead(before, positive) > 0
    leads = _lead(after, positive)
    order = np.argsort(-leads)
    disputed = 2 * (~was[order[: was.sum()]]).sum()
    wanted = min(len(order), math.ceil(was.sum() + _ERRORS * math.sqrt(disputed)))
    return max(0.0, -float(leads[order[wanted - 1]])) if wanted else 0.0


def _lead(logits: Floats, label: int) -> Floats:
    return logits[:, label] - np.delete(logits, label, 1).max(1)


def is_clearly_worse(before: Rows, after: Rows, sample: Sample) -> bool:
    """In balanced accuracy, by its 95% interval."""
    labels = sample.labels
    change = (after == labels).astype(float) - (before == labels)
    each = [labels == label for label in np.unique(labels[labels >= 0])]
    *_, most = paired_gain([change[own] for own in each], [sample.groups[own] for own in each])
    return most < 0


def harm(name: str, positive: int, before: Rows, after: Rows, sample: Sample) -> str | None:
    """Whether these answers have lost that class, whatever the others gain. Less evidence will do
    than for `audit.harm`: two groups that lose, and none that gains."""
    mine = sample.labels == positive
    then, now = before[mine] == positive, after[mine] == positive
    if then.sum() - now.sum() <= _MOST_LOSS * mine.sum():
        return None
    groups = np.unique(sample.groups[mine], return_inverse=True)[1]
    changes = np.bincount(groups, now.astype(float) - then)
    if scipy.special.bdtr((changes > 0).sum(), np.count_nonzero(changes), 0.5) > _CHANCE + 1e-9:
        return None
    return (
        f"it finds {now.sum()} of the {mine.sum()} images of '{name}', where it found {then.sum()}"
    )
