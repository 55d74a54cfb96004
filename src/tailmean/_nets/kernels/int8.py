"""A vision transformer's trunk with 8-bit products, which x86 CPUs run faster.

It needs no calibration. A few channels of a transformer are far larger than the rest and would use
up the 8 bits. As in QuaRot (Ashkboos et al. 2024), the tokens are turned by an orthogonal matrix
that spreads them over all channels. It is folded into the weights, so it costs nothing between the
first and last block. Runs, and models of formats 1 and 2, depend on this rounding: a change to it
is a change of format.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailmean._nets.encoders.vit import blocks_of, gelu_of
from tailmean._nets.network import Trunk
from tailmean._nets.summaries import Summarise

PRECISIONS = ("int8", "mixed")
"""Those that round a trunk's weights and products in this way."""
_RANGE = 4.0
"""Turned and normalised tokens are close to Gaussian: this many deviations are represented."""


def has_kernels(device: torch.device) -> bool:
    """Without them the same rounded numbers are multiplied as floats, which is no faster."""
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    onednn = torch.backends.mkldnn.is_available() and hasattr(torch.ops.onednn, "qlinear_pointwise")
    return device.type == "cpu" and x86 and onednn


def quantise(trunk: Trunk, device: torch.device, *, mixed: bool = False) -> None:
    """Replace the trunk's blocks, which follow its stem and are on the CPU, in place. `mixed` has
    them attend in bfloat16."""
    attend = _attend_in_bfloat16 if mixed else _attend
    stem, *rest = trunk.layers
    blocks = blocks_of(trunk)
    for summarise in _summarisers(trunk):
        summarise.block = _Blocks([summarise.block], attend, device)
    after = _EachAlone(*rest[len(blocks) :])
    trunk.layers = nn.Sequential(_EachAlone(stem), _Blocks(blocks, attend, device), after)


def _summarisers(trunk: Trunk) -> list[Any]:
    """Each runs one more block."""
    return [layer for layer in trunk.layers if isinstance(layer, Summarise) and layer.quantised]


class _EachAlone(nn.Sequential):
    """The last bits of a product of floats depend on its shape, and rounding magnifies them."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([nn.Sequential.forward(self, image) for image in x.split(1)])


def _rotation(width: int) -> Tensor:
    """A cosine transform with fixed signs. It keeps the all-ones direction, and with it the mean
    and the variance that a LayerNorm takes."""
    index = torch.arange(width, dtype=torch.float64)
    cosines = F.normalize((torch.pi / width * (index[:, None] + 0.5) * index).cos(), dim=0)
    signs = 1 - 2 * (index**2 * 0.6180339887).remainder(1).round()
    return (cosines * signs @ cosines.T).float()


def _levels(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers, and each row's scale."""
    # 7 bits: without VNNI the CPU adds pairs of products in 16 bits, which must not overflow.
    scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 63
    return (weight / scales).round(), scales


def _reading(norm: nn.LayerNorm, linear: nn.Linear, turn: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias of a product that reads turned tokens, with its norm's folded in."""
    return linear.weight * norm.weight @ turn, linear.bias + linear.weight @ norm.bias


def _writing(linear: nn.Linear, layer_scale: nn.Module, turn: Tensor) -> tuple[Tensor, Tensor]:
    """Likewise of one that adds to turned tokens, with its layer scale folded in."""
    back = turn.T * layer_scale(torch.ones(len(turn)))
    return back @ linear.weight, back @ linear.bias


def round_weights(trunk: Trunk) -> None:
    """In place, to the values that `quantise` takes. It stays the same float32 architecture."""
    blocks = [*blocks_of(trunk), *(summarise.block for summarise in _summarisers(trunk))]
    turn = _rotation(blocks[0].attn.qkv.in_features)
    for block in blocks:
        for norm, linear in ((block.norm1, block.attn.qkv), (block.norm2, block.mlp.fc1)):
            weight, bias = _reading(norm, linear, turn)
            linear.weight.copy_(torch.mul(*_levels(weight)) @ turn.T)
            linear.bias.copy_(bias)
            norm.reset_parameters()
        for linear, layer_scale in ((block.attn.proj, block.ls1), (block.mlp.fc2, block.ls2)):
            weight, bias = _writing(linear, layer_scale, turn)
            linear.weight.copy_(turn @ torch.mul(*_levels(weight)))
            linear.bias.copy_(turn @ bias)
            for scale in layer_scale.parameters():
                scale.fill_(1)


class _Product:
    def __init__(
        self, weight: Tensor, bias: Tensor, device: torch.device, *, gelu: str = ""
    ) -> None:
        rounded, scales = _levels(weight)
        self._scales = scales[:, 0]
        self._bias = bias.to(device)
        self._gelu = gelu
        self._native = has_kernels(device)
        if self._native:
            shape = [1024, weight.shape[1]]
            self._weight = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), shape)
            self._zeros = torch.zeros(len(weight), dtype=torch.long)
        else:
            self._weight = (rounded * scales).to(device)

    def _multiply(self, levels: Tensor, step: float, zero: int, bias: Tensor | None) -> Tensor:
        """`levels` are cut to whole numbers, and each stands for (level - zero) * step."""
        if not self._native:
            result = F.linear((levels.floor() - zero) * step, self._weight, bias)
            return F.gelu(result, approximate=self._gelu) if self._gelu else result
        after: tuple[Any, ...] = ("gelu" if self._gelu else "none", [], self._gelu)
        # PyTorch has vector code for these two casts, and none for the direct one.
        whole = levels.to(torch.int16).to(torch.uint8)
        return torch.ops.onednn.qlinear_pointwise(
            whole,
            step,
            zero,
            self._weight,
            self._scales,
            self._zeros,
            bias,
            1.0,
            0,
            torch.float32,
            *after,
        )

    def of_normalised(self, x: Tensor, eps: float) -> Tensor:
        """The norm itself scales to 0..255. The half makes truncation round."""
        gain, middle = (x.new_full(x.shape[1:], value) for value in (127 / _RANGE, 128.5))
        levels = F.layer_norm(x, x.shape[1:], gain, middle, eps).clamp_(0, 255)
        return self._multiply(levels, _RANGE / 127, 128, self._bias)

    def added_to(self, residual: Tensor, x: Tensor, zero: int) -> Tensor:
        """Each token has its own scale, so an image's output does not depend on its batch."""
        high, low = x.amax(1, keepdim=True) / (255 - zero), x.amin(1, keepdim=True) / -zero
        step = torch.maximum(high, low).clamp_(min=1e-12)
        levels = x.mul_(1 / step).add_(zero + 0.5)
        return residual.addcmul_(self._multiply(levels, 1.0, zero, None), step).add_(self._bias)


def _attend(heads: Tensor) -> Tensor:
    """From [N, token, 3, head, width] to [N, token, head, width]."""
    return F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4)).transpose(1, 2)


def _attend_in_bfloat16(heads: Tensor) -> Tensor:
    """Two plain products are twice as fast there as the fused form. One image at a time, they stay
    in the CPU's cache, and always have the same shape."""
    attended = torch.empty_like(heads[:, :, 0])
    for image, result in zip(heads, attended, strict=True):
        query, key, value = image.bfloat16().permute(1, 2, 0, 3)
        scores = (query * query.shape[-1] ** -0.5) @ key.mT
        result.copy_((scores.softmax(-1) @ value).transpose(0, 1))
    return attended


class _Blocks(nn.Module):
    def __init__(
        self, blocks: list[Any], attend: Callable[[Tensor], Tensor], device: torch.device
    ) -> None:
        super().__init__()
        self._attend = attend
        self._heads = blocks[0].attn.num_heads
        self._eps = blocks[0].norm1.eps
        turn = _rotation(blocks[0].attn.qkv.in_features)
        self._turn = turn.to(device)
        self._products = [
            (
                _Product(*_reading(block.norm1, block.attn.qkv, turn), device),
                _Product(*_writing(block.attn.proj, block.ls1, turn), device),
                _Product(*_reading(block.norm2, block.mlp.fc1, turn), device, gelu=gelu_of(block)),
                _Product(*_writing(block.mlp.fc2, block.ls2, turn), device),
            )
            for block in blocks
        ]

    def forward(self, tokens: Tensor) -> Tensor:
        x = torch.cat([image @ self._turn for image in tokens])
        for qkv, project, expand, contract in self._products:
            heads = qkv.of_normalised(x, self._eps).view(*tokens.shape[:2], 3, self._heads, -1)
            x = project.added_to(x, self._attend(heads).reshape(len(x), -1), zero=128)
            # GELU is hardly ever negative, so most of the levels go to its positive side.
            x = contract.added_to(x, expand.of_normalised(x, self._eps), zero=24)
        return torch.stack([image @ self._turn.T for image in x.view(tokens.shape)])
