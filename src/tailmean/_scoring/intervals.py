"""95% intervals that resample groups, since the images of one patient are not independent.

They use the jackknife, which leaves out one group at a time. With a few dozen groups the
percentile bootstrap is too narrow.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

_LEAST_ALIKE = 0.3
"""An exact interval takes two images of one group to have at least this correlation."""


def _variance(values: Sequence[Floats], groups: Sequence[Rows]) -> tuple[float, float]:
    """Of the mean of several samples' means, and its degrees of freedom.

    A group that is in several samples, as in several folds of a benchmark, leaves them together.
    """
    names = np.unique(np.concatenate(groups))
    moves, shares = np.zeros(len(names)), np.zeros(len(names))
    for sample, own in zip(values, groups, strict=True):
        places = np.searchsorted(names, own)
        sizes = np.bincount(places, minlength=len(names))
        sums = np.bincount(places, sample - sample.mean(), len(names))
        moves += sums / np.maximum(len(sample) - sizes, 1) / len(values)
        shares += sizes / len(sample) / len(values)
    # Unequal groups are worth fewer equal ones.
    return float(moves @ moves) * (1 - 1 / len(names)), max(1 / float(shares @ shares) - 1, 1)


def share_interval(right: np.ndarray, groups: Rows, *, exact: bool = False) -> list[float]:
    """Wilson's, for as many independent images as would vary this much. `right` is in 0..1.

    An audit has a few dozen images and fewer errors, where that is too narrow. `exact` takes
    Clopper and Pearson's for that many images, as Korn and Graubard (1998) do. It also allows for
    errors that gather in a few large groups, which such a sample has often missed.
    """
    count = len(np.unique(groups))
    if count < 2:
        return [0.0, 1.0]
    share = float(right.mean())
    variance, freedom = _variance([right.astype(float)], [groups])
    worth = np.clip(share * (1 - share) / variance, 1, len(right)) if variance > 1e-12 else count
    if exact:
        if count < len(right):
            worth = min(worth, _most_worth(groups))
            worth *= (ndtri(0.975) / stdtrit(freedom, 0.975)) ** 2
        else:
            worth = count
        hits, misses = worth * share, worth * (1 - share)
        low = betaincinv(hits, misses + 1, 0.025) if hits else 0.0
        high = betaincinv(hits + 1, misses, 0.975) if misses else 1.0
        return [float(low), float(high)]
    return _wilson(share, worth, freedom)


def score_interval(contributions: np.ndarray, groups: Rows, hidden_variance: float) -> list[float]:
    """Of a task's criterion, from its `contributions` and its `hidden_variance`.

    Without any such variance the criterion is a share of the images. A mean over several labels
    can be as sure as a share of many more.
    """
    if not hidden_variance or len(np.unique(groups)) < 2:
        return share_interval(contributions, groups)
    score = float(contributions.mean().clip(0, 1))
    variance, freedom = _variance([contributions], [groups])
    variance += hidden_variance
    least = min(np.sqrt(variance), 0.5)  # A score of 1 would otherwise be worth no image.
    inside = np.clip(score, least, 1 - least)
    return _wilson(score, inside * (1 - inside) / variance, freedom)


def _wilson(share: float, worth: float, freedom: float) -> list[float]:
    pull = stdtrit(freedom, 0.975) ** 2 / worth
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return np.clip((share + pull / 2 + np.array([-reach, reach])) / (1 + pull), 0, 1).tolist()


def _most_worth(groups: Rows) -> float:
    """How many independent images these are at most. Unequal sizes count against them in full."""
    sizes = np.unique(groups, return_counts=True)[1]
    if_equal = 1 + _LEAST_ALIKE * (sizes.mean() - 1)
    if_copies = sizes @ sizes / len(groups)
    return float(len(groups) / min(if_equal * (if_copies / sizes.mean()) ** 2, if_copies))


def paired_gain(
    differences: Sequence[Floats], groups: Sequence[Rows]
) -> tuple[float, float, float]:
    """The mean over samples of two methods' per-image differences, and its interval."""
    gain = float(np.mean([sample.mean() for sample in differences]))
    if min(len(np.unique(own)) for own in groups) < 2:
        return gain, -1.0, 1.0
    variance, freedom = _variance(differences, groups)
    reach = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    return gain, max(gain - reach, -1), min(gain + reach, 1)
