"""Corrections of a model's logits for a new site, from a few labels or from none."""

from dataclasses import dataclass

import numpy as np
import scipy  # Its parts load on first use.
from numpy.typing import NDArray

from tailmean._core.arrays import Array, library_of
from tailmean._core.logits import Floats
from tailmean._core.manifest import UNKNOWN, Rows
from tailmean._task.one_class import ONE_CLASS
from tailmean._task.several_labels import SEVERAL_LABELS, scorable
from tailmean._task.table import task_for

_PARTS = 20
_PENALTY, _PENALTY_OF_LABELS = 0.5, 0.2
_LEAD = 1.4
"""How far the right class is to lead the other labelled ones, against the logits' own spread."""
_HALF_MOVED_AT = 2
"""The border between two classes moves half of the way if the rarer has this many labels."""
_CENTRING = 0.8
"""The most of a site's leaning that is taken out."""
_SMOOTHING = 0.65
"""The share of an image's logits that comes from its `_NEIGHBOURS` nearest images."""
_NEIGHBOURS = 4


@dataclass(frozen=True, kw_only=True)
class Correction:
    """What is added to the logits: `weight` [class, width] on the features, and `bias` [class]."""

    weight: Floats
    bias: Floats
    gain: float = 1.0
    """Multiplies the logits first."""

    def applied(self, logits: Array, features: Array) -> Array:
        xp = library_of(logits)
        return self.gain * logits + features @ xp.asarray(self.weight).T + xp.asarray(self.bias)


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """A correction that only decides among the `classes` [class] that have labels.

    The best of them keeps the logit that the best of them had. So an image that was taken for any
    other class still is, and that class keeps its sensitivity. Several labels do not compete, and
    the correction of those that are not among `classes` is zero.
    """

    weight: Floats
    bias: Floats
    classes: NDArray[np.bool_]
    lift: Floats | None = None
    """[class] is then added, to guard a class."""
    temperature: float = 1.0
    """Divides the logits at the end."""
    borders: Floats | None = None
    """With several labels, [label] the logit from which each is given. The temperature divides the
    distance from it, and so changes no answer."""

    def applied(self, logits: Array, features: Array) -> Array:
        xp = library_of(logits)
        moved = Correction(weight=self.weight, bias=self.bias).applied(logits, features)
        if self.borders is None:
            return self._finished(self._among_classes(logits, moved))
        borders = xp.asarray(self.borders)
        return self._finished(moved - borders) + borders

    def _among_classes(self, logits: Array, moved: Array) -> Array:
        xp = library_of(logits)
        classes = xp.asarray(self.classes)
        was_best, is_best = (
            xp.amax(xp.where(classes, each, -np.inf), axis=1, keepdims=True)
            for each in (logits, moved)
        )
        return xp.where(classes, moved - is_best + was_best, logits)

    def _finished(self, logits: Array) -> Array:
        if self.lift is not None:
            logits = logits + library_of(logits).asarray(self.lift)
        return logits / self.temperature


def parts_of(labels: Rows, groups: Rows, most: int) -> Rows:
    """[row] from 0 up. Whole groups are dealt out class by class, so no part takes all of one."""
    _, first, places = np.unique(groups, return_index=True, return_inverse=True)
    strata = task_for(labels).strata(labels)
    return np.argsort(np.argsort(strata[first], kind="stable"))[places] % most


def cross_validated(logits: Floats, features: Floats, labels: Rows, groups: Rows) -> Floats | None:
    """Each row's logits after a lesson that saw no image of its group. None with one group."""
    parts = parts_of(labels, groups, _PARTS if len(labels) < 500 else 5)
    if not parts.any():
        return None
    result = np.zeros(logits.shape)
    for part in np.unique(parts):
        out = parts == part
        lesson = from_labels(logits[~out], features[~out], labels[~out])
        result[out] = lesson.applied(logits[out], features[out])
    return result


def from_labels(
    logits: Floats, features: Floats, labels: Rows, half_moved_at: float = _HALF_MOVED_AT
) -> Lesson:
    """A ridge regression of what the logits lack to be right. Labelled classes count equally, but
    one with few labels moves little against any other."""
    if task_for(labels).several:
        return _for_each_label(logits, features, labels)
    known, places, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    count = len(known)
    lead = _LEAD * logits.std(1).mean() * count / np.sqrt(max(count - 1, 1))
    wanted = logits[:, known].mean(1, keepdims=True) + lead * (np.eye(count)[places] - 1 / count)
    lacking = np.zeros(logits.shape)
    trust = sizes / (sizes + half_moved_at)
    pairs = np.minimum.outer(trust, trust) / count
    lacking[:, known] = (wanted - logits[:, known]) @ (np.diag(pairs.sum(0)) - pairs)
    shares = len(labels) / count / sizes[places]
    classes = np.isin(np.arange(logits.shape[1]), known)
    correction = _regressed(features, lacking, _PENALTY, shares)
    return Lesson(weight=correction.weight, bias=correction.bias, classes=classes)


def _for_each_label(logits: Floats, features: Floats, labels: Rows) -> Lesson:
    """A logistic regression for each label, on the rows where it is known, from the calibrated
    `logits` on. Least squares would pull a rare label below its threshold in every image."""
    task, taught = SEVERAL_LABELS, scorable(labels)
    labels = np.where(taught, labels, UNKNOWN)
    x, mean, scale = _standardised(features)
    # Along the singular vectors, at these steps, the loss curves alike in every direction.
    left, singular, right = np.linalg.svd(x, full_matrices=False)
    steps = (singular**2 / 8 + _PENALTY_OF_LABELS) ** -0.5
    x, penalties = left * (singular * steps), _PENALTY_OF_LABELS * steps[:, None] ** 2

    def loss(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(len(steps), -1)
        fitted = logits + x @ weights
        errors = (task.probabilities(fitted) - labels) * (labels != UNKNOWN)
        total = task.losses(fitted, labels).sum() + (penalties * weights**2).sum() / 2
        return total, (x.T @ errors + penalties * weights).ravel()

    start = np.zeros(len(steps) * len(taught))
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B").x
    solved = (found.reshape(len(steps), -1).T * steps) @ right
    correction = _on_features(solved, mean, scale)
    borders = np.zeros_like(correction.bias)
    return Lesson(weight=correction.weight, bias=correction.bias, classes=taught, borders=borders)


def without_labels(logits: Floats, features: Floats) -> Correction:
    """Take out the site's leaning towards some classes, and let alike images agree.

    Plain centring assumes that the classes are equally common. Here the centre is the mean over
    predicted classes, each counted once, so a class that is most of the site does not move it.
    """
    from sklearn.neighbors import kneighbors_graph
    from sklearn.preprocessing import normalize

    # The fewer classes are predicted at all, the more of the leaning is what the site really has.
    strength = _CENTRING * (len(np.unique(ONE_CLASS.answers(logits))) - 1) / (logits.shape[1] - 1)
    centred = logits
    for _ in range(3):
        answers = ONE_CLASS.answers(centred)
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

    x, mean, scale = _standardised(features)
    solved = Ridge(penalty, fit_intercept=False).fit(x, change, shares).coef_
    return _on_features(solved, mean, scale)


def _standardised(features: Floats) -> tuple[Floats, Floats, float]:
    """With a column of ones. Also the mean and the scale that were taken out."""
    mean = features.mean(0, dtype=np.float64)
    scale = max(float(np.sqrt(features.var(0).sum())), 1e-3)
    return np.c_[(features - mean) / scale, np.ones(len(features))], mean, scale


def _on_features(solved: Floats, mean: Floats, scale: float) -> Correction:
    """From the weights [class, width + 1] on the standardised ones."""
    weight = solved[:, :-1] / scale
    bias = solved[:, -1] - weight @ mean
    return Correction(weight=weight.astype(np.float32), bias=bias.astype(np.float32))
