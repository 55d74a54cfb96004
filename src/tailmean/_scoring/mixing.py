"""What held-out sources say of the families' weights, and what to expect at a new site."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # Its parts load on first use, which keeps the command line quick to start.

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.task import Task

_PULL = 4.0
"""Towards the prior weights. The evidence against it grows with the number of held-out sources."""
_SITE_SPREAD, _SITE_SPREAD_WORTH = 0.6, 4
"""How far sites differ, in log odds of the score, and for how many observed sites that counts."""
COVERAGE = 0.9


@dataclass(frozen=True)
class HeldOutSource:
    """One source, as seen by one member of each family that never trained on it."""

    task: Task
    logits: Floats
    """[family, row, class], each family's on the common scale."""
    labels: Rows
    classes: Sequence[str] = ()

    def mixed(self, weights: Sequence[float] | Floats) -> Floats:
        return np.tensordot(weights, self.logits, 1)

    def contributions(self, weights: Sequence[float]) -> np.ndarray:
        return self.task.contributions(self.mixed(weights), self.labels)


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
            logits = source.task.levelled(sharp * source.mixed(np.exp(logs)), source.labels)
            losses = source.task.losses(logits, source.labels)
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
    """The score at one more site, and the interval that holds it with `COVERAGE`.

    It is Student's prediction interval on log odds. A few sources cannot show how far sites differ,
    so their variance is pooled with a usual one.
    """
    right = [source.contributions(weights) for source in sources]
    odds = scipy.special.logit([(each.sum() + 0.5) / (len(each) + 1) for each in right])
    freedom = len(odds) - 1 + _SITE_SPREAD_WORTH
    variance = (len(odds) * odds.var() + _SITE_SPREAD_WORTH * _SITE_SPREAD**2) / freedom
    reach = scipy.special.stdtrit(freedom, (1 + COVERAGE) / 2) * np.sqrt(
        variance * (1 + 1 / len(odds))
    )
    mean = float(np.mean([each.mean() for each in right]))
    low, high = scipy.special.expit(odds.mean() + np.array([-reach, reach])).tolist()
    return mean, min(low, mean), max(high, mean)
