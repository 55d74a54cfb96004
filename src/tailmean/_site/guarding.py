"""What `adapt` must not make worse: above all the `--positive` class."""

import math

import numpy as np
import scipy  # Its parts load on first use.

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._scoring.intervals import paired_gain
from tailmean._site.audit import Sample
from tailmean._task.positive import Positive

_ERRORS = 1.5
"""The margin, in standard errors of the difference between the two models' counts."""
_MOST_LOSS, _CHANCE = 0.1, 0.25


def lift(before: Floats, after: Floats, positive: Positive) -> float:
    """What to add to the positive logits, so that `after` calls as many positive as `before`.

    A model that ranks no worse then finds no fewer. This counts all the images, since those that
    have the class are too few to measure a sensitivity. `after` must not have learned from them.
    """
    was = positive.lead(before) > 0
    leads = positive.lead(after)
    order = np.argsort(-leads)
    disputed = 2 * (~was[order[: was.sum()]]).sum()
    wanted = min(len(order), math.ceil(was.sum() + _ERRORS * math.sqrt(disputed)))
    return max(0.0, -float(leads[order[wanted - 1]])) if wanted else 0.0


def is_clearly_worse(before: Rows, after: Rows, sample: Sample) -> bool:
    """In balanced accuracy, by its 95% interval."""
    labels = sample.labels
    change = (after == labels).astype(float) - (before == labels)
    each = [labels == label for label in np.unique(labels[labels >= 0])]
    *_, most = paired_gain([change[own] for own in each], [sample.groups[own] for own in each])
    return most < 0


def harm(positive: Positive, before: Rows, after: Rows, sample: Sample) -> str | None:
    """Whether these answers have lost that class, whatever the others gain. Less evidence will do
    than for `audit.harm`: two groups that lose, and none that gains."""
    mine = positive.holds_for(sample.labels)
    then, now = positive.holds_for(before[mine]), positive.holds_for(after[mine])
    if then.sum() - now.sum() <= _MOST_LOSS * mine.sum():
        return None
    groups = np.unique(sample.groups[mine], return_inverse=True)[1]
    changes = np.bincount(groups, now.astype(float) - then)
    if scipy.special.bdtr((changes > 0).sum(), np.count_nonzero(changes), 0.5) > _CHANCE + 1e-9:
        return None
    return (
        f"it finds {now.sum()} of the {mine.sum()} images of {positive.words}, where it found "
        f"{then.sum()}"
    )
