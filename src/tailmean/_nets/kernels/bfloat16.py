"""A vision transformer's trunk with products in bfloat16, for CPUs that have them.

It is within a few percent of float32, which other devices use in its place.
"""

from typing import Any

import torch
from torch import Tensor, nn

from tailmean._nets.encoders.vit import blocks_of, gelu_of
from tailmean._nets.kernels.precision import has_bfloat16
from tailmean._nets.network import Trunk


def has_kernels(device: torch.device) -> bool:
    """oneDNN may be kept from instructions that the CPU has, as by ONEDNN_MAX_CPU_ISA."""
    onednn = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return device.type == "cpu" and onednn and has_bfloat16(device)


class _Product(nn.Module):
    """With its bias, and its GELU if it has one, in the same kernel."""

    def __init__(self, linear: nn.Linear, gelu: str = "") -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.bfloat16(), 256)
        self._bias = linear.bias.bfloat16()
        self._after: tuple[Any, ...] = ("gelu" if gelu else "none", [], gelu)

    def forward(self, x: Tensor) -> Tensor:
        product = torch.ops.mkldnn._linear_pointwise
        return product(x.bfloat16(), self._weight, self._bias, *self._after)


def convert(trunk: Trunk) -> None:
    """In place. The sums between the blocks stay in float32."""
    for block in blocks_of(trunk):
        attention, mlp = block.attn, block.mlp
        attention.qkv, attention.proj = _Product(attention.qkv), _Product(attention.proj)
        mlp.fc1, mlp.fc2 = _Product(mlp.fc1, gelu_of(block)), _Product(mlp.fc2)
        mlp.act = nn.Identity()
        attention.fused_attn = False  # In bfloat16 two plain products are twice as fast.
