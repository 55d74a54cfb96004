"""The part of a task that gradients and ONNX pass through. Shapes are as in `task.py`."""

from abc import ABC, abstractmethod

from torch import Tensor


class OnTensors(ABC):
    """`smoothing` is the share of each label that is spread over all answers."""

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
    def gain(self, logits: Tensor, smoothing: float) -> Tensor:
        """The factor that makes them as loud as those of a network that has learned its labels."""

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
