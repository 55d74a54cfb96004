"""Several labels for each image, on tensors."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from tailmean._core.manifest import Rows
from tailmean._task.on_tensors import OnTensors
from tailmean._task.task import Task

_LEAST_SHARE = 1e-7
"""1 less this is still below 1 in float32."""


class SeveralLabelsOnTensors(OnTensors):
    """A row's loss is the sum of its labels', which is the cross-entropy of its whole answer."""

    undecided = 0.5
    # The strongest patches of any image score high. Classes that compete cancel that, and here the
    # bias must, or else the weights are spent on it.
    bias_pace = 30.0
    # A head that starts with the wrong sign would never pool its finding, and no rival takes it up.
    first_share = 1.0

    def __init__(self, on_arrays: Task) -> None:
        self._on_arrays = on_arrays

    def losses(self, logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        wanted = _smoothed(labels.to(logits.dtype), smoothing)
        each = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return (each * (labels >= 0)).sum(-1)

    def slopes(self, logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        wanted = _smoothed(labels.to(logits.dtype), smoothing)
        return (self.probabilities(logits) - wanted) * (labels >= 0)

    def taught_loss(self, logits: Tensor, teachers: Tensor) -> Tensor:
        wanted = self.probabilities(teachers)
        return F.binary_cross_entropy_with_logits(logits, wanted) * logits.shape[-1]

    def targets(self, labels: Tensor, classes: int) -> Tensor:
        return (labels == 1).float()

    def contrasts(self, labels: Tensor, classes: int, importance: Tensor, domains: Rows) -> Tensor:
        """Their product with features is the gap between the images with a label and without it,
        in each domain that has both. So all labels share one regression's moments, and a label
        that is common at one site does not learn what that site looks like."""
        found = torch.zeros(labels.shape, dtype=importance.dtype)
        for domain in set(domains.tolist()):
            rows = torch.from_numpy(domains == domain)
            has, lacks = (labels[rows] == value for value in (1, 0))
            with_it, without = (importance[rows] @ each.to(found) for each in (has, lacks))
            gaps = has / with_it.clamp(min=1e-12) - lacks / without.clamp(min=1e-12)
            # A domain says as much as its rarer kind allows.
            heard = 1 / (1 / has.sum(0) + 1 / lacks.sum(0))
            found[rows] = gaps * heard / len(labels)
        return found

    def relative(self, weights: Tensor) -> Tensor:
        return weights

    def held_out_score(
        self, logits: Tensor, labels: Tensor, importance: Tensor, domains: Rows
    ) -> float:
        each = (domains == domain for domain in sorted(set(domains.tolist())))
        scores, values = logits.numpy(), labels.numpy()
        return sum(self._on_arrays.skill(scores[rows], values[rows]) for rows in each)

    def gain(self, logits: Tensor, smoothing: float) -> Tensor:
        learned = math.log(2 / smoothing - 1)
        return learned / logits.abs().mean(0).clamp(min=1e-6)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def logits_of(self, shares: Tensor, total: float = 1.0) -> Tensor:
        shares = (shares / total).clamp(_LEAST_SHARE, 1 - _LEAST_SHARE)
        return shares.log() - (1 - shares).log()

    def answers(self, logits: Tensor) -> Tensor:
        return (logits > 0).long()

    def confidence(self, logits: Tensor) -> Tensor:
        return logits.abs().sigmoid().mean(-1)

    def votes(self, logits: Tensor) -> Tensor:
        return (logits > 0).float()


def _smoothed(labels: Tensor, smoothing: float) -> Tensor:
    return labels.clamp(min=0) * (1 - smoothing) + smoothing / 2
