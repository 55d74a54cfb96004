"""Which of a domain's images are used, where `source_images` allows only so many."""

from collections.abc import Sequence

import numpy as np

from tailmean._core.manifest import VALIDATION, Manifest, Rows
from tailmean._core.recipe import Splitting
from tailmean._task.table import task_of


def within_limit(manifest: Manifest, rows: Rows, splitting: Splitting) -> Rows:
    """Of one domain's `rows`. Its classes take turns, so a rare one loses nothing until the others
    are as few. A higher limit keeps all that a lower one does, and so finds them in the cache."""
    if not 0 < splitting.source_images < len(rows):
        return rows
    shuffled = np.random.default_rng(0).permutation(rows)
    strata = task_of(manifest).strata(manifest.labels[shuffled])
    validates = manifest.declared(shuffled, VALIDATION)
    share = splitting.validation_share
    turns = (_places(2 * strata + validates) + 0.5) / np.where(validates, share, 1 - share)
    turns[strata < 0] = np.inf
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
