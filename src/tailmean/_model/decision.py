"""The one decision about an image: its label, how sure that is, and whether a person should look.

The predictions file, the server, `Model.decide`, `explain` and the ONNX file all take it from here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tailmean._core.arrays import Array, library_of
from tailmean._model.card import Card
from tailmean._model.outputs import Outputs
from tailmean._task.per_label import called
from tailmean._task.positive import Positive
from tailmean._task.table import TASKS
from tailmean._task.task import Task


class CutOff(NamedTuple):
    """A class, and the probability of it from which it is the label."""

    positive: int
    probability: float


class Watch(NamedTuple):
    """What is to be found, and the probability of it from which a person looks."""

    positive: Positive
    probability: float


class Ruling(NamedTuple):
    """What a rule says about N images."""

    probabilities: Array
    """[N, class]"""
    label: Array
    """[N] indices of classes. With several labels [N, label]: 1 for each that is given, else 0."""
    confidence: Array
    """[N] the label's probability. With several, the share of them expected to be right."""
    unfamiliar: Array
    review: Array


@dataclass(frozen=True, kw_only=True)
class Rule:
    """From a model's outputs to its decisions. No image's decision depends on another image."""

    task: Task
    least_confidence: float
    """An image below it goes to review."""
    most_novelty: float
    """An image above it is unfamiliar, and goes to review."""
    cut_off: CutOff | None = None
    """Of two classes, this is the label from that probability on. Without it, the more probable."""
    thresholds: Sequence[float] | None = None
    """With several labels, [label] the probability from which each is given."""
    watched: Sequence[Watch] = ()
    """Each sends to review the images whose label is not that positive."""

    @classmethod
    def of(cls, card: Card) -> Self:
        most_novelty = card.familiar.limit if card.familiar else math.inf
        least_confidence, watched, promise = card.threshold, [], card.promise
        if promise and card.promised:
            least_confidence, watched = 0.0, list(map(Watch, card.promised, promise.thresholds))
        elif promise:
            (least_confidence,) = promise.thresholds
        # Plain floats are compared in the outputs' float32, by NumPy as by ONNX.
        return cls(
            task=TASKS[card.task],
            least_confidence=float(least_confidence),
            most_novelty=float(most_novelty),
            thresholds=card.per_label.thresholds if card.per_label else None,
            watched=watched,
        )

    def giving(self, indices: Sequence[int], probability: float) -> Self:
        """With those labels, or that one of two classes, given from this probability on."""
        if self.thresholds is None:
            (index,) = indices
            return replace(self, cut_off=CutOff(index, probability))
        thresholds = [probability if i in indices else own for i, own in enumerate(self.thresholds)]
        return replace(self, thresholds=thresholds)

    def apply(self, logits: Array, novelty: Array, misfit: Array | None = None) -> Ruling:
        """`misfit` [N] marks the images that are unfamiliar whatever their features are."""
        xp, task = library_of(logits), self.task.for_array(logits)
        probabilities = task.probabilities(logits)
        if self.thresholds is not None:
            label, confidence = called(probabilities, self.thresholds)
        elif self.cut_off is None:
            label, confidence = task.answers(logits), task.confidence(logits)
        else:
            positive, probability = self.cut_off
            reached, other = probabilities[:, positive] >= probability, 1 - positive
            label = xp.where(reached, positive, other)
            confidence = xp.where(reached, probabilities[:, positive], probabilities[:, other])
        unfamiliar = novelty > self.most_novelty
        if misfit is not None:
            unfamiliar = unfamiliar | misfit
        sure = confidence >= self.least_confidence  # NaN is not.
        review = unfamiliar | ~sure
        for sought, probability in self.watched:
            likely = sought.probability(probabilities) >= probability
            review = review | (likely & ~sought.holds_for(label))
        return Ruling(probabilities, label, confidence, unfamiliar, review)


@dataclass(frozen=True, kw_only=True)
class Decision:
    """One image's row of a `Ruling`, in plain values."""

    labels: tuple[str, ...]
    """The classes that it is given: one, unless the task has several labels."""
    confidence: float
    probabilities: dict[str, float]
    agreement: float
    """The share of members whose own answer is the label. With several, its mean over all."""
    novelty: float | None
    unfamiliar: bool | None
    """Both are None where the model keeps nothing about its training images."""
    review: bool
    misfit: str
    """As in `Prepared`."""

    @property
    def label(self) -> str:
        """Its class, or its labels with commas between them."""
        return ", ".join(self.labels)


def decisions(
    classes: Sequence[str], rule: Rule, outputs: Outputs, misfits: Sequence[str]
) -> list[Decision]:
    """`misfits` has a sentence, or nothing, for each image of `outputs`."""
    ruling = rule.apply(outputs.logits, outputs.novelty, np.array([bool(m) for m in misfits]))
    agreement = outputs.agreement
    if rule.cut_off is not None:
        # It has two classes, so the members that disagree with one of them give the other.
        overruled = ruling.label != rule.task.answers(outputs.logits)
        agreement = np.where(overruled, 1 - agreement, agreement)
    given = rule.task.classes_of(ruling.label)
    judges_novelty = math.isfinite(rule.most_novelty)
    return [
        Decision(
            labels=tuple(classes[index] for index in given[i]),
            confidence=float(ruling.confidence[i]),
            probabilities=dict(zip(classes, ruling.probabilities[i].tolist(), strict=True)),
            agreement=float(agreement[i]),
            novelty=float(outputs.novelty[i]) if judges_novelty else None,
            unfamiliar=bool(ruling.unfamiliar[i]) if judges_novelty else None,
            review=bool(ruling.review[i]),
            misfit=misfit,
        )
        for i, misfit in enumerate(misfits)
    ]
