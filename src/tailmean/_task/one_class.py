"""The task in which each image has one class. Labels and answers are [row] class indices."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import scipy  # Its parts load on first use, which keeps predict quick to start.

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.task import Calibration, ClassScore, Marks, Metric, Task, review_threshold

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

    def rivals(self, classes: int) -> int:
        return classes

    def known(self, labels: Rows) -> Marks:
        return labels >= 0

    def can_score(self, labels: Rows) -> bool:
        return bool(self.known(labels).any())

    def classes_of(self, labels: Rows) -> list[list[int]]:
        return [[label] if label >= 0 else [] for label in labels.tolist()]

    def as_answer(self, names: Sequence[str]) -> str:
        (name,) = names
        return name

    def as_column(self, labels: Rows, classes: Sequence[str], kept: Sequence[str]) -> np.ndarray:
        return np.array(classes)[labels]

    def relabelled(self, labels: Rows, columns: Rows, classes: int) -> Rows:
        return columns[labels]

    def strata(self, labels: Rows) -> Rows:
        return labels

    def balance(self, labels: Rows) -> Floats:
        return 1 / np.bincount(labels)[labels]

    def probabilities(self, logits: Floats) -> Floats:
        return scipy.special.softmax(logits, axis=-1)

    def log_probabilities(self, logits: Floats) -> Floats:
        return scipy.special.log_softmax(logits, axis=-1)

    def log_odds(self, logits: Floats, index: int) -> Floats:
        logits = logits.astype(np.float64)
        return logits[:, index] - scipy.special.logsumexp(np.delete(logits, index, 1), 1)

    def lead(self, logits: Floats, index: int) -> Floats:
        return logits[:, index] - np.delete(logits, index, axis=1).max(1)

    def firmness(self, logits: Floats) -> Floats:
        best_two = np.sort(logits, axis=1)[:, -2:]
        return (best_two[:, 1] - best_two[:, 0]) / max(float(logits.std(1).mean()), 1e-6)

    def answers(self, logits: Floats) -> Rows:
        return logits.argmax(-1)

    def main_answers(self, logits: Floats) -> Rows:
        return self.answers(logits)

    def confidence(self, logits: Floats) -> Floats:
        return self.probabilities(logits).max(-1)

    def right(self, logits: Floats, labels: Rows) -> np.ndarray:
        return self.answers(logits) == labels

    def by_class(self, logits: Floats, labels: Rows) -> dict[int, ClassScore]:
        counts, hits = np.bincount(labels), np.bincount(labels, self.right(logits, labels))
        present = np.flatnonzero(counts).tolist()
        return {i: ClassScore(float(hits[i] / counts[i]), int(counts[i])) for i in present}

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
        confidence = self.confidence(wide / temperature)
        errors = int((~self.right(logits, labels)).sum())
        return Calibration(self, temperature, review_threshold(confidence, errors))

    def _temperature(self, logits: Floats, labels: Rows) -> float:
        # Platt's correction: without it, validation without errors would drive it to 0.
        doubt = 1 / (len(labels) + 2)

        def loss(log_temperature: float) -> float:
            logs = self.log_probabilities(logits / math.exp(log_temperature))
            right = logs[np.arange(len(labels)), labels].mean()
            return -(1 - doubt) * right - doubt * logs.clip(min=-50).mean()

        return math.exp(scipy.optimize.minimize_scalar(loss, bounds=(-3, 3), method="bounded").x)


ONE_CLASS = OneClass()
