"""Faster forms of networks that are no longer trained."""

import copy
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tailmean._nets.encoders.vit import has_plain_blocks
from tailmean._nets.kernels import bfloat16, int8
from tailmean._nets.network import Trunk, place

M = TypeVar("M", bound=nn.Module)
_TIMM_IN_ORDER = ("timm.models.resnet.BasicBlock", "timm.models.resnet.Bottleneck")
"""By name, because timm takes as long to import as torch, and a small CNN does without it."""
_WITHOUT_BFLOAT16 = {"bfloat16": "float32", "mixed": "int8"}


def _calls_children_in_order(module: nn.Module) -> bool:
    kind = type(module)
    return kind is nn.Sequential or f"{kind.__module__}.{kind.__name__}" in _TIMM_IN_ORDER


def for_inference(module: M, without: Iterable[nn.Module] = (), *, sharing: bool = False) -> M:
    """A frozen copy with each BatchNorm folded into the convolution before it.

    `sharing` is for weights that nobody will change: the copy then uses their memory.
    """
    stand_ins: dict[int, Any] = {id(part): nn.Identity() for part in without}
    if sharing:
        stand_ins |= {id(p): nn.Parameter(p.data, requires_grad=False) for p in module.parameters()}
    module = copy.deepcopy(module, stand_ins)
    module.eval().requires_grad_(False)
    for parent in list(module.modules()):
        if _calls_children_in_order(parent):
            for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
                if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                    setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, second, nn.Identity())
    return module


def faster_precisions(trunk: Trunk, device: torch.device) -> list[str]:
    """Those that gain over float32 with this trunk on this device, the fastest first."""
    kernels = {"int8": int8.has_kernels(device), "bfloat16": bfloat16.has_kernels(device)}
    kernels = {"mixed": all(kernels.values()), **kernels}
    return [name for name, present in kernels.items() if present and has_plain_blocks(trunk)]


def precision_on(precision: str, device: torch.device) -> str:
    """What a trunk of this precision computes in here. int8 rounds alike on every device."""
    return (
        precision if bfloat16.has_kernels(device) else _WITHOUT_BFLOAT16.get(precision, precision)
    )


def trunk_batch(precision: str, device: torch.device) -> int:
    """On a CPU a few images keep the activations in its cache."""
    if device.type != "cpu":
        return 64
    return 1 if precision == "bfloat16" else 4


def fast_trunk(trunk: Trunk, precision: str, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The trunk as training runs it for the cache, on any number of images."""
    fast = for_inference(trunk)
    size = trunk_batch(precision, device)
    if trunk.empty:
        fast.to(device)
        return lambda images: torch.cat([fast(part.to(device)) for part in images.split(64)])
    precision = precision_on(precision, device)
    if precision in int8.PRECISIONS:
        int8.quantise(fast, device, mixed=precision == "mixed")
    if precision == "bfloat16":
        bfloat16.convert(fast)
    place(fast, device)
    # Kernels are chosen by shape, so one shape makes an image's output its own. Products of whole
    # numbers are exact in any shape.
    padded = not (precision in int8.PRECISIONS and int8.has_kernels(device))

    @torch.no_grad()
    def run(images: Tensor) -> Tensor:
        if padded:
            return in_full_batches(fast, images.to(device), size)
        return torch.cat([fast(part) for part in images.to(device).split(size)])

    return run


def in_full_batches(trunk: Callable[[Tensor], Tensor], images: Tensor, size: int) -> Tensor:
    """The last batch is filled up with blank images."""
    outputs = []
    for part in images.split(size):
        padding = part.new_zeros(size - len(part), *part.shape[1:])
        outputs.append(trunk(torch.cat([part, padding]))[: len(part)])
    return torch.cat(outputs)


def in_float32(trunk: Trunk, images: Tensor) -> Tensor:
    """The trunk's output without the cache's rounding to float16, which a last bit can tip."""
    images = trunk.resample(images)
    if trunk.empty:
        return images
    limit = torch.finfo(torch.float16).max  # The branches were trained on nothing larger.
    return trunk.layers(images).clamp(-limit, limit)


def float32_trunk(trunk: Trunk, device: torch.device) -> Callable[[Tensor], Tensor]:
    """The trunk as a saved model runs it, on any number of images. It rounds nothing."""
    fast = for_inference(trunk, sharing=True)
    place(fast, device)
    size = trunk_batch("float32", device)

    @torch.no_grad()
    def run(images: Tensor) -> Tensor:
        return torch.cat([in_float32(fast, part) for part in images.to(device).split(size)])

    return run
