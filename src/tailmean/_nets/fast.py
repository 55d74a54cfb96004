"""Faster forms of networks that are no longer trained."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import torch
import torch.nn.functional as F
from timm.models.resnet import BasicBlock, Bottleneck
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tailmean._nets.int8 import Int8Linear
from tailmean._nets.network import Trunk, place
from tailmean._nets.vit import is_plain

M = TypeVar("M", bound=nn.Module)


def for_inference(module: M) -> M:
    """A frozen copy with each BatchNorm folded into the convolution before it."""
    module = copy.deepcopy(module).eval().requires_grad_(False)
    for parent in list(module.modules()):
        # Only in these is the order of the children also the order of the calls.
        if type(parent) in (nn.Sequential, BasicBlock, Bottleneck):
            for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, second, nn.Identity())
    return module


class _PackedLinear:
    """A oneDNN product with its weights laid out beforehand, and GELU applied on the way out."""

    def __init__(self, weight: Tensor, bias: Tensor, *, gelu: bool = False) -> None:
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 1024)
        self._bias, self._after = bias, ("gelu", [], "none") if gelu else ("none", [], "")

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, *self._after)


class _FusedBlock(nn.Module):
    """A ViT block for a CPU, with the norms' gains and the layer scales folded into the weights."""

    def __init__(self, block: Block, int8: bool) -> None:
        super().__init__()
        self._heads, self._eps = block.attn.num_heads, block.norm1.eps
        kind = Int8Linear if int8 else _PackedLinear

        def after(norm: nn.LayerNorm, linear: nn.Linear, gelu: bool) -> Callable[[Tensor], Tensor]:
            bias = linear.bias + linear.weight @ norm.bias
            return kind(linear.weight * norm.weight, bias, gelu=gelu)

        def before(linear: nn.Linear, layer_scale: nn.Module) -> Callable[[Tensor], Tensor]:
            scale = layer_scale(torch.ones(linear.out_features))
            return kind(linear.weight * scale[:, None], linear.bias * scale)

        self._qkv = after(block.norm1, block.attn.qkv, gelu=False)
        self._project = before(block.attn.proj, block.ls1)
        self._expand = after(block.norm2, block.mlp.fc1, gelu=True)
        self._contract = before(block.mlp.fc2, block.ls2)

    def forward(self, x: Tensor) -> Tensor:
        count, tokens, width = x.shape
        x = x.reshape(-1, width)
        qkv = self._qkv(F.layer_norm(x, (width,), eps=self._eps))
        heads = qkv.view(count, tokens, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(len(x), -1)
        x = self._project(attended).add_(x)
        x = self._contract(self._expand(F.layer_norm(x, (width,), eps=self._eps))).add_(x)
        return x.view(count, tokens, width)


def _fusable(block: nn.Module) -> bool:
    if not (isinstance(block, Block) and is_plain(block)):
        return False
    activation = block.mlp.act
    return (
        type(activation).__name__ == "GELU" and getattr(activation, "approximate", "none") == "none"
    )


def has_onednn(device: torch.device) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and x86 and torch.backends.mkldnn.is_available()


def supports_int8(trunk: Trunk) -> bool:
    return any(_fusable(layer) for layer in trunk.layers)


def fast_trunk(trunk: Trunk, precision: str, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The trunk that both training and prediction run, on any number of images."""
    if trunk.empty:
        return lambda images: images.to(device)
    fast = for_inference(trunk)
    place(fast, device)
    if has_onednn(device):
        for i, layer in enumerate(fast.layers):
            if isinstance(layer, Block) and _fusable(layer):
                fast.layers[i] = _FusedBlock(layer, precision == "int8")
    # On a CPU a few images keep the activations in its cache.
    size = 4 if device.type == "cpu" else 64

    @torch.no_grad()
    def run(images: Tensor) -> Tensor:
        outputs = []
        for part in images.to(device).split(size):
            # Kernels are chosen by shape. One shape makes an image's output its own.
            padding = part.new_zeros(size - len(part), *part.shape[1:])
            outputs.append(fast(torch.cat([part, padding]))[: len(part)])
        return torch.cat(outputs)

    return run
