"""Thresholds for review whose promise holds at the size of the sample that chose them.

Both assume only that the sample's groups and later ones are drawn alike. Each group counts once.
"""

import math

import numpy as np
import scipy  # Its parts load on first use, which keeps predict quick to start.
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

CONFIDENCE = 0.9
"""The share of samples after which a rule for accuracy keeps its promise."""
ABOVE_ALL = 2.0
"""A threshold that no probability reaches."""
_ROUNDING = 1e-4
"""Another device's float32 moves a probability by less than this share of it."""
_EXACT = 1e-9


def groups_for_sensitivity(sensitivity: float) -> int:
    """The fewest groups with the positive class that can promise it."""
    return math.ceil(sensitivity / (1 - sensitivity) - _EXACT)


def sensitivity_threshold(scores: Floats, groups: Rows, sensitivity: float) -> float:
    """The highest under which, on average, at most 1 - `sensitivity` of new positives fall.

    `scores` are the positive images' probabilities of that class, and infinite for those that no
    threshold would miss. It is conformal risk control (Angelopoulos et al. 2022), with the share
    of a group's images that is missed as the loss. It needs `groups_for_sensitivity` groups.
    """
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    allowed = (1 - sensitivity) * (len(sizes) + 1) - 1  # The next group may be missed whole.
    order = np.argsort(scores, kind="stable")
    missed = np.cumsum(1 / sizes[places[order]])
    first_to_catch = order[np.searchsorted(missed, allowed + _EXACT, side="right")]
    return min(float(scores[first_to_catch]) * (1 - _ROUNDING), ABOVE_ALL)


def groups_for_accuracy(accuracy: float, observed: float = 1.0) -> int:
    """The fewest answers that can promise it, if the `observed` share of them is right.

    That share must be above `accuracy`.
    """
    answers = math.ceil(math.log(1 - CONFIDENCE) / math.log(accuracy) - _EXACT)
    while not _proves(round((1 - observed) * answers), answers, accuracy):
        answers = math.ceil(1.05 * answers)
    return answers


def accuracy_threshold(
    confidence: Floats, right: NDArray[np.bool_], accuracy: float
) -> float | None:
    """The lowest confidence from which answers are that often right, with `CONFIDENCE`.

    None if the sample cannot show any. Its rows must be independent. This is Learn then Test
    (Angelopoulos et al. 2021) in a fixed sequence: ever more of the surest answers face an exact
    binomial test, until one fails. So no test pays for the others.
    """
    order = np.argsort(-confidence, kind="stable")
    surest, errors = confidence[order].astype(np.float64), np.cumsum(~right[order])
    found = None
    for size in _sizes_to_test(len(surest), accuracy):
        threshold = 0.0
        if size < len(surest):
            # Just above the first answer that is left out, and so above all that tie with it.
            threshold = max(surest[size - 1 : size + 1].mean(), surest[size] + 1e-6)
        kept = int((surest >= threshold).sum())
        if not kept:
            continue
        if not _proves(errors[kept - 1], kept, accuracy):
            break
        found = float(threshold)
    return found


def _sizes_to_test(answers: int, accuracy: float) -> list[int]:
    """Each is the smallest that bears one more error. The sizes between could only fail."""
    sizes, errors = [], 0
    for size in range(1, answers + 1):
        if _proves(errors, size, accuracy):
            sizes.append(size)
            errors += 1
    # In a large sample, one wrong label among the very surest is not to end the search.
    return [size for size in sizes if size >= answers / 10] + [answers]


def _proves(errors: int, answers: int, accuracy: float) -> bool:
    return bool(scipy.special.bdtr(errors, answers, 1 - accuracy) <= 1 - CONFIDENCE + _EXACT)
