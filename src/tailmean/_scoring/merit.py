"""What a family shows on validation, and the weight that this earns it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # Its parts load on first use, which keeps the command line quick to start.

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.task import Task

_DOUBT = 0.01
"""The share of labels that are taken as unsure. It puts a floor under every loss, so that two
families which are both nearly always right count as equals, however many images there are."""
_LUCK = 1.0
"""The cross-entropy, summed over independent images, that a useless network may seem to save."""
_LAG = 0.3
"""A family with this much less of the lead's skill earns nothing. From 0.25 to 0.6 scored alike,
and it is harsh on purpose: a family that lags at the sources lags much further at a new site."""


class Answers(NamedTuple):
    """One network's logits [row, class] for some images, and their labels."""

    logits: Floats
    labels: Rows


class Merit(NamedTuple):
    """Of one network, with its logits at their best scale."""

    loss: float
    chance: float
    """The loss of logits that say nothing."""
    sharpness: float
    """The factor that brings them to that scale. It is near 0 where they are noise."""

    def skill(self, independent: float) -> float:
        """The share of chance's loss that it saves beyond luck, on so many independent images."""
        return max(0.0, self.chance - self.loss - _LUCK / independent) / self.chance


def merit_of(task: Task, parts: Sequence[Answers]) -> Merit:
    """Parts count alike, and so do their classes."""
    parts = [part for part in parts if task.known(part.labels).any()]
    logits = np.concatenate([task.levelled(*part) for part in parts]).astype(np.float64)
    spread = task.spread(logits)
    logits /= spread
    labels = np.concatenate([part.labels for part in parts])
    shares = [task.balance(part.labels) for part in parts]
    importance = np.concatenate([each / each.sum() for each in shares])
    doubt = max(_DOUBT, 1 / (len(labels) + 2))

    def loss(log_sharpness: float) -> float:
        losses = task.losses(np.exp(log_sharpness) * logits, labels, doubt)
        return float(np.average(losses, weights=importance))

    best = scipy.optimize.minimize_scalar(loss, bounds=(-4, 4), method="bounded")
    return Merit(loss=best.fun, chance=loss(-np.inf), sharpness=float(np.exp(best.x) / spread))


def weight_by_skill(own: Merit, leads: Merit, independent: float) -> float:
    """Beside the lead's 1. A ratio of skills means the same on a hard task as on an easy one, where
    a gap between losses is small on any hard task."""
    skill, leads_skill = own.skill(independent), leads.skill(independent)
    if not skill:
        return 0.0
    return max(0.0, 1 + (skill - leads_skill) / (_LAG * max(skill, leads_skill)))


def weight_by_gap(own: Merit, leads: Merit, images: int) -> float:
    """For a stored run without `weigh_by_skill`, whose members and model follow this weight."""
    return 1 - images / (images + 10) * (own.loss - leads.loss) / 0.4
