"""The one shape of every network: a frozen trunk, which may be empty, and a member's branch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tailmean._core.architecture import Architecture, Shape
from tailmean._nets.compact import as_floats, pack


class Parts(NamedTuple):
    """A backbone taken apart, in the order in which the parts are called."""

    stem: nn.Module
    stages: list[list[nn.Module]]
    """The blocks of each. Empty where the network cannot be cut, and `stem` is all of it."""
    pool: nn.Module
    width: int
    prefix_tokens: int | None = None
    """Where patch tokens may be dropped: how many tokens come before them."""
    has_stages: bool = False
    """Whether its stages are the network's own, of which `Architecture.stages` keeps the first."""


class Normalise(nn.Module):
    """[N, H, W, 3] in 0..255 to standardised [N, 3, H, W], channels last in memory."""

    scale: Tensor
    offset: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        mean, std = torch.tensor(architecture.mean), torch.tensor(architecture.std)
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("offset", -mean / std, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        x = torch.addcmul(self.offset, images.float().contiguous(), self.scale)
        x = x.permute(0, 3, 1, 2)
        return x.contiguous() if x.device.type == "mps" else x


class StandardiseChannels(nn.Module):
    """Zero mean and unit contrast in each channel of each image, which undoes a stain or a cast.

    `strength` is 0 where colour turns out to be the signal.
    """

    strength: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("strength", torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean((2, 3), keepdim=True)
        scaled = centred * torch.rsqrt(centred.square().mean((2, 3), keepdim=True) + 2e-3)
        return x + self.strength * (scaled - x)


class Resample(nn.Module):
    """From uint8 [N, H, W, 3] to another size, with a triangle filter.

    Its weights are multiples of 1/256, so float32 is exact and every runtime gives the same bytes.
    """

    down: Tensor
    across: Tensor

    def __init__(self, before: Shape, after: Shape) -> None:
        super().__init__()
        self.register_buffer("down", _triangle(before[0], after[0]), persistent=False)
        self.register_buffer("across", _triangle(before[1], after[1]), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        x = self.down @ images.permute(0, 3, 1, 2).float() @ self.across.T
        return x.round().permute(0, 2, 3, 1).to(torch.uint8)


def _triangle(before: int, after: int) -> Tensor:
    """[after, before] how much each pixel along one side takes of each old one."""
    ratio = before / after
    places = torch.arange(max(before, after), dtype=torch.float64) + 0.5
    distance = (places[:before] - ratio * places[:after, None]).abs() / max(ratio, 1)
    running = (1 - distance).clamp(min=0).cumsum(1)
    rounded = (256 * running / running[:, -1:]).round()
    return (rounded.diff(dim=1, prepend=torch.zeros(after, 1)) / 256).float()


class Trunk(nn.Module):
    """From uint8 [N, H, W, 3] to what the branches take. An empty trunk passes the bytes on."""

    def __init__(
        self, *layers: nn.Module, prefix_tokens: int | None = None, packs: bool = False
    ) -> None:
        super().__init__()
        self._packs = packs
        self.resample: nn.Module = nn.Identity()
        self.layers = nn.Sequential(*layers)
        self.prefix_tokens = prefix_tokens
        """Where the output is a ViT's tokens: how many come before the patches."""
        self.requires_grad_(False).eval()

    @property
    def empty(self) -> bool:
        return not len(self.layers)

    def forward(self, images: Tensor) -> Tensor:
        images = self.resample(images)
        if self.empty:
            return images
        limit = torch.finfo(torch.float16).max
        return self.layers(images).clamp(-limit, limit).half()

    def stored(self, output: Tensor) -> Tensor:
        """Its output as the cache holds it, which `as_floats` reads."""
        return pack(output) if self._packs else output


class Branch(nn.Module):
    """What a member trains: `stages`, then `pool` down to [N, width], then a linear head."""

    def __init__(
        self, stages: Sequence[nn.Module], pool: nn.Module, width: int, classes: int
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.pool = pool
        self.dropout = nn.Dropout(0.0)
        self.head = nn.Linear(width, classes)

    def new_head(self, classes: int) -> None:
        self.head = nn.Linear(self.head.in_features, classes)

    def load_head(self, fitted: Mapping[str, Tensor]) -> None:
        self.head.load_state_dict({key: fitted[key] for key in ("weight", "bias")})

    def features(self, x: Tensor, stage_outputs: list[Tensor] | None = None) -> Tensor:
        x = as_floats(x)
        for stage in self.stages:
            x = stage(x)
            if stage_outputs is not None:
                stage_outputs.append(x)
        return self.pool(x)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(self.dropout(features)).float()

    def logits(self, features: Tensor, x: Tensor) -> Tensor:
        """For the input `x`, whose `features` are at hand."""
        return self.classify(features)

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(self.features(x), x)


def parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def keep_colour(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, StandardiseChannels):
            layer.strength.zero_()


def batchnorms(module: nn.Module) -> list[nn.modules.batchnorm._BatchNorm]:
    return [m for m in module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]


def place(module: nn.Module, device: torch.device) -> None:
    """Channels last, except on Apple's GPUs, where that gives wrong results (PyTorch #175189)."""
    module.to(device)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and device.type != "mps":
            layer.to(memory_format=torch.channels_last)
