"""Sharpness-aware minimisation (Foret et al. 2021)."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from tailmean._features.batches import Batch
from tailmean._nets.network import Branch
from tailmean._training.objective import Objective


class Sam(Objective):
    """Each step follows the gradient at the worst weights within the radius `sam_rho`."""

    def __init__(self, sam_rho: float = 0.05) -> None:
        super().__init__()
        self._radius = sam_rho

    def update(self, net: Branch, batch: Batch, step: int, optimizer: Optimizer) -> Tensor:
        loss = self(net, batch, step)
        loss.backward()
        moving = (group for group in optimizer.param_groups if group["lr"])
        gradients = {p: p.grad for group in moving for p in group["params"] if p.grad is not None}
        # The buffers go back too, so that BatchNorm sees each batch once.
        saved = {tensor: tensor.detach().clone() for tensor in (*gradients, *net.buffers())}
        with torch.no_grad():
            length = torch.stack([gradient.norm() for gradient in gradients.values()]).norm()
            for parameter, gradient in gradients.items():
                parameter += gradient * (self._radius / (length + 1e-12))
        optimizer.zero_grad()
        self(net, batch, step).backward()
        with torch.no_grad():
            for tensor, value in saved.items():
                tensor.copy_(value)
        optimizer.step()
        return loss
