"""Which images of a site to ask a person about: those that teach most, and an audit sample."""

import warnings
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.positive import Positive
from tailmean._task.table import task_for

_DIRECTIONS = 64
"""Distances are measured in so many principal directions of the features."""
_DOUBT = 0.5
"""An image's weight falls by e where its answer is firmer by this much."""
_MOST_DOUBTFUL = 1000
"""A round is chosen among so many images, since it compares every pair of them."""
_NEAREST_TO_A_CLASS = 5
_LIKELY = 3
"""Each image that looks for a class stands for so many of the likeliest, which are often alike."""


def draw_audit(groups: Rows, free: NDArray[np.bool_], count: int, seed: int) -> Rows:
    """At most `count` of the `free` rows, in random order. Every row has about the same chance.

    The rows are drawn from a random half of the groups, so that the others are left to teach.
    Each of those gives its share of the rows, rounded up or down, since a second image of one
    patient says less than a first of another.
    """
    rng = np.random.default_rng(seed)
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    turn_of_group = rng.random(len(groups))[firsts]
    group_order = np.argsort(rng.random(len(groups))[firsts])
    sizes = np.bincount(places[free], minlength=len(firsts))[group_order]
    enough = int(np.searchsorted(np.cumsum(sizes), count)) + 1
    drawn = group_order[: max(enough, len(firsts) // 2)]
    rows = np.flatnonzero(free & np.isin(places, drawn))
    rows = rows[np.lexsort((rng.random(len(rows)), places[rows]))]
    own = places[rows]
    place_in_group = np.arange(len(rows)) - np.searchsorted(own, own)
    # Each turn is uniform between 0 and 1, and those of one group are evenly spaced.
    turns = (place_in_group + turn_of_group[own]) / np.bincount(own)[own]
    return rows[np.argsort(turns)][:count]


def draw_groups(groups: Rows, free: NDArray[np.bool_], count: int, seed: int) -> Rows:
    """The `free` rows of at most `count` groups. Large and small have the same chance."""
    drawn = np.random.default_rng(seed).permutation(np.unique(groups[free]))[:count]
    return np.flatnonzero(free & np.isin(groups, drawn))


def representatives(features: Floats, count: int) -> Rows:
    """`count` rows that stand for all: of each of as many clusters, the one nearest its centre."""
    if count >= len(features):
        return np.arange(len(features))
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # Copies leave fewer distinct points.
        clustering = KMeans(count, n_init=1 + 200 // count, random_state=0)
        distances = clustering.fit_transform(_points(features))
    chosen: list[int] = []
    for column in distances.T:
        column[chosen] = np.inf
        chosen.append(int(column.argmin()))
    return np.array(chosen)


def round_for(
    positives: Sequence[Positive],
    logits: Floats,
    features: Floats,
    taught: Floats,
    labels: Rows,
    count: int,
) -> Rows:
    """As `next_round`, but half of it looks for the `positives`, each until most labels have it."""
    found = {each: int(each.holds_for(labels).sum()) for each in positives}
    scarce = sorted((p for p in positives if 2 * found[p] <= len(labels)), key=found.__getitem__)
    rest, sought = np.arange(len(features)), []
    for turn, positive in enumerate(scarce[: count // 2]):
        size = len(range(turn, count // 2, len(scarce)))
        likely = rest[np.argsort(-positive.lead(logits[rest]), kind="stable")[: _LIKELY * size]]
        sought.append(likely[representatives(features[likely], size)])
        rest = np.setdiff1d(rest, sought[-1])
    left = count - sum(map(len, sought))
    others = next_round(logits[rest], features[rest], taught, labels, left)
    return np.concatenate([*sought, rest[others]])


def next_round(
    logits: Floats, features: Floats, taught: Floats, taught_labels: Rows, count: int
) -> Rows:
    """`count` rows to label after the images whose features are `taught`, which `logits` know of.

    Up to half look for the classes that have no label yet. The others are, one by one, the image
    that brings the doubtful ones nearest to a labelled one. Several labels' logits are margins.
    """
    if not len(taught) or count >= len(features):
        return representatives(features, count)
    from sklearn.metrics import euclidean_distances

    points, labelled = np.split(_points(np.r_[features, taught]), [len(features)])
    chosen: list[int] = []
    task = task_for(taught_labels)
    missing = sorted(set(range(logits.shape[1])) - set(chain(*task.classes_of(taught_labels))))
    # The likeliest first, so that a class which the site lacks does not hide the others.
    missing.sort(key=lambda label: -task.lead(logits, label).max())
    for label in missing[: count // 2]:
        chosen.append(_typical_of(task.lead(logits, label), points, chosen))

    margins = task.firmness(logits)
    margins[chosen] = np.inf
    size = min(max(_MOST_DOUBTFUL, count), len(points) - len(chosen))
    doubtful = np.argsort(margins, kind="stable")[:size]
    weights = np.exp(-margins[doubtful] / _DOUBT).astype(np.float32)
    between = euclidean_distances(points[doubtful], squared=True)
    known = np.r_[labelled, points[chosen]]
    away = euclidean_distances(points[doubtful], known, squared=True).min(1)
    taken: list[int] = []
    for _ in range(count - len(chosen)):
        gains = np.maximum(away - between, 0) @ weights
        gains[taken] = -1
        taken.append(int(gains.argmax()))
        away = np.minimum(away, between[taken[-1]])
    return np.array([*chosen, *doubtful[taken]], dtype=np.int64)


def _typical_of(leads: Floats, points: Floats, chosen: list[int]) -> int:
    """The middle one of the images that are taken for a class, or else of those nearest to it."""
    order = np.argsort(-leads, kind="stable")
    order = order[~np.isin(order, chosen)]
    rows = order[: max(_NEAREST_TO_A_CLASS, int((leads > 0).sum()))]
    return int(rows[np.square(points[rows] - points[rows].mean(0)).sum(1).argmin()])


def _points(features: Floats) -> Floats:
    from sklearn.decomposition import PCA

    with warnings.catch_warnings(action="ignore"):  # Equal features have no variance to explain.
        directions = PCA(min(_DIRECTIONS, *features.shape), random_state=0)
        return directions.fit_transform(features.astype(np.float32))
