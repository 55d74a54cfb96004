"""How unlike families are weighed, and what to expect at a new site."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # Its parts load on first use, which keeps the command line quick to start.

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.task import Task

_PULL = 4.0
"""Towards the prior weights. The evidence against it grows with the number of held-out sources."""
_SITE_SPREAD, _SITE_SPREAD_WORTH = 0.6, 4
"""How far sites differ, in log odds of accuracy, and for how many observed sites that counts."""
COVERAGE = 0.9
_DOUBT = 0.01
"""The share of labels that are taken as unsure. It puts a floor under every loss, so that two
families which are both nearly always right count as equals, however many images there are."""
_HALF_TRUSTED_AT = 10
"""With this many validation images, half of what they show is believed."""
_LAG = 0.4
"""In cross-entropy: the true class gets two thirds of the probability that the lead gives it.
Values from 0.3 to 0.5 scored alike. A ratio would make too much of a gap between small losses."""
_LEAST_EARNED = 0.2
"""A family that earns less than this, where the lead has 1, is not worth its time."""


@dataclass(frozen=True)
class HeldOutSource:
    """One source, as seen by one member of each family that never trained on it."""

    task: Task
    logits: Floats
    """[family, row, class], each family's divided by its spread."""
    labels: Rows
    classes: Sequence[str] = ()

    def mixed(self, weights: Sequence[float] | Floats) -> Floats:
        return np.tensordot(weights, self.logits, 1)

    def right(self, weights: Sequence[float]) -> np.ndarray:
        return self.task.right(self.mixed(weights), self.labels)


def factors(task: Task, weights: Sequence[float], validation: Sequence[Floats]) -> list[float]:
    """What multiplies each family's logits. Their sum is on the first family's scale, and none has
    more say for being louder."""
    spreads = [task.spread(logits) for logits in validation]
    return [w / sum(weights) * spreads[0] / s for w, s in zip(weights, spreads, strict=True)]


class Answers(NamedTuple):
    """One network's logits [row, class] for some images, and their labels."""

    logits: Floats
    labels: Rows


def validation_loss(task: Task, parts: Sequence[Answers]) -> float:
    """The cross-entropy at its best temperature. Parts count alike, and so do their classes."""
    parts = [part for part in parts if len(part.labels)]
    logits = np.concatenate([part.logits for part in parts]).astype(np.float64)
    logits /= task.spread(logits)
    labels = np.concatenate([part.labels for part in parts])
    shares = [task.balance(part.labels) for part in parts]
    importance = np.concatenate([each / each.sum() for each in shares])
    doubt = max(_DOUBT, 1 / (len(labels) + 2))

    def loss(log_sharpness: float) -> float:
        losses = task.losses(np.exp(log_sharpness) * logits, labels, doubt)
        return float(np.average(losses, weights=importance))

    return scipy.optimize.minimize_scalar(loss, bounds=(-4, 4), method="bounded").fun


def earned_weight(loss: float, leads_loss: float, images: int, prior: float = 1.0) -> float:
    """Beside the lead family's 1. It falls to nothing as its loss exceeds the lead's by `_LAG`.

    That is harsh on purpose: a family that lags at the sources lags much further at a new site.
    """
    trust = images / (images + _HALF_TRUSTED_AT)
    weight = prior * (1 - trust * (loss - leads_loss) / _LAG)
    return float(weight) if weight >= _LEAST_EARNED else 0.0


def fit_weights(sources: Sequence[HeldOutSource], priors: Sequence[float]) -> list[float]:
    """They sum to one, and without evidence follow `priors`. Sources and classes count alike."""
    families, prior = len(priors), np.array(priors) / sum(priors)
    if not sources or families == 1:
        return prior.tolist()

    def loss(parameters: Floats) -> float:
        logs = scipy.special.log_softmax(parameters[:families])
        sharpness = np.exp(parameters[families:])
        total = -_PULL * prior @ logs
        for source, sharp in zip(sources, sharpness, strict=True):
            losses = source.task.losses(sharp * source.mixed(np.exp(logs)), source.labels)
            shares = source.task.balance(source.labels)
            # In logarithms: halving a small loss says as much as halving a large one.
            total += np.log(np.average(losses, weights=shares) + 1 / len(losses))
        return total

    start = np.zeros(families + len(sources))
    found = scipy.optimize.minimize(loss, start, method="L-BFGS-B", bounds=[(-5, 5)] * len(start)).x
    weights = scipy.special.softmax(found[:families]).round(4).clip(min=1e-4)
    return (weights / weights.sum()).tolist()


def expectation(
    sources: Sequence[HeldOutSource], weights: Sequence[float]
) -> tuple[float, float, float]:
    """The accuracy at one more site, and the interval that holds it with `COVERAGE`.

    It is Student's prediction interval on log odds. A few sources cannot show how far sites differ,
    so their variance is pooled with a usual one.
    """
    right = [source.right(weights) for source in sources]
    odds = scipy.special.logit([(each.sum() + 0.5) / (len(each) + 1) for each in right])
    freedom = len(odds) - 1 + _SITE_SPREAD_WORTH
    variance = (len(odds) * odds.var() + _SITE_SPREAD_WORTH * _SITE_SPREAD**2) / freedom
    reach = scipy.special.stdtrit(freedom, (1 + COVERAGE) / 2) * np.sqrt(
        variance * (1 + 1 / len(odds))
    )
    mean = float(np.mean([each.mean() for each in right]))
    low, high = scipy.special.expit(odds.mean() + np.array([-reach, reach])).tolist()
    return mean, min(low, mean), max(high, mean)
