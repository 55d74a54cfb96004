"""How well one label's scores put the images that have it above those that do not.

Each function takes `scores` [row] and `has` [row], in which both truth values occur.
"""

import numpy as np
from numpy.typing import NDArray

from tailmean._core.logits import Floats

Marks = NDArray[np.bool_]


def auroc(scores: Floats, has: Marks) -> float:
    """The chance that an image with the label is above one without it. A tie counts half."""
    return float(_share_below(scores[has], scores[~has]).mean())


def average_precision(scores: Floats, has: Marks) -> float:
    """The mean, over the images with the label, of the precision from that image's score on."""
    own = np.sort(scores[has])
    found = len(own) - np.searchsorted(own, own)
    called = len(scores) - np.searchsorted(np.sort(scores), own)
    return float((found / called).mean())


def auroc_moves(scores: Floats, has: Marks) -> Floats:
    """[row] how far the AUROC falls without that row. They sum to zero.

    Without the only image of its kind nothing is left but chance, and the other rows make up for
    that.
    """
    places = np.empty(len(scores))
    places[has] = _share_below(scores[has], scores[~has])
    places[~has] = 1 - _share_below(scores[~has], scores[has])
    whole = places[has].mean()
    others = np.where(has, has.sum(), (~has).sum()) - 1
    moves = np.where(others > 0, (places - whole) / others.clip(min=1), whole - 0.5)
    return moves - moves.mean()


def _share_below(scores: Floats, rivals: Floats) -> Floats:
    rivals = np.sort(rivals)
    ends = np.searchsorted(rivals, scores, "left") + np.searchsorted(rivals, scores, "right")
    return ends / (2 * len(rivals))
