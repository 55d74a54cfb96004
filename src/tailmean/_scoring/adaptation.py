"""Corrections of a model's logits for a new site, from a few labels or from none."""

import warnings
from typing import NamedTuple

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

_PARTS = 20
_PENALTY = 0.5
_LEAD = 1.4
"""How far the right class is to lead the other labelled ones, against the logits' own spread."""
_MARGIN = 2.0
"""How far it is to lead a class without a label, in logits."""
_CENTRING = 0.8
"""The most of a site's leaning that is taken out."""
_SMOOTHING = 0.65
"""The share of an image's logits that comes from its `_NEIGHBOURS` nearest images."""
_NEIGHBOURS = 4


class Correction(NamedTuple):
    """New logits are `gain` [] times the old, plus `weight` [class, width] on the features, plus
    `bias` [class]."""

    gain: Floats
    weight: Floats
    bias: Floats

    def applied(self, logits: Floats, features: Floats) -> Floats:
        return self.gain * logits + features @ self.weight.T + self.bias


def representatives(features: Floats, count: int) -> Rows:
    """`count` rows that stand for all: of each of as many clusters, the one nearest its centre."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    if count >= len(features):
        return np.arange(len(features))
    with warnings.catch_warnings(action="ignore"):  # Copies leave fewer distinct points.
        points = PCA(min(64, *features.shape), random_state=0).fit_transform(features.astype("f"))
        distances = KMeans(count, n_init=1 + 200 // count, random_state=0).fit_transform(points)
    chosen: list[int] = []
    for column in distances.T:
        column[chosen] = np.inf
        chosen.append(int(column.argmin()))
    return np.array(chosen)


def cross_validated(logits: Floats, features: Floats, labels: Rows, groups: Rows) -> Floats | None:
    """Each row's logits under a correction that saw no image of its group. None with one group."""
    first = np.unique(groups, return_index=True)[1]
    if len(first) < 2:
        return None
    # Dealt out class by class, so that no part takes all of one.
    ranks = np.argsort(np.argsort(labels[first], kind="stable"))
    parts = ranks[np.unique(groups, return_inverse=True)[1]] % (_PARTS if len(labels) < 500 else 5)
    result = np.zeros(logits.shape)
    for part in np.unique(parts):
        out = parts == part
        correction = from_labels(logits[~out], features[~out], labels[~out])
        result[out] = correction.applied(logits[out], features[out])
    return result


def from_labels(logits: Floats, features: Floats, labels: Rows) -> Correction:
    """A ridge regression of what the logits lack to be right. Labelled classes count equally.

    Among them the corrections sum to zero, so a class without a label keeps its standing. It is
    lowered only where it takes the labelled images.
    """
    known, places = np.unique(labels, return_inverse=True)
    count = len(known)
    rows = np.arange(len(labels))
    lead = _LEAD * logits.std(1).mean() * count / np.sqrt(max(count - 1, 1))
    wanted = logits[:, known].mean(1, keepdims=True) + lead * (np.eye(count)[places] - 1 / count)
    lacking = np.minimum(wanted[rows, places, None] - _MARGIN - logits, 0)
    lacking[:, known] = wanted - logits[:, known]
    shares = len(labels) / count / np.bincount(places)[places]
    return _regressed(features, lacking, _PENALTY, shares)


def without_labels(logits: Floats, features: Floats) -> Correction:
    """Take out the site's leaning towards some classes, and let alike images agree.

    Plain centring assumes that the classes are equally common. Here the centre is the mean over
    predicted classes, each counted once, so a class that is most of the site does not move it.
    """
    from sklearn.neighbors import kneighbors_graph
    from sklearn.preprocessing import normalize

    # The fewer classes are predicted at all, the more of the leaning is what the site really has.
    strength = _CENTRING * (len(np.unique(logits.argmax(1))) - 1) / (logits.shape[1] - 1)
    centred = logits
    for _ in range(3):
        answers = centred.argmax(1)
        shares = 1 / (np.bincount(answers)[answers] + 1)
        centred = logits - strength * np.average(logits, 0, shares)
    near = kneighbors_graph(normalize(features - features.mean(0) / 2), _NEIGHBOURS)
    near = normalize(near + near.T, "l1")
    smooth = centred
    for _ in range(10):
        smooth = (1 - _SMOOTHING) * centred + _SMOOTHING * (near @ smooth)
    return _regressed(features, smooth - logits, _PENALTY / 10)


def _regressed(
    features: Floats, change: Floats, penalty: float, shares: Floats | None = None
) -> Correction:
    from sklearn.linear_model import Ridge

    mean = features.mean(0, dtype=np.float64)
    scale = max(float(np.sqrt(features.var(0).sum())), 1e-3)
    x = np.c_[(features - mean) / scale, np.ones(len(features))]
    solved = Ridge(penalty, fit_intercept=False).fit(x, change, shares).coef_
    weight = solved[:, :-1] / scale
    return Correction(np.ones(()), weight, solved[:, -1] - weight @ mean)
