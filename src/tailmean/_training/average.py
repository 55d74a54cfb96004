"""Averages of a network's weights. They watch the training and never change it."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tailmean._core.errors import InputError
from tailmean._nets.kernels.fused import lerp_all_


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


class MovingAverage:
    """The simple moving average of Arpit et al. (2022), Eq. 1.

    Call `update()` after each optimizer step. Up to step `start`, `module` has the online
    weights; from then on it has the exact mean of steps `start`, `start + every`, and so on.
    With `start=0` the initial weights are the first of them.

    Floating-point parameters and buffers are averaged, in float32 (or float64, where the network
    has it); other buffers are copied.

    Parameters
    ----------
    net : torch.nn.Module
        The network that is being trained. Move it to its device first.
    start : int, default 100
        The step at which averaging starts.
    every : int, default 1
        The number of steps between samples.

    Attributes
    ----------
    module : torch.nn.Module
        A copy of `net` in evaluation mode, which holds the average.

    Examples
    --------
    >>> average = tailmean.MovingAverage(net, start=100)
    >>> for batch in loader:
    ...     loss(net, batch).backward()
    ...     optimizer.step()
    ...     optimizer.zero_grad()
    ...     average.update()
    >>> validate(average.module)
    """

    def __init__(self, net: nn.Module, start: int = 100, every: int = 1) -> None:
        if start < 0 or every < 1:
            raise InputError(f"start must be 0 or more and every 1 or more, not {start}, {every}.")
        self.module = copy.deepcopy(net).eval().requires_grad_(False)
        for tensor in _tensors(self.module):
            tensor.grad = None
            if tensor.is_floating_point() and tensor.dtype != torch.float64:
                tensor.data = tensor.data.float()
        self._net, self._start, self._every, self._step = net, start, every, 0

    def update(self) -> None:
        """Count one optimizer step, and take in the network's weights if it is their turn."""
        self._step += 1
        weight = self._weight()
        if weight:
            blend(_tensors(self.module), _tensors(self._net), weight)

    def _weight(self) -> float:
        """The share of this step's online weights in the average."""
        earlier, between = divmod(max(self._step - self._start, 0), self._every)
        return 0.0 if between else 1 / (earlier + 1)

    def state_dict(self) -> dict[str, Any]:
        """Tensors from which `load_state_dict` continues the average."""
        weights = {f"module.{key}": value for key, value in self.module.state_dict().items()}
        return {"step": torch.tensor(self._step), **weights}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._step = int(state["step"])
        self.module.load_state_dict(
            {k.removeprefix("module."): v for k, v in state.items() if k.startswith("module.")}
        )


class ExponentialAverage(MovingAverage):
    """An EMA whose weights sum to one from the first step, so the initial network has none."""

    def __init__(self, net: nn.Module, decay: float) -> None:
        super().__init__(net, start=0)
        self._decay = decay

    def _weight(self) -> float:
        return (1 - self._decay) / (1 - self._decay**self._step)


@torch.no_grad()
def blend(averages: list[Tensor], values: list[Tensor], weight: float) -> None:
    """Move each average by `weight` towards its value, in place and in one fused call."""
    moved, targets = [], []
    for average, value in zip(averages, values, strict=True):
        if weight < 1 and average.is_floating_point():
            moved.append(average)
            targets.append(value if value.dtype == average.dtype else value.to(average.dtype))
        else:
            average.copy_(value)
    if moved:
        lerp_all_(moved, targets, weight)
