"""Each of several labels' own calibration and threshold, and how validation images choose them.

A rare label has a handful of validation images, or none. So each value is drawn towards one that
all labels share, and the more so the fewer images speak for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # Its parts load on first use, which keeps predict quick to start.

from tailmean._core.arrays import Array, library_of
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows

_SHARED_DEVIATION, _SLOPE_DEVIATION, _OFFSET_DEVIATION = 2.0, 0.5, 1.5
"""Of Gaussian priors: on what all labels share, and on a label's own log slope and offset."""
_HALF_HEARD_AT = 3
"""A threshold that so many images of the rarer kind speak for lies half-way to the shared one."""
_MARGIN = 1e-3
"""In log odds. Where all images tie, none gets the label."""
_FURTHEST = 8.0
"""In log odds. Beyond it, float32 tells too few probabilities apart."""


@dataclass(frozen=True, kw_only=True)
class PerLabel:
    """Each is [label]. The methods take NumPy's arrays, and the tensors that ONNX traces."""

    slopes: Sequence[float]
    offsets: Sequence[float]
    """A logit's multiple and what is added to it (Platt 1999). They change no label's ranking."""
    thresholds: Sequence[float]
    """An image gets a label from this probability on."""

    def applied(self, logits: Array) -> Array:
        return logits * _like(logits, self.slopes) + _like(logits, self.offsets)

    @property
    def borders(self) -> Floats:
        """The thresholds as logits."""
        return scipy.special.logit(self.thresholds)

    def margins(self, calibrated: Array) -> Array:
        """Logits that are above 0 where the label is given."""
        return calibrated - _like(calibrated, self.borders.tolist())

    def cooled(self, by: float) -> "PerLabel":
        """For a temperature that is so many times as high, with the same answers."""
        offsets = (np.array(self.offsets) - self.borders) / by + self.borders
        return replace(self, offsets=offsets.tolist())


def called(probabilities: Array, thresholds: Sequence[float]) -> tuple[Array, Array]:
    """[..., label] 1 for each label that is given and else 0, and [...] how much of that is
    expected to be right."""
    xp, given = library_of(probabilities), probabilities >= _like(probabilities, thresholds)
    return xp.where(given, 1, 0), xp.where(given, probabilities, 1 - probabilities).mean(-1)


def _like(array: Array, values: Sequence[float]) -> Array:
    return library_of(array).asarray(list(values), dtype=array.dtype, device=array.device)


def fit_per_label(logits: Floats, labels: Rows) -> tuple[float, PerLabel]:
    """The slope that all labels share, and each one's own values after it.

    `logits` [row, label] have a spread of 1.
    """
    shared, slopes, offsets = _platt(logits, labels)
    thresholds = scipy.special.expit(_thresholds(shared * slopes * logits + offsets, labels))
    own = PerLabel(slopes=slopes.tolist(), offsets=offsets.tolist(), thresholds=thresholds.tolist())
    return shared, own


def _platt(logits: Floats, labels: Rows) -> tuple[float, Floats, Floats]:
    """The shared slope, and [label] the slopes after it and the offsets."""
    known, has, lacks = labels >= 0, (labels == 1).sum(0), (labels == 0).sum(0)
    # Platt's correction: without it, a label without errors would get an endless slope.
    wanted = np.where(labels == 1, (has + 1) / (has + 2), 1 / (lacks + 2))
    deviations = np.repeat([[_SLOPE_DEVIATION], [_OFFSET_DEVIATION]], len(has) + 1, axis=1)
    deviations[:, 0] = _SHARED_DEVIATION

    def loss(flat: Floats) -> tuple[float, Floats]:
        """Of [log slope or offset, the shared one and then each label's addition to it]."""
        values = flat.reshape(deviations.shape)
        log_slopes, offsets = values[:, :1] + values[:, 1:]
        scaled = np.exp(log_slopes) * logits
        fitted = scaled + offsets
        total = ((np.logaddexp(0, fitted) - wanted * fitted) * known).sum()
        errors = (scipy.special.expit(fitted) - wanted) * known
        own = np.stack([(errors * scaled).sum(0), errors.sum(0)])
        gradient = np.c_[own.sum(1), own] + values / deviations**2
        return total + np.square(values / deviations).sum() / 2, gradient.ravel()

    start = np.zeros(deviations.size)
    bounds, options = [(-10, 10)] * len(start), {"ftol": 1e-12}
    found = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x
    log_slopes, offsets = found.reshape(deviations.shape)
    return float(np.exp(log_slopes[0])), np.exp(log_slopes[1:]), offsets[0] + offsets[1:]


def _thresholds(logits: Floats, labels: Rows) -> Floats:
    """[label] in log odds, at which as many images get a label as have it.

    At even odds a rare label would never be given. At the best F1, one that the model cannot see
    would be given to every image.
    """
    own, heard = np.zeros((2, labels.shape[1]))
    for label, (scores, values) in enumerate(zip(logits.T, labels.T, strict=True)):
        has, lacks = int((values == 1).sum()), int((values == 0).sum())
        if has and lacks:
            own[label] = np.sort(scores[values >= 0])[lacks - 1 : lacks + 1].mean()
            fewer = min(has, lacks)
            heard[label] = fewer / (fewer + _HALF_HEARD_AT)
    shared = heard @ own / (heard.sum() + 1)  # Even odds count as one more label.
    return (heard * own + (1 - heard) * shared + _MARGIN).clip(-_FURTHEST, _FURTHEST)
