"""Which of a domain's images are used, where `source_images` allows only so many."""

from collections.abc import Sequence

import numpy as np

from tailmean._core.manifest import VALIDATION, Manifest, Rows
from tailmean._core.recipe import Splitting
from tailmean._task.table import task_of

FEWEST_OF_A_CLASS = 5
"""In each source, so that one of them validates."""


def within_limit(manifest: Manifest, rows: Rows, splitting: Splitting) -> Rows:
    """Of one domain's `rows`: a few of each class, and then all classes in their own proportions,
    which calibration and the baseline for drift take for the site's.

    A higher limit keeps all that a lower one does, and so finds them in the cache.
    """
    if not 0 < splitting.source_images < len(rows):
        return rows
    shuffled = np.random.default_rng(0).permutation(rows)
    strata = task_of(manifest).strata(manifest.labels[shuffled])
    cells = 2 * strata + manifest.declared(shuffled, VALIDATION)
    _, kinds, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    places = _places(kinds)
    is_first = (places < FEWEST_OF_A_CLASS) & (strata >= 0)
    turns = np.where(is_first, places - FEWEST_OF_A_CLASS, (places + 0.5) / sizes[kinds])
    return np.sort(shuffled[np.argsort(turns, kind="stable")[: splitting.source_images]])


def _places(kinds: Rows) -> Rows:
    """[row] how many rows of its kind come before it."""
    order = np.argsort(kinds, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order])
    return places


def limit_for(sizes: Sequence[int], total: int) -> int:
    """The highest `source_images` at which domains of these sizes give at most `total` images, but
    at least 1. It is 0 if they have no more."""
    for done, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - done) > total:
            return max(1, total // (len(sizes) - done))
        total -= size
    return 0
