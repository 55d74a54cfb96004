"""Corrections of a model's logits for a new site, from a few labels or from none."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

_PARTS = 20
_PENALTY, _GAIN, _BIAS = 0.05, 1.0, 1.0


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
    for out in (parts == part for part in np.unique(parts)):
        correction = from_labels(logits[~out], features[~out], labels[~out])
        result[out] = correction.applied(logits[out], features[out])
    return result


def from_labels(logits: Floats, features: Floats, labels: Rows) -> Correction:
    """Penalised logistic regression that starts from the model's own answers.

    Every labelled class counts equally. A class without a label keeps its logit.
    """
    known, places = np.unique(labels, return_inverse=True)
    targets = np.eye(len(known))[places]
    return _fit(logits, features, known, targets, 1 / np.bincount(places)[places], _PENALTY)


def _fit(
    logits: Floats, features: Floats, known: Rows, targets: Floats, counts: Floats, penalty: float
) -> Correction:
    mean = features.mean(0)
    x = (features - mean).astype(np.float64)
    scale = max(float(np.sqrt((x**2).sum(1).mean())), 1e-6)
    # In the span of the images, which for a few of them is far smaller than the features.
    left, lengths, basis = np.linalg.svd(x / scale, full_matrices=False)
    x = np.c_[left * lengths, np.full(len(x), _BIAS)]
    own, counts = logits[:, known].astype(np.float64), counts * len(x) / counts.sum()

    def loss(parameters: Floats) -> tuple[float, Floats]:
        gain, weight = np.exp(parameters[0]), parameters[1:].reshape(len(known), -1)
        logs = log_softmax(gain * own + x @ weight.T, axis=1)
        slope = (np.exp(logs) - targets) * counts[:, None]
        value = -(logs * targets).sum(1) @ counts
        value += (penalty * (weight**2).sum() + _GAIN * parameters[0] ** 2) / 2
        of_gain = gain * (slope * own).sum() + _GAIN * parameters[0]
        return value, np.r_[of_gain, (slope.T @ x + penalty * weight).ravel()]

    start = np.zeros(1 + len(known) * x.shape[1])
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
    solved = found[1:].reshape(len(known), -1)
    weight, bias = np.zeros((logits.shape[1], features.shape[1])), np.zeros(logits.shape[1])
    weight[known] = solved[:, :-1] @ basis / scale
    bias[known] = _BIAS * solved[:, -1] - weight[known] @ mean
    return Correction(np.exp(found[0]), weight, bias)


def without_labels(logits: Floats, features: Floats) -> Correction:
    known = np.arange(logits.shape[1])
    return _fit(logits, features, known, softmax(logits, axis=1), np.ones(len(logits)), 1.0)
