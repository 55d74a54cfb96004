"""How far to trust a model's answers, learned from validation logits."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # Its parts load on first use, which keeps predict quick to start.

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows


@dataclass(frozen=True)
class Calibration:
    temperature: float
    """Divides the logits (Guo et al. 2017). It changes no prediction."""
    threshold: float
    """As many validation confidences lie below it as there are validation errors. An image below
    it goes to review, until a site's own rule takes its place."""

    def probabilities(self, logits: Floats) -> Floats:
        return scipy.special.softmax(logits.astype(np.float64) / self.temperature, axis=-1)


def fit_temperature(logits: Floats, labels: Rows) -> float:
    wide = logits.astype(np.float64)
    # Platt's correction: without it, validation without errors would drive the temperature to 0.
    doubt = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        logs = scipy.special.log_softmax(wide / math.exp(log_temperature), axis=1)
        right = logs[np.arange(len(labels)), labels].mean()
        return -(1 - doubt) * right - doubt * logs.clip(min=-50).mean()

    return math.exp(scipy.optimize.minimize_scalar(loss, bounds=(-3, 3), method="bounded").x)


def calibrate(logits: Floats, labels: Rows) -> Calibration:
    temperature = fit_temperature(logits, labels)
    confidence = np.sort(Calibration(temperature, 0).probabilities(logits).max(1))
    errors = int((logits.argmax(1) != labels).sum())
    # The margin keeps a float32 copy of the same confidence on the same side.
    threshold = confidence[errors] - 1e-6 if errors < len(confidence) else 2.0
    return Calibration(temperature, float(threshold))
