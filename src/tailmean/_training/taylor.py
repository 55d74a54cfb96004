"""The second-order term by which an average of weights differs from an ensemble (Eq. 3)."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Weights = Mapping[str, Tensor]


@torch.enable_grad()
def taylor_terms(function: Callable[[Weights], Tensor], snapshots: Sequence[Weights]) -> Tensor:
    """[2, row]: `function` at the snapshots' mean, and the mean over them of d'Hd / 2, where d is
    a snapshot's distance from that mean."""
    # Sorted, since the order of the sums shows in the last bits.
    mean = {key: torch.stack([s[key] for s in snapshots]).mean(0) for key in sorted(snapshots[0])}
    value, terms = function(mean).detach(), []
    for snapshot in snapshots:
        terms.append(_curvature(function, mean, snapshot) / 2)
    return torch.stack([value, torch.stack(terms).mean(0)])


def _curvature(function: Callable[[Weights], Tensor], mean: Weights, snapshot: Weights) -> Tensor:
    """Each row's second derivative along the line from `mean` to `snapshot`."""
    t = torch.zeros((), device=next(iter(mean.values())).device, requires_grad=True)
    with sdpa_kernel(SDPBackend.MATH):  # The fused kernels have one derivative only.
        result = function({key: value + t * (snapshot[key] - value) for key, value in mean.items()})
    # d/dt of every row at once: differentiate the weighted sum by t, then by the weights.
    weights = torch.zeros_like(result, requires_grad=True)
    derivative = (result * weights).sum()
    for variable in (t, t, weights):
        if not derivative.requires_grad:
            return torch.zeros_like(result)
        (derivative,) = torch.autograd.grad(
            derivative, variable, create_graph=variable is t, materialize_grads=True
        )
    return derivative.detach()
