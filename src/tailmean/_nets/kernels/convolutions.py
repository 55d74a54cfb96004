"""Reroutes a CNN's convolutions, and what stands between them, to forms that are faster."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tailmean._nets.kernels import depthwise, winograd


def fast_convolutions(net: nn.Module, device: torch.device) -> AbstractContextManager[Any]:
    """Within it, `net` and its copies take the faster forms wherever that pays."""
    weights = [layer.weight for layer in net.modules() if isinstance(layer, nn.Conv2d)]
    suitable = any(winograd.suits(weight) or depthwise.suits(weight) for weight in weights)
    return _Rerouted() if suitable and _pays(device) else nullcontext()


def _pays(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _winograd_pays() -> bool:
    """With wider vectors, or in bfloat16, oneDNN's own convolution is faster."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2" and not torch.is_autocast_enabled(
        "cpu"
    )


def _faster_form(x: Tensor, weight: Tensor, arguments: Sequence[Any]) -> Any:
    if x.ndim != 4 or weight.dtype != torch.float32:
        return None
    if arguments == winograd.PLAIN and winograd.suits(weight) and _winograd_pays():
        return winograd.Convolution if winograd.gains(len(x), *x.shape[2:]) else None
    trained = torch.is_grad_enabled() and weight.requires_grad
    if trained and depthwise.suits(weight) and arguments == depthwise.arguments(len(weight)):
        return depthwise.Convolution
    return None


class _Rerouted(TorchFunctionMode):
    """The layers stay as they are, so copies, averages and exports of them know nothing of this."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is F.conv2d and args[3:] and (form := _faster_form(args[0], args[1], args[3:])):
            kind = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
            y = form.apply(args[0].to(kind), args[1].to(kind))
            return y if args[2] is None else y + args[2].to(kind)[:, None, None]
        if func is F.gelu and _is_coarse(args[0]) and args[0].ndim == 4:
            # oneDNN's form, which is twice as fast, takes only a tensor that looks contiguous.
            return func(args[0].permute(0, 2, 3, 1), **kwargs or {}).permute(0, 3, 1, 2)
        if func is F.layer_norm and _is_coarse(args[0]):
            # On a few channels it is four times as fast in float32, with both casts.
            return func(args[0].float(), *args[1:], **kwargs or {}).to(args[0].dtype)
        return func(*args, **kwargs or {})


def _is_coarse(x: Tensor) -> bool:
    return x.dtype == torch.bfloat16 and torch.is_autocast_enabled("cpu")
