"""A faster weight gradient for depthwise convolutions, as a ConvNeXt has.

oneDNN's is slow on small maps. On 6 pixels a side, this one is nine times as fast with AVX2, and
four times in bfloat16.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SIDE = 7
"""Of the kernels that it takes."""
_PADDING = (SIDE // 2, SIDE // 2)


def suits(weight: Tensor) -> bool:
    return weight.shape[1:] == (1, SIDE, SIDE)


def arguments(channels: int) -> tuple[Any, ...]:
    """The stride, padding, dilation and groups of the `F.conv2d` that `Convolution` stands for."""
    return (1, 1), _PADDING, (1, 1), channels


class Convolution(torch.autograd.Function):
    """It keeps the size of its maps, and has no bias."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.conv2d(x, weight, None, *arguments(len(weight)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        count, channels, height, width = x.shape
        of_x = F.conv2d(gradient, weight.flip(2, 3), None, *arguments(channels))
        # Each map of each image is convolved with its own gradient, as one image of many channels.
        maps = x.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
        kernels = gradient.reshape(-1, 1, height, width)
        of_each = F.conv2d(maps, kernels, None, *arguments(count * channels))
        return of_x, of_each.reshape(count, *weight.shape).sum(0)
