"""One call for many tensors."""

import torch
from torch import Tensor


def lerp_all_(tensors: list[Tensor], ends: list[Tensor], weight: float) -> None:
    """`tensor.lerp_(end, weight)` for each pair. On a GPU it is one kernel."""
    torch._foreach_lerp_(tensors, ends, weight)
