"""What every task is: one value that knows what a target is.

Logits and probabilities are [..., row, class]. Labels, and answers likewise, have one entry for
each row, in the task's own form. In them, -1 is unknown. What is [entry] has the labels' shape:
[row] for one class, and [row, label] for several.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailmean._core.arrays import Array
from tailmean._core.errors import InputError
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.per_label import PerLabel, called
from tailmean._task.positive import Positive

if TYPE_CHECKING:
    from tailmean._task.on_tensors import OnTensors

Marks = NDArray[np.bool_]
Scored = tuple[Floats, Rows]
"""Logits, and the labels of their rows."""


class Metric(NamedTuple):
    """A score of logits and labels, of at most 1, which tables show in percent."""

    title: str
    score: Callable[[Floats, Rows], float | None]
    """None where those labels cannot give one."""

    @property
    def noun(self) -> str:
        """The title inside a sentence."""
        return self.title[0].lower() + self.title[1:]


class ClassScore(NamedTuple):
    """How well one class is told from the others, and how many images have it."""

    score: float
    images: int


@dataclass(frozen=True)
class Calibration:
    """How far to trust a model's answers, learned from validation logits."""

    task: "Task"
    temperature: float
    """Divides the logits (Guo et al. 2017). It changes no prediction."""
    threshold: float
    """As many validation confidences lie below it as there are validation errors. An image below
    it goes to review, until a site's own rule takes its place. An image that is partly right is
    that part of an error."""
    per_label: PerLabel | None = None
    """With several labels, what follows the temperature."""

    def applied(self, logits: Array) -> Array:
        """The calibrated logits. It takes tensors too."""
        cooled = logits / self.temperature
        return self.per_label.applied(cooled) if self.per_label else cooled

    def margins(self, calibrated: Floats) -> Floats:
        """Logits whose answers, by the task, are those of the model with its thresholds."""
        return self.per_label.margins(calibrated) if self.per_label else calibrated

    def answers(self, logits: Floats) -> Rows:
        return self.task.answers(self.margins(self.applied(logits.astype(np.float64))))

    def right(self, logits: Floats, labels: Rows) -> np.ndarray:
        return self.task.right(self.margins(self.applied(logits.astype(np.float64))), labels)

    def probabilities(self, logits: Floats) -> Floats:
        return self.task.probabilities(self.applied(logits.astype(np.float64)))

    def confidence(self, logits: Floats) -> Floats:
        if self.per_label:
            return called(self.probabilities(logits), self.per_label.thresholds)[1]
        return self.task.confidence(self.applied(logits.astype(np.float64)))


def review_threshold(confidence: Floats, errors: int) -> float:
    """So many of the confidences lie below it."""
    # The margin keeps a float32 copy of the same confidence on the same side.
    return float(np.sort(confidence)[errors] - 1e-6) if errors < len(confidence) else 2.0


class Task(ABC):
    """It works on arrays, and needs no torch until `on_tensors` is asked for."""

    name: ClassVar[str]
    """What JSON and a model's card call it."""
    metrics: ClassVar[Mapping[str, Metric]]
    """By JSON key. Each is in every row of the results, in their tables, and in `evaluate`."""
    ordered: ClassVar[bool] = False
    """Whether the classes' order means something. They are then never sorted, cut or added to."""

    several: ClassVar[bool] = False
    """Whether an image may have several classes, of which `--positive` may then name several."""

    refused: ClassVar[Mapping[str, str]] = {}
    """The methods and flags that make no sense for it, and why."""

    @property
    def headline(self) -> str:
        """The key of the first metric, which is the `criterion`, and which intervals are of."""
        return next(iter(self.metrics))

    @property
    def headline_metric(self) -> Metric:
        return self.metrics[self.headline]

    @property
    def stated(self) -> dict[str, str]:
        """What a result at a site adds, where its other keys have the form of several labels."""
        return {"task": self.name} if self.several else {}

    def require_possible(self, name: str) -> None:
        if name in self.refused:
            raise InputError(
                f"{name} does not go with the task '{self.name}': {self.refused[name]}. Leave it "
                "out."
            )

    @property
    @abstractmethod
    def on_tensors(self) -> "OnTensors":
        """The part that gradients and ONNX pass through."""

    def for_array(self, array: Array) -> "Task | OnTensors":
        """The side of it that takes this kind of array."""
        return self if isinstance(array, np.ndarray) else self.on_tensors

    def positive(self, classes: Sequence[str], name: str) -> Positive:
        """What `--positive` covers, if it names that one of a model's classes."""
        return Positive(classes.index(name), (name,))

    @abstractmethod
    def rivals(self, classes: int) -> int:
        """How many answers compete with each other. A head's penalty follows it."""

    @abstractmethod
    def known(self, labels: Rows) -> Marks:
        """[row] whether its label says anything."""

    @abstractmethod
    def can_score(self, labels: Rows) -> bool:
        """Whether these rows have a `criterion`."""

    @abstractmethod
    def classes_of(self, labels: Rows) -> list[list[int]]:
        """For each row of labels or of answers, the classes that it has."""

    @abstractmethod
    def as_answer(self, names: Sequence[str]) -> str | list[str]:
        """The names of one image's classes, as users are given them."""

    @abstractmethod
    def as_column(self, labels: Rows, classes: Sequence[str], kept: Sequence[str]) -> np.ndarray:
        """Labels of `classes` as users are given them, beside logits of the `kept` ones."""

    @abstractmethod
    def relabelled(self, labels: Rows, columns: Rows, classes: int) -> Rows:
        """For a model of so many classes. `columns` [class] are their places there, or -1."""

    @abstractmethod
    def strata(self, labels: Rows) -> Rows:
        """[row] the one class that it stands for where classes are sampled, or -1 if unknown."""

    @abstractmethod
    def balance(self, labels: Rows) -> Floats:
        """[entry] weights under which each class, or each value of each label, sums to 1."""

    def row_balance(self, labels: Rows) -> Floats:
        """[row] the same, where a row is drawn or weighed as a whole."""
        return self.balance(labels).reshape(len(labels), -1).sum(1)

    @abstractmethod
    def probabilities(self, logits: Floats) -> Floats: ...

    @abstractmethod
    def log_probabilities(self, logits: Floats) -> Floats: ...

    @abstractmethod
    def log_odds(self, logits: Floats, index: int) -> Floats:
        """[row] of that class, in float64."""

    @abstractmethod
    def lead(self, logits: Floats, index: int) -> Floats:
        """[row] above 0 where the answer has that class."""

    @abstractmethod
    def firmness(self, logits: Floats) -> Floats:
        """[row] how far its answer is from changing, against the logits' own spread."""

    @abstractmethod
    def answers(self, logits: Floats) -> Rows: ...

    @abstractmethod
    def main_answers(self, logits: Floats) -> Rows:
        """[..., row] the one class that stands for the answer."""

    @abstractmethod
    def confidence(self, logits: Floats) -> Floats:
        """[..., row] how much of its answer is expected to be right."""

    @abstractmethod
    def right(self, logits: Floats, labels: Rows) -> np.ndarray:
        """[..., row] how much of its answer is right, from 0 to 1."""

    def accuracy(self, logits: Floats, labels: Rows) -> float:
        return float(self.right(logits, labels).mean())

    def criterion(self, logits: Floats, labels: Rows) -> float:
        """What checkpoints and members are chosen by, in one domain. Higher is better.

        It is NaN unless the task `can_score` the labels.
        """
        return self.accuracy(logits, labels)

    def contributions(self, logits: Floats, labels: Rows) -> np.ndarray:
        """[row] Their mean is the criterion, and varies between samples as the criterion does."""
        return self.right(logits, labels)

    def hidden_variance(self, labels: Rows) -> float:
        """Of the criterion, beyond what the `contributions` of so few images can show."""
        return 0.0

    @abstractmethod
    def by_class(self, logits: Floats, labels: Rows) -> dict[int, ClassScore]:
        """Of each class that can be scored."""

    def details(self, scored: Sequence[Scored], classes: Sequence[str]) -> dict[str, Any]:
        """Further keys for a row of the results, which is the mean over `scored`."""
        return {}

    def by_domain(self, logits: Floats, labels: Rows, domains: Rows) -> list[float]:
        """The criterion of each domain that has rows."""
        each = (domains == domain for domain in np.unique(domains))
        return [self.criterion(logits[rows], labels[rows]) for rows in each]

    def selection_score(self, logits: Floats, labels: Rows, domains: Rows) -> float:
        """The mean criterion, so a large domain counts no more than a small one."""
        scores = [s for s in self.by_domain(logits, labels, domains) if not math.isnan(s)]
        return float(np.mean(scores)) if scores else math.nan

    @abstractmethod
    def skill(self, logits: Floats, labels: Rows) -> float:
        """0 at chance and 1 without errors, however common each class is."""

    @abstractmethod
    def losses(self, logits: Floats, labels: Rows, doubt: float = 0.0) -> Floats:
        """[entry] cross-entropy, where a label is wrong with the probability `doubt`."""

    def levelled(self, logits: Floats, labels: Rows) -> Floats:
        """Shifted, as far as calibration could shift them, to suit the `balance` of the labels."""
        return logits

    @abstractmethod
    def spread(self, logits: Floats) -> float:
        """How loud they are. It is above 0, and doubles as they do."""

    @abstractmethod
    def calibrate(self, logits: Floats, labels: Rows) -> Calibration:
        """From images that were not trained on."""
