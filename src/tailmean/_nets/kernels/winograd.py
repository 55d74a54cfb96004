"""A faster gradient for the weights of 3x3 convolutions, on CPUs that stop at AVX2.

There oneDNN takes about twice as long for it as for the convolution itself. Winograd's F(3x3, 2x2)
needs 16 products for a 2x2 tile of the output where the plain sum needs 36.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_CHANNELS, _PRODUCTS = 64, 1 << 26
"""With fewer channels, or fewer products for each tap, the transforms eat up the gain."""
_PIXELS = 4096
"""Transformed at a time, so that they stay in the CPU's cache."""
_PLAIN = ((1, 1), (1, 1), (1, 1), 1)
"""Stride, padding, dilation and groups."""


def fast_gradients(net: nn.Module, device: torch.device) -> AbstractContextManager[Any]:
    """Forward passes of `net` within it get the faster backward pass, where that pays."""
    weights = [
        layer.weight
        for layer in net.modules()
        if isinstance(layer, nn.Conv2d)
        and layer.kernel_size == (3, 3)
        and min(layer.in_channels, layer.out_channels) >= _CHANNELS
    ]
    return _Rerouted(weights) if weights and _pays(device) else nullcontext()


def _pays(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"


class _Rerouted(TorchFunctionMode):
    """The layers stay as they are, so copies, averages and exports of them know nothing of this."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        super().__init__()
        self._weights = set(weights)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is F.conv2d and args[3:] == _PLAIN and args[1] in self._weights:
            x, weight, bias = args[:3]
            if x.numel() * len(weight) >= _PRODUCTS and not torch.is_autocast_enabled("cpu"):
                return _Convolution.apply(x, weight, bias)
        return func(*args, **kwargs or {})


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.conv2d(x, weight, bias, padding=1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        of_x = torch.ops.aten.convolution_backward(
            gradient, x, weight, None, *_PLAIN[:3], False, (0, 0), 1, (for_x, False, False)
        )[0]
        of_weight = _weight_gradient(x, gradient) if for_weight else None
        return of_x, of_weight, gradient.sum((0, 2, 3)) if for_bias else None


def _weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    _, inputs, height, width = x.shape
    outputs = gradient.shape[1]
    size = max(1, _PIXELS // (height * width))
    total = x.new_zeros(16, outputs, inputs)
    parts = (tensor.permute(0, 2, 3, 1).split(size) for tensor in (x, gradient))
    for images, gradients in zip(*parts, strict=True):
        images = F.pad(images, (0, 0, 1, 1 + width % 2, 1, 1 + height % 2))
        if height % 2 or width % 2:
            gradients = F.pad(gradients, (0, 0, 0, width % 2, 0, height % 2))
        # Rows, then columns: [image, row, column, channel] to [4, 4, image, tile, tile, channel].
        images = _of_input(_of_input(images, 1), 3)
        gradients = _of_gradient(_of_gradient(gradients, 1), 3)
        total.baddbmm_(gradients.view(16, -1, outputs).mT, images.view(16, -1, inputs))
    back = x.new_tensor([[1, 0.5, 0.5, 0], [0, 0.5, -0.5, 0], [0, 0.5, 0.5, 1]])
    taps = torch.kron(back, back) @ total.view(16, -1)
    return taps.view(3, 3, outputs, inputs).permute(2, 3, 1, 0)


def _of_input(x: Tensor, dim: int) -> Tensor:
    a, b, c, d = x.unfold(dim, 4, 2).unbind(-1)
    result = x.new_empty(4, *a.shape)
    torch.sub(a, c, out=result[0])
    torch.add(b, c, out=result[1])
    torch.sub(c, b, out=result[2])
    torch.sub(d, b, out=result[3])
    return result


def _of_gradient(x: Tensor, dim: int) -> Tensor:
    a, b = x.unfold(dim, 2, 2).unbind(-1)
    result = x.new_empty(4, *a.shape)
    result[0], result[3] = a, b
    torch.add(a, b, out=result[1])
    torch.sub(a, b, out=result[2])
    return result
