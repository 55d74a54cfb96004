"""What trains a member's head on the patches, step by step beside its tuned block."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tailmean._core.recipe import Training
from tailmean._features.batches import Batch, Batches
from tailmean._nets.patches import STRONGEST, PatchBranch, how_many, patches_of
from tailmean._task.on_tensors import known_share
from tailmean._task.task import Task

_LR = 3e-3
_PENALTY = 0.02
"""On the squared weights, for patches whose channels have unit variance."""
_NARROWING = 0.25
"""The pooled share starts wide, and narrows over this part of the steps. An untrained head's
strongest patches are arbitrary, and it would learn nothing from so few."""
_MEASURED_BATCHES = 4


class PatchTrainer(nn.Module):
    """It has a loss and an optimizer of its own, since the tuned block would leave it nothing to
    learn. It sees every patch, and without the tokens' augmentation, which drowns a small finding.

    It starts from the network's head, which is zero in a new member, and its penalty holds it near
    that. `risks` gives the losses of a batch's logits in place of the task.
    """

    def __init__(
        self,
        task: Task,
        net: PatchBranch,
        batches: Batches,
        training: Training,
        risks: Callable[[Tensor, Batch], Tensor] | None = None,
    ) -> None:
        super().__init__()
        self._task, self._training = task, training
        self._risks = risks or self._losses
        self._head, self._prefix = (net.patch_weight, net.patch_bias), net.prefix
        first = (batches.stored_at(step + 1).inputs for step in range(_MEASURED_BATCHES))
        moments = [torch.var_mean(patches_of(each, net.prefix), (0, 1)) for each in first]
        variances, means = map(torch.stack, zip(*moments, strict=True))
        self._mean = means.mean(0)
        self._spread = (variances.mean(0) + means.var(0, correction=0)).sqrt().clamp(min=1e-4)
        self._start = net.patch_weight * self._spread
        self._is_new = not self._start.any()
        self.weight = nn.Parameter(self._start.clone())
        self._pace = task.on_tensors.bias_pace
        self.bias = nn.Parameter((net.patch_bias + net.patch_weight @ self._mean) / self._pace)
        self.optimizer = torch.optim.Adam(self.parameters(), _LR, fused=True)

    def update(self, stored: Batch, step: int) -> None:
        """Take a step, and hand the head to the network."""
        strongest = self._strongest(patches_of(stored.inputs, self._prefix), step)
        logits = ((strongest - self._mean) / self._spread * self.weight).sum(-1)
        logits = logits + self._pace * self.bias
        # Each class has 1/rivals of the gradient, so the same penalty binds harder with more.
        penalty = _PENALTY * min(1.0, 4 / self._task.rivals(len(self.weight)))
        moved = (self.weight - self._start).square().sum()
        (self._risks(logits, stored).mean() + penalty * moved).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        weight, bias = self._head
        weight.copy_(self.weight.detach() / self._spread)
        bias.copy_(self._pace * self.bias.detach() - weight @ self._mean)

    def _losses(self, logits: Tensor, batch: Batch) -> Tensor:
        losses = self._task.on_tensors.losses(logits, batch.labels, self._training.label_smoothing)
        return losses / known_share(batch.labels)

    def _strongest(self, patches: Tensor, step: int) -> Tensor:
        """[N, class, width] the mean of each class's strongest patches. The head is linear, so the
        logit of that mean is the mean of their logits."""
        to_go = max(0.0, 1 - step / (_NARROWING * self._training.steps))
        first = self._task.on_tensors.first_share
        share = STRONGEST * (first / STRONGEST) ** to_go if step > 1 else 1.0
        count = how_many(share if self._is_new else STRONGEST, patches.shape[1])
        scores = (patches @ self._head[0].T).mT
        chosen = scores.topk(count, sorted=False).indices
        return torch.zeros_like(scores).scatter_(-1, chosen, 1 / count) @ patches
