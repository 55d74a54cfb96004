"""The part of a task that gradients and ONNX pass through. Shapes are as in `task.py`."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from tailmean._core.manifest import Rows


def known_share(labels: Tensor, parts: int = 1) -> Tensor:
    """[part] of the labels' entries, in each of so many equal runs of rows. It is never 0.

    A mean loss over it is as large as if all were known, and so keeps its weight beside a penalty.
    """
    return (labels >= 0).reshape(parts, -1).float().mean(1).clamp(min=1e-6)


class OnTensors(ABC):
    """`smoothing` is the share of each label that is spread over all answers."""

    undecided: ClassVar[float] = 0.0
    """Probabilities less this are logits of the same answers."""
    bias_pace: ClassVar[float] = 1.0
    """How many times as fast as its weights the bias of a head on the patches learns."""
    first_share: ClassVar[float] = 0.25
    """The share of the patches that such a head pools as it starts to learn."""

    @abstractmethod
    def losses(self, logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """[row]. What is unknown costs nothing."""

    @abstractmethod
    def slopes(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """[row, class] the derivative of `losses` by the logits."""

    @abstractmethod
    def taught_loss(self, logits: Tensor, teachers: Tensor) -> Tensor:
        """The mean loss against the probabilities of the logits `teachers`."""

    @abstractmethod
    def targets(self, labels: Tensor, classes: int) -> Tensor:
        """[row, class] from 0 to 1, for a regression."""

    @abstractmethod
    def contrasts(self, labels: Tensor, classes: int, importance: Tensor, domains: Rows) -> Tensor:
        """[row, class] what a regression is fitted to. Under `importance`, their mean is 0."""

    @abstractmethod
    def relative(self, weights: Tensor) -> Tensor:
        """A head's [class, width], less whatever changes no probability."""

    @abstractmethod
    def held_out_score(
        self, logits: Tensor, labels: Tensor, importance: Tensor, domains: Rows
    ) -> float:
        """The sum over the domains of a score of at most 1. `importance` sums to 1 in each."""

    @abstractmethod
    def gain(self, logits: Tensor, smoothing: float) -> Tensor:
        """The factor that makes them as loud as those of a network that has learned its labels.

        It is one number, or [class].
        """

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def logits_of(self, shares: Tensor, total: float = 1.0) -> Tensor:
        """Those whose probabilities are `shares` over `total`."""

    @abstractmethod
    def answers(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def confidence(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def votes(self, logits: Tensor) -> Tensor:
        """[..., row, class] 1 for each class that is in the answer, and else 0."""
