"""A layer norm that has no weights."""

import torch.nn.functional as F
from torch import Tensor


def unit_norm(x: Tensor, eps: float = 1e-5) -> Tensor:
    """Zero mean and unit variance along the last axis. PyTorch's vector code for a CPU needs a gain
    and an offset, and with them gives the same bits in half the time."""
    width = int(x.shape[-1])
    return F.layer_norm(x, (width,), x.new_ones(width), x.new_zeros(width), eps)
