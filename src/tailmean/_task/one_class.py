"""The task in which each image has one class. Labels and answers are [row] class indices."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import scipy  # Its parts load on first use, which keeps predict quick to start.

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.task import Calibration, Marks, Metric, Task

if TYPE_CHECKING:
    from tailmean._task.on_tensors import OnTensors


def accuracy(logits: Floats, labels: Rows) -> float:
    return ONE_CLASS.accuracy(logits, labels)


def balanced_accuracy(logits: Floats, labels: Rows) -> float:
    """The mean recall of the classes that have images."""
    return ONE_CLASS.selection_score(logits, labels, labels)


METRICS = {
    "accuracy": Metric("Accuracy", accuracy),
    "balanced_accuracy": Metric("Balanced accuracy", balanced_accuracy),
}


class OneClass(Task):
    name = "class"
    metrics: ClassVar[Mapping[str, Metric]] = METRICS

    @cached_property
    def on_tensors(self) -> "OnTensors":
        from tailmean._task.one_class_on_tensors import OneClassOnTensors

        return OneClassOnTensors()

    def known(self, labels: Rows) -> Marks:
        return labels >= 0

    def strata(self, labels: Rows) -> Rows:
        return labels

    def probabilities(self, logits: Floats) -> Floats:
        return scipy.special.softmax(logits, axis=-1)

    def log_probabilities(self, logits: Floats) -> Floats:
        return scipy.special.log_softmax(logits, axis=-1)

    def answers(self, logits: Floats) -> Rows:
        return logits.argmax(-1)

    def confidence(self, logits: Floats) -> Floats:
        return self.probabilities(logits).max(-1)

    def right(self, logits: Floats, labels: Rows) -> np.ndarray:
        return self.answers(logits) == labels

    def skill(self, logits: Floats, labels: Rows) -> float:
        chance = 1 / len(np.unique(labels))
        return (balanced_accuracy(logits, labels) - chance) / max(1 - chance, 1e-6)

    def losses(self, logits: Floats, labels: Rows, doubt: float = 0.0) -> Floats:
        logs = self.log_probabilities(logits)
        given = logs[np.arange(len(labels)), labels]
        return -(1 - doubt) * given - doubt * logs.mean(1) if doubt else -given

    def spread(self, logits: Floats) -> float:
        return max(float(logits.astype(np.float64).std(-1).mean()), 1e-6)

    def calibrate(self, logits: Floats, labels: Rows) -> Calibration:
        wide = logits.astype(np.float64)
        temperature = self._temperature(wide, labels)
        confidence = np.sort(self.confidence(wide / temperature))
        errors = int((~self.right(logits, labels)).sum())
        # The margin keeps a float32 copy of the same confidence on the same side.
        threshold = confidence[errors] - 1e-6 if errors < len(confidence) else 2.0
        return Calibration(self, temperature, float(threshold))

    def _temperature(self, logits: Floats, labels: Rows) -> float:
        # Platt's correction: without it, validation without errors would drive it to 0.
        doubt = 1 / (len(labels) + 2)

        def loss(log_temperature: float) -> float:
            logs = self.log_probabilities(logits / math.exp(log_temperature))
            right = logs[np.arange(len(labels)), labels].mean()
            return -(1 - doubt) * right - doubt * logs.clip(min=-50).mean()

        return math.exp(scipy.optimize.minimize_scalar(loss, bounds=(-3, 3), method="bounded").x)


ONE_CLASS = OneClass()
