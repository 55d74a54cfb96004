"""One class for each image, on tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tailmean._core.manifest import Rows
from tailmean._task.on_tensors import OnTensors


class OneClassOnTensors(OnTensors):
    def losses(self, logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        return F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

    def slopes(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        classes = logits.shape[1]
        wanted = self.targets(labels, classes) * (1 - smoothing) + smoothing / classes
        return self.probabilities(logits) - wanted

    def taught_loss(self, logits: Tensor, teachers: Tensor) -> Tensor:
        return F.cross_entropy(logits, self.probabilities(teachers))

    def targets(self, labels: Tensor, classes: int) -> Tensor:
        return (labels[..., None] == torch.arange(classes, device=labels.device)).float()

    def contrasts(self, labels: Tensor, classes: int, importance: Tensor, domains: Rows) -> Tensor:
        targets = self.targets(labels, classes).to(importance.dtype)
        return targets - importance @ targets

    def relative(self, weights: Tensor) -> Tensor:
        return weights - weights.mean(0)

    def held_out_score(
        self, logits: Tensor, labels: Tensor, importance: Tensor, domains: Rows
    ) -> float:
        return float(((self.answers(logits) == labels) * importance).sum())

    def gain(self, logits: Tensor, smoothing: float) -> Tensor:
        classes = logits.shape[1]
        learned = torch.full((classes,), smoothing / classes)
        learned[0] += 1 - smoothing
        return learned.log().std() / logits.std(1).mean().clamp(min=1e-6)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def logits_of(self, shares: Tensor, total: float = 1.0) -> Tensor:
        """The total would shift all logits alike, which changes no probability."""
        return shares.clamp(min=1e-12).log()

    def answers(self, logits: Tensor) -> Tensor:
        return logits.argmax(-1)

    def confidence(self, logits: Tensor) -> Tensor:
        return self.probabilities(logits).amax(-1)

    def votes(self, logits: Tensor) -> Tensor:
        return self.targets(self.answers(logits), logits.shape[-1])
