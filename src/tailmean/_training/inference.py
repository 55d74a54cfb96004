"""Run networks over rows without training them."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailmean._core.manifest import Rows
from tailmean._features.batches import Batches
from tailmean._features.cache import RowCache
from tailmean._nets.compact import as_floats
from tailmean._nets.network import Branch, batchnorms

M = TypeVar("M", bound=nn.Module)
_REFRESH_BATCHES = 20


@torch.no_grad()
def run_over(
    nets: Sequence[Callable[[Tensor], Tensor]], cache: RowCache, rows: Rows
) -> list[Tensor]:
    """Each network's outputs [row, ...], on the CPU. A row is read once for all of them."""
    outputs: list[list[Tensor]] = [[] for _ in nets]
    for start in range(0, max(len(rows), 1), cache.batch):
        # Without rows, the example gives the empty result its shape.
        inputs = as_floats(cache[rows[start : start + cache.batch]] if len(rows) else cache.example)
        for net, parts in zip(nets, outputs, strict=True):
            parts.append(net(inputs))
    return [torch.cat(parts)[: len(rows)].cpu() for parts in outputs]


def quarters(net: Branch) -> Callable[[Tensor], Tensor]:
    """A convolutional branch's last stage, pooled over each quarter of the image, or else the
    branch's own features. Pretraining makes a mean over the whole image blind to a mirror."""

    def describe(inputs: Tensor) -> Tensor:
        stages: list[Tensor] = []
        pooled = net.features(inputs, stages)
        if len(stages) < 2 or stages[-1].ndim != 4:
            return pooled
        return F.adaptive_avg_pool2d(stages[-1].cpu(), 2).flatten(1)

    return describe


@torch.no_grad()
def with_fresh_statistics(net: M, inputs: Iterable[Tensor]) -> M:
    """A copy whose BatchNorm statistics are measured: a mean of statistics is not the statistics
    of the mean weights."""
    net = copy.deepcopy(net).eval()
    for norm in batchnorms(net):
        norm.reset_running_stats()
        norm.momentum = None
        norm.train()
    for batch in inputs:
        net(batch)
    return net.eval()


def refreshed(net: M, batches: Batches) -> M:
    return with_fresh_statistics(net, (batches.at(i + 1).inputs for i in range(_REFRESH_BATCHES)))
