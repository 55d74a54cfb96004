"""The small CNN for 32-pixel images. The paper does not give its network, so this one is ours."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailmean._core.architecture import Architecture
from tailmean._nets.network import (
    Branch,
    Normalise,
    StandardiseChannels,
    parameter_count,
)

OPTIONS = {"pooled": True}
"""Of a new run. Format 1's network, which has none, is `_strided`."""


class Standardise(nn.Module):
    """Zero mean and unit contrast per image: exposure is the first thing a new camera changes."""

    def forward(self, x: Tensor) -> Tensor:
        x = x - x.mean((2, 3), keepdim=True)
        return x * torch.rsqrt(x.square().mean((1, 2, 3), keepdim=True) + 1e-3)


class Grid(nn.Module):
    """A 4x4 map, whatever the image size."""

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] == 4:
            return x
        # Apple's GPUs pool only to sizes that divide the input's.
        return F.adaptive_avg_pool2d(x.cpu() if x.device.type == "mps" else x, 4).to(x.device)


class Whitened(nn.Module):
    """A 3x3 convolution whose kernels are learned in a cosine basis over space and colour.

    Pictures have little energy in fine detail and in hue, so a plain kernel learns those last.
    Here their basis functions are scaled up, which whitens the input at no cost per pixel.
    """

    basis: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(channels, 27).uniform_(-1, 1) / math.sqrt(27))
        frequency = torch.arange(3) / 3
        waves = F.normalize((math.pi * (torch.arange(3) + 0.5) * frequency[:, None]).cos())
        detail = (0.08 + frequency.hypot(frequency[:, None])) ** 1.3
        gain = torch.tensor([1.0, 4.0, 4.0]).view(3, 1, 1) * detail
        self.register_buffer("basis", gain.view(27, 1) * waves.kron(waves).kron(waves))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, (self.weight @ self.basis).view(-1, 3, 3, 3), padding=1)


def _activated(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


def _convolution(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)


def _channels(architecture: Architecture, *usual: int) -> list[int]:
    return [max(8, 8 * round(architecture.options.get("width", 1.0) * n / 8)) for n in usual]


def small_cnn(architecture: Architecture, classes: int) -> Branch:
    if architecture.options.get("pooled"):
        return _pooled(architecture, classes)
    return _strided(architecture, classes)


def _pooled(architecture: Architecture, classes: int) -> Branch:
    a, b, c = _channels(architecture, 32, 64, 128)
    hidden = architecture.options.get("hidden", 128)
    # Where colour is the signal the last is turned off, and a cast is still taken out.
    start = Normalise(architecture), Standardise(), StandardiseChannels()
    grid = [Grid()] if architecture.image_size // 8 > 4 else []
    stages = [
        nn.Sequential(*start, Whitened(a), nn.MaxPool2d(2), *_activated(a)),
        nn.Sequential(_convolution(a, b), nn.MaxPool2d(2), *_activated(b)),
        nn.Sequential(_convolution(b, c), nn.MaxPool2d(2), *_activated(c)),
        nn.Sequential(*grid, _convolution(c, hidden), *_activated(hidden)),
    ]
    return Branch(stages, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), hidden, classes)


def _strided(architecture: Architecture, classes: int) -> Branch:
    a, b, c, d = _channels(architecture, 32, 64, 64, 128)
    hidden = architecture.options.get("hidden", 96)
    start = Normalise(architecture), Standardise()
    stages = [
        nn.Sequential(*start, _convolution(3, a, 5, 2), *_activated(a)),
        nn.Sequential(_convolution(a, b, 3, 2), *_activated(b), _convolution(b, c), *_activated(c)),
        nn.Sequential(_convolution(c, d, 3, 2), *_activated(d)),
    ]
    pool = nn.Sequential(Grid(), nn.Flatten(), nn.Linear(16 * d, hidden), nn.ReLU())
    return Branch(stages, pool, hidden, classes)


def widened(architecture: Architecture, classes: int, times: int) -> Architecture:
    """The same network, widened until it has `times` as many parameters."""

    def wider(hidden: int) -> Architecture:
        options = architecture.options | {"width": times**0.5, "hidden": hidden}
        return replace(architecture, options=options)

    with torch.device("meta"):
        one, two, member = (
            parameter_count(small_cnn(a, classes)) for a in (wider(1), wider(2), architecture)
        )
    return wider(1 + round((times * member - one) / (two - one)))
