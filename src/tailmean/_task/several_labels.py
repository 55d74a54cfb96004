"""The task in which an image has any number of labels, each of which is a question of its own.

Labels and answers are [row, label]: 1 for yes, 0 for no, and -1 where that is unknown.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import scipy  # Its parts load on first use, which keeps predict quick to start.

from tailmean._core.arrays import Array
from tailmean._core.logits import Floats
from tailmean._core.manifest import UNKNOWN, Rows
from tailmean._task import ranking
from tailmean._task.per_label import called, fit_per_label
from tailmean._task.positive import Positive
from tailmean._task.task import (
    Calibration,
    ClassScore,
    Marks,
    Metric,
    Scored,
    Task,
    review_threshold,
)

if TYPE_CHECKING:
    from tailmean._task.on_tensors import OnTensors

OfOneLabel = Callable[[Floats, Marks], float]
_OF_A_RANDOM_PLACE = 1 / 12
"""The variance of a number that is drawn evenly from 0 to 1."""


def scorable(labels: Rows) -> Marks:
    """[label] whether some image is known to have it, and some image is known not to."""
    return (labels == 1).any(0) & (labels == 0).any(0)


def scored_columns(logits: Floats, labels: Rows) -> Iterator[tuple[int, Floats, Marks]]:
    """Each label that can be scored, with its known rows' logits and whether they have it."""
    for label in np.flatnonzero(scorable(labels)).tolist():
        known = labels[:, label] >= 0
        yield label, logits[known, label], labels[known, label] == 1


def _mean_over_labels(score: OfOneLabel, logits: Floats, labels: Rows) -> float | None:
    each = [score(scores, has) for _, scores, has in scored_columns(logits, labels)]
    return fmean(each) if each else None


def auroc(logits: Floats, labels: Rows) -> float | None:
    return _mean_over_labels(ranking.auroc, logits, labels)


def average_precision(logits: Floats, labels: Rows) -> float | None:
    return _mean_over_labels(ranking.average_precision, logits, labels)


METRICS = {
    "auroc": Metric("Mean AUROC", auroc),
    "average_precision": Metric("Mean average precision", average_precision),
}


class PositiveLabel(Positive):
    """One of several labels, whatever the others are."""

    def holds_for(self, labels: Array) -> Array:
        return labels[:, self.index] == 1

    def is_unknown(self, labels: Rows) -> Marks:
        return labels[:, self.index] == UNKNOWN

    def lead(self, logits: Floats) -> Floats:
        return logits[:, self.index]


class SeveralLabels(Task):
    name = "labels"
    metrics: ClassVar[Mapping[str, Metric]] = METRICS
    several = True
    refused: ClassVar[Mapping[str, str]] = {
        "--unlabelled": "without labels, a site where one is common looks like a leaning to it",
        "ent": "its forest and its SVM choose one class for each image",
        "--shots": "it counts the labels of each class, and here one image may have them all",
    }

    @cached_property
    def on_tensors(self) -> "OnTensors":
        from tailmean._task.several_labels_on_tensors import SeveralLabelsOnTensors

        return SeveralLabelsOnTensors(self)

    def positive(self, classes: Sequence[str], name: str) -> Positive:
        return PositiveLabel(classes.index(name), (name,))

    def rivals(self, classes: int) -> int:
        return 2

    def known(self, labels: Rows) -> Marks:
        return np.asarray((labels >= 0).any(-1))

    def can_score(self, labels: Rows) -> bool:
        return bool(scorable(labels).any())

    def classes_of(self, labels: Rows) -> list[list[int]]:
        return [np.flatnonzero(row == 1).tolist() for row in labels]

    def as_answer(self, names: Sequence[str]) -> list[str]:
        return list(names)

    def as_column(self, labels: Rows, classes: Sequence[str], kept: Sequence[str]) -> np.ndarray:
        return labels[:, [classes.index(name) for name in kept]]

    def relabelled(self, labels: Rows, columns: Rows, classes: int) -> Rows:
        found = np.full((len(labels), classes), UNKNOWN)
        found[:, columns[columns >= 0]] = labels[:, columns >= 0]
        return found

    def strata(self, labels: Rows) -> Rows:
        """Its rarest label. Rows without any come after all labels."""
        has = labels == 1
        rarest = np.where(has, has.sum(0), len(labels) + 1).argmin(1)
        return np.select([has.any(1), self.known(labels)], [rarest, labels.shape[1]], -1)

    def balance(self, labels: Rows) -> Floats:
        has, lacks = labels == 1, labels == 0
        return has / has.sum(0).clip(min=1) + lacks / lacks.sum(0).clip(min=1)

    def probabilities(self, logits: Floats) -> Floats:
        return scipy.special.expit(logits)

    def log_probabilities(self, logits: Floats) -> Floats:
        return scipy.special.log_expit(logits)

    def log_odds(self, logits: Floats, index: int) -> Floats:
        return logits[:, index].astype(np.float64)

    def lead(self, logits: Floats, index: int) -> Floats:
        return logits[:, index]

    def firmness(self, logits: Floats) -> Floats:
        return np.abs(logits).min(1) / self.spread(logits)

    def answers(self, logits: Floats) -> Rows:
        """The labels that are more probable than not. A model has thresholds of its own."""
        return (logits > 0).astype(np.int64)

    def main_answers(self, logits: Floats) -> Rows:
        return logits.argmax(-1)

    def confidence(self, logits: Floats) -> Floats:
        return self.probabilities(np.abs(logits)).mean(-1)

    def right(self, logits: Floats, labels: Rows) -> np.ndarray:
        return (self.answers(logits) == labels).sum(-1) / (labels >= 0).sum(-1).clip(min=1)

    def criterion(self, logits: Floats, labels: Rows) -> float:
        score = auroc(logits, labels)
        return math.nan if score is None else score

    def contributions(self, logits: Floats, labels: Rows) -> np.ndarray:
        """The jackknife's pseudo-values."""
        moves = np.zeros(len(labels))
        for label, scores, has in scored_columns(logits, labels):
            moves[labels[:, label] >= 0] += ranking.auroc_moves(scores, has)
        moves /= max(scorable(labels).sum(), 1)
        return self.criterion(logits, labels) + (len(labels) - 1) * moves

    def hidden_variance(self, labels: Rows) -> float:
        """As if each label had one more image of its rarer kind, with a random score."""
        fewer = np.minimum((labels == 1).sum(0), (labels == 0).sum(0))[scorable(labels)]
        return float((_OF_A_RANDOM_PLACE / fewer**2).sum() / max(len(fewer), 1) ** 2)

    def by_class(self, logits: Floats, labels: Rows) -> dict[int, ClassScore]:
        return {
            label: ClassScore(ranking.auroc(scores, has), int(has.sum()))
            for label, scores, has in scored_columns(logits, labels)
        }

    def details(self, scored: Sequence[Scored], classes: Sequence[str]) -> dict[str, Any]:
        found = defaultdict(list)
        for logits, labels in scored:
            for label, scores, has in scored_columns(logits, labels):
                both = ranking.auroc(scores, has), ranking.average_precision(scores, has)
                found[classes[label]].append(both)
        means = {name: np.mean(found[name], axis=0).tolist() for name in classes if name in found}
        return {
            "per_label": {name: dict(zip(METRICS, m, strict=True)) for name, m in means.items()},
            "unscored": [name for name in classes if name not in found],
        }

    def skill(self, logits: Floats, labels: Rows) -> float:
        return 2 * self.criterion(logits, labels) - 1 if self.can_score(labels) else 0.0

    def losses(self, logits: Floats, labels: Rows, doubt: float = 0.0) -> Floats:
        wanted = (1 - doubt) * labels + doubt / 2
        return (np.logaddexp(0, logits) - wanted * logits) * (labels >= 0)

    def levelled(self, logits: Floats, labels: Rows) -> Floats:
        middles = (self.balance(labels) * logits).sum(0) / 2
        return (logits - middles) * scorable(labels)

    def spread(self, logits: Floats) -> float:
        return max(float(logits.astype(np.float64).std(0).mean()), 1e-6)

    def calibrate(self, logits: Floats, labels: Rows) -> Calibration:
        known = self.known(labels)
        logits, labels = logits[known].astype(np.float64), labels[known]
        # With one image, or equal ones, the offsets are all that is loud.
        scale = max(self.spread(logits), float(np.abs(logits).mean()) / 10)
        slope, own = fit_per_label(logits / scale, labels)
        calibrated = own.applied(logits * slope / scale)
        _, confidence = called(self.probabilities(calibrated), own.thresholds)
        errors = round(float((1 - self.right(own.margins(calibrated), labels)).sum()))
        return Calibration(self, scale / slope, review_threshold(confidence, errors), own)


SEVERAL_LABELS = SeveralLabels()
