"""Fish (Shi et al. 2022), which makes the domains' gradients agree."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from tailmean._features.batches import Batch
from tailmean._nets.network import Branch
from tailmean._training.objective import Objective


class Fish(Objective):
    """One inner step on each domain in turn. The weights then keep `fish_step` of that way."""

    compares_domains = True

    def __init__(self, fish_step: float = 0.5) -> None:
        super().__init__()
        self._kept = fish_step

    def update(self, net: Branch, batch: Batch, step: int, optimizer: Optimizer) -> Tensor:
        starts = {parameter: parameter.detach().clone() for parameter in net.parameters()}
        losses = []
        for place in torch.randperm(len(batch.domains)).tolist():
            optimizer.zero_grad()
            losses.append(super().update(net, batch.of_domain(place), step, optimizer).detach())
        with torch.no_grad():
            for parameter, start in starts.items():
                parameter.lerp_(start, 1 - self._kept)
        return torch.stack(losses).mean()
