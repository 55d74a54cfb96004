"""Faster forms of networks that are no longer trained."""

import copy
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import TypeVar

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tailmean._nets.encoders.vit import has_plain_blocks
from tailmean._nets.kernels import bfloat16, int8
from tailmean._nets.network import Trunk, place

M = TypeVar("M", bound=nn.Module)


def for_inference(module: M, without: Iterable[nn.Module] = ()) -> M:
    """A frozen copy with each BatchNorm folded into the convolution before it."""
    module = copy.deepcopy(module, {id(part): nn.Identity() for part in without})
    module.eval().requires_grad_(False)
    for parent in list(module.modules()):
        # Only in these is the order of the children also the order of the calls.
        if type(parent) in (nn.Sequential, BasicBlock, Bottleneck):
            for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, second, nn.Identity())
    return module


def faster_precisions(trunk: Trunk, device: torch.device) -> list[str]:
    """Those that gain over float32 with this trunk on this device, the fastest first."""
    kernels = {"int8": int8.has_kernels(device), "bfloat16": bfloat16.has_kernels(device)}
    return [name for name, present in kernels.items() if present and has_plain_blocks(trunk)]


def precision_on(precision: str, device: torch.device) -> str:
    """What a trunk of this precision computes in here. int8 rounds alike on every device."""
    return "float32" if precision == "bfloat16" and not bfloat16.has_kernels(device) else precision


def trunk_batch(precision: str, device: torch.device) -> int:
    """On a CPU a few images keep the activations in its cache."""
    return 64 if device.type != "cpu" else 1 if precision == "bfloat16" else 4


def fast_trunk(trunk: Trunk, precision: str, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The trunk as training runs it for the cache, on any number of images."""
    fast, size = for_inference(trunk), trunk_batch(precision, device)
    if trunk.empty:
        fast.to(device)
        return lambda images: torch.cat([fast(part.to(device)) for part in images.split(64)])
    if precision == "int8":
        int8.quantise(fast, device)
    if precision_on(precision, device) == "bfloat16":
        bfloat16.convert(fast)
    place(fast, device)
    # Kernels are chosen by shape, so one shape makes an image's output its own. Products of whole
    # numbers are exact in any shape.
    padded = not (precision == "int8" and int8.has_kernels(device))

    @torch.no_grad()
    def run(images: Tensor) -> Tensor:
        outputs = []
        for part in images.to(device).split(size):
            padding = part.new_zeros((size - len(part)) * padded, *part.shape[1:])
            outputs.append(fast(torch.cat([part, padding]))[: len(part)])
        return torch.cat(outputs)

    return run


def in_float32(trunk: Trunk, images: Tensor) -> Tensor:
    """The trunk's output without the cache's rounding to float16, which a last bit can tip."""
    images = trunk.resample(images)
    if trunk.empty:
        return images
    limit = torch.finfo(torch.float16).max  # The branches were trained on nothing larger.
    return trunk.layers(images).clamp(-limit, limit)


def float32_trunk(trunk: Trunk, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The trunk as a saved model runs it, on any number of images. It rounds nothing."""
    fast = for_inference(trunk)
    place(fast, device)
    size = trunk_batch("float32", device)

    @torch.no_grad()
    def run(images: Tensor) -> Tensor:
        return torch.cat([in_float32(fast, part) for part in images.to(device).split(size)])

    return run
