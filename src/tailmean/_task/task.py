"""What every task is: one value that knows what a target is.

Logits and probabilities are [..., row, class]. Labels, and answers likewise, have one entry for
each row, in the task's own form. In them, -1 is unknown.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailmean._core.arrays import Array
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.positive import Positive

if TYPE_CHECKING:
    from tailmean._task.on_tensors import OnTensors

Marks = NDArray[np.bool_]


class Metric(NamedTuple):
    """A score of logits and labels, of at most 1, which tables show in percent."""

    title: str
    score: Callable[[Floats, Rows], float | None]
    """None where those labels cannot give one."""


@dataclass(frozen=True)
class Calibration:
    """How far to trust a model's answers, learned from validation logits."""

    task: "Task"
    temperature: float
    """Divides the logits (Guo et al. 2017). It changes no prediction."""
    threshold: float
    """As many validation confidences lie below it as there are validation errors. An image below
    it goes to review, until a site's own rule takes its place."""

    def probabilities(self, logits: Floats) -> Floats:
        return self.task.probabilities(logits.astype(np.float64) / self.temperature)

    def confidence(self, logits: Floats) -> Floats:
        return self.task.confidence(logits.astype(np.float64) / self.temperature)


class Task(ABC):
    """It works on arrays, and needs no torch until `on_tensors` is asked for."""

    name: ClassVar[str]
    """What JSON and a model's card call it."""
    metrics: ClassVar[Mapping[str, Metric]]
    """By JSON key. Each is in every row of the results, in their tables, and in `evaluate`."""
    ordered: ClassVar[bool] = False
    """Whether the classes' order means something. They are then never sorted, cut or added to."""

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
    def known(self, labels: Rows) -> Marks:
        """[row] whether its label says anything."""

    @abstractmethod
    def strata(self, labels: Rows) -> Rows:
        """[row] the one class that it stands for, where classes are balanced or sampled."""

    def balance(self, labels: Rows) -> Floats:
        """[row] weights under which all strata count alike."""
        strata = self.strata(labels)
        return 1 / np.bincount(strata)[strata]

    @abstractmethod
    def probabilities(self, logits: Floats) -> Floats: ...

    @abstractmethod
    def log_probabilities(self, logits: Floats) -> Floats: ...

    @abstractmethod
    def answers(self, logits: Floats) -> Rows: ...

    @abstractmethod
    def confidence(self, logits: Floats) -> Floats:
        """[..., row] the probability of its answer."""

    @abstractmethod
    def right(self, logits: Floats, labels: Rows) -> np.ndarray:
        """[..., row] how much of its answer is right, from 0 to 1."""

    def accuracy(self, logits: Floats, labels: Rows) -> float:
        return float(self.right(logits, labels).mean())

    def criterion(self, logits: Floats, labels: Rows) -> float:
        """What checkpoints and members are chosen by, in one domain. Higher is better."""
        return self.accuracy(logits, labels)

    def by_domain(self, logits: Floats, labels: Rows, domains: Rows) -> list[float]:
        """The criterion of each domain that has rows."""
        each = (domains == domain for domain in np.unique(domains))
        return [self.criterion(logits[rows], labels[rows]) for rows in each]

    def selection_score(self, logits: Floats, labels: Rows, domains: Rows) -> float:
        """The mean criterion, so a large domain counts no more than a small one."""
        return float(np.mean(self.by_domain(logits, labels, domains)))

    @abstractmethod
    def skill(self, logits: Floats, labels: Rows) -> float:
        """0 at chance and 1 without errors, however common each class is."""

    @abstractmethod
    def losses(self, logits: Floats, labels: Rows, doubt: float = 0.0) -> Floats:
        """[row] cross-entropy, where a label is wrong with the probability `doubt`."""

    @abstractmethod
    def spread(self, logits: Floats) -> float:
        """How loud they are. It is above 0, and doubles as they do."""

    @abstractmethod
    def calibrate(self, logits: Floats, labels: Rows) -> Calibration:
        """From images that were not trained on."""
