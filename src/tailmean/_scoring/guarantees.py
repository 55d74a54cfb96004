"""Thresholds for review whose promise holds at the size of the sample that chose them.

Both assume that the sample's groups and later ones are drawn alike. A promise is about the rows:
a large group counts for as many as it has, and one later group may go wrong as a whole. For a
promise about groups, give one row for each.

The proofs need a bound on a group's size, and thresholds to test that are fixed beforehand.
`large_group` stands in for the one, and the sample's quantiles for the others.
`benchmarks/promises_kept.py` tests that.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

Mask = NDArray[np.bool_]

CONFIDENCE = 0.9
"""The share of samples after which a rule for accuracy keeps its promise, however often a sample
is enlarged and tried again."""
ABOVE_ALL = 2.0
"""A threshold that no probability reaches."""
_ROUNDING = 1e-4
"""Another device's float32 moves a probability by less than this share of it."""
_EXACT = 1e-9
_CANDIDATES = 20
"""The thresholds for accuracy keep the surest 5%, 10% and so on."""
_STARTS = np.full(_CANDIDATES, 0.1 / _CANDIDATES)
_STARTS[[4, 9, 14]] += 0.15, 0.6, 0.15
"""The share of the money that starts at each candidate. Most starts at the surest half, so that
an audit of 60 can show 90%. The rest is for weak models, and for errors among the surest."""
_STAKES = np.array([0.1, 0.25, 0.5, 0.75, 1])
_BACKING = np.array([0.02, 0.03, 0.1, 0.35, 0.5])
"""Each bettor's share of its wealth that a wrong group would lose, and its share at the start."""


def large_group(sizes: Floats | Rows) -> float:
    """The size of the groups that make a share of the rows vary: a mean weighted by squares.

    It is near the largest size where large groups matter. One pair among many single images
    hardly moves it, and would double the largest.
    """
    squares = np.square(sizes, dtype=float)
    return float(squares @ sizes / squares.sum()) if squares.any() else 1.0


def worth(groups: Rows) -> float:
    """How many independent rows these count as."""
    return len(groups) / large_group(np.unique(groups, return_counts=True)[1])


def needed_for_sensitivity(sensitivity: float) -> int:
    """The fewest independent positives that can promise it."""
    return math.ceil(sensitivity / (1 - sensitivity) - _EXACT)


def is_enough_for(sensitivity: float, positives: float) -> bool:
    """Whether so many independent positives can promise it."""
    return positives >= sensitivity / (1 - sensitivity) - _EXACT


def worth_of_positives(groups: Rows, positive: Mask) -> float:
    """How many independent positives these count as. A later one may be in a group of any size."""
    if not positive.any():
        return 0.0
    places = np.unique(groups, return_inverse=True)[1]
    sizes, positives = np.bincount(places), np.bincount(places, positive)
    share = positives.sum() / sizes[positives > 0].sum()
    return float(positives.sum() / max(large_group(positives), share * large_group(sizes)))


def sensitivity_threshold(
    scores: Floats, groups: Rows, positive: Mask, unsure: Mask, sensitivity: float
) -> float | None:
    """The highest under which, on average, at most 1 - `sensitivity` of new positives fall.

    None if there are too few positives. `scores` are the rows' probabilities of that class, and
    infinite for those that no threshold would miss. An `unsure` row is taken for a positive
    wherever it would be missed. It is conformal risk control (Angelopoulos et al. 2022), whose
    loss is a group's missed rows less those that it may miss.
    """
    have = worth_of_positives(groups, positive)
    if not is_enough_for(sensitivity, have):
        return None
    allowed = positive.sum() * (1 - sensitivity - sensitivity / have)
    rows = np.flatnonzero(positive | unsure)
    rows = rows[np.argsort(scores[rows], kind="stable")]
    missed = np.cumsum(np.where(positive[rows], 1, sensitivity))
    first_to_catch = rows[np.searchsorted(missed, allowed + _EXACT, side="right")]
    return min(float(scores[first_to_catch]) * (1 - _ROUNDING), ABOVE_ALL)


def accuracy_threshold(
    confidence: Floats, right: Mask, groups: Rows, accuracy: float
) -> float | None:
    """The lowest confidence from which answers are that often right, with `CONFIDENCE`.

    None if the sample cannot show any. Each candidate is tested by betting against its errors,
    group by group (Waudby-Smith and Ramdas 2024). A fair bet is unlikely ever to multiply its
    money tenfold, so the test may be repeated as labels come.
    """
    if not len(right):
        return None
    thresholds, answers, errors = _candidates(confidence, right, groups)
    shown = _shown(_log_wealth(answers, errors, accuracy))
    return float(thresholds[shown].min()) if shown.any() else None


def growth_for_accuracy(
    confidence: Floats, right: Mask, groups: Rows, accuracy: float
) -> float | None:
    """How many times as many such groups would show it. None if a hundred times would not."""
    if not len(right):
        return None
    log_wealth = _log_wealth(*_candidates(confidence, right, groups)[1:], accuracy)
    for times in np.geomspace(1.05, 100, 100):
        if _shown(times * log_wealth).any():
            return float(times)
    return None


def needed_for_accuracy(accuracy: float) -> int:
    """The fewest independent answers that can promise it, if all are right."""
    of_one = np.log1p(_STAKES * (1 - accuracy) / accuracy)
    answers = math.ceil(math.log(1 - CONFIDENCE) / math.log(accuracy))
    while not _shown(_kept(answers)[:, None] * of_one).any():
        answers += 1 + answers // 1000
    return answers


def _kept(answers: int) -> Rows:
    """[candidate] how many of the surest answers it keeps."""
    return -(-answers * np.arange(1, _CANDIDATES + 1) // _CANDIDATES)


def _candidates(confidence: Floats, right: Mask, groups: Rows) -> tuple[Floats, Floats, Floats]:
    """The thresholds, falling to 0, and [candidate, group] the answers and errors that are kept."""
    surest = np.r_[np.sort(confidence.astype(np.float64))[::-1], -np.inf]
    last = surest[_kept(len(right)) - 1]
    # Half-way to the next lower answer. Answers that tie stand or fall together.
    left_out = surest[np.searchsorted(-surest, -last + 1e-6, side="right")]
    thresholds = np.maximum((last + left_out) / 2, 0)
    names, places = np.unique(groups, return_inverse=True)
    first_kept = np.searchsorted(-thresholds, -confidence)
    answers, errors = np.zeros((2, _CANDIDATES + 1, len(names)))
    np.add.at(answers, (first_kept, places), 1.0)
    np.add.at(errors, (first_kept[~right], places[~right]), 1.0)
    return thresholds, answers.cumsum(0)[:-1], errors.cumsum(0)[:-1]


def _log_wealth(answers: Floats, errors: Floats, accuracy: float) -> Floats:
    """[candidate, stake] after a bet on each group. Their order does not matter."""
    most_lost = accuracy * np.array([large_group(sizes) for sizes in answers])
    gains = ((1 - accuracy) * answers - errors) / most_lost[:, None]
    return np.log(np.maximum(1 + gains[..., None] * _STAKES, 1e-300)).sum(1)


def _shown(log_wealth: Floats) -> Mask:
    """[candidate] closed testing along their sequence.

    The money that starts at a candidate also backs any later one, at the least wealth on the way
    there. So one early error does not end the search, and what backs a false candidate is at most
    one fair bet.
    """
    wealth = np.exp(np.minimum(log_wealth, 100)) @ _BACKING
    is_later = np.tri(_CANDIDATES, dtype=bool).T  # [start, candidate]
    least = np.minimum.accumulate(np.where(is_later, wealth, np.inf), axis=1)
    return _STARTS @ np.where(is_later, least, 0) >= 1 / (1 - CONFIDENCE)
