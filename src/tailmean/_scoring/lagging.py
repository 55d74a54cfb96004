"""Which members are so far behind the others that an ensemble is better without them."""

from collections.abc import Sequence

import numpy as np

_POINTS, _SIGMAS, _FEWEST_IMAGES = 0.1, 3.0, 50


def lagging(accuracies: Sequence[float], images: int) -> list[bool]:
    """Those a tenth below the median on validation, and beyond chance.

    A small lag says nothing: a harder augmentation costs at the source and pays elsewhere.
    """
    scores = np.asarray(accuracies)
    if len(scores) < 3 or images < _FEWEST_IMAGES:
        return [False] * len(scores)
    median = np.median(scores)
    noise = np.sqrt((scores * (1 - scores) + median * (1 - median)) / images)
    return (median - scores > np.maximum(_POINTS, _SIGMAS * noise)).tolist()
