"""Build an architecture and cut it into a trunk and a branch."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import timm
import torch
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from tailmean._core.errors import InputError
from tailmean._core.recipe import SMALL_CNN
from tailmean._nets.compact import Thin
from tailmean._nets.encoders import vit
from tailmean._nets.encoders.small_cnn import small_cnn
from tailmean._nets.network import (
    Architecture,
    Branch,
    Normalise,
    Resample,
    StandardiseChannels,
    Trunk,
    place,
)

PIXELS = "pixels"


class _Uncut(nn.Module):
    """A backbone whose insides are not known: pixels to one vector."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x).flatten(1)


def create(architecture: Architecture) -> Any:
    """The timm network, without a classifier and with random weights."""
    with torch.random.fork_rng(devices=[]):  # The caller's random stream is not ours to move.
        return timm.create_model(architecture.name, num_classes=0, **architecture.options).eval()


def build(
    architecture: Architecture, classes: int, weights: Mapping[str, Tensor] | None = None
) -> tuple[Trunk, Branch]:
    """`weights` are the backbone's. Without them the caller loads a saved model's."""
    trunk, branch = _cut(architecture, classes, weights)
    if architecture.picture_size:
        trunk.resample = Resample(architecture.picture_size, architecture.image_size)
    return trunk, branch


def _cut(
    architecture: Architecture, classes: int, weights: Mapping[str, Tensor] | None
) -> tuple[Trunk, Branch]:
    if architecture.name == SMALL_CNN:
        return Trunk(), small_cnn(architecture, classes)
    if architecture.name == PIXELS:
        width = 3 * architecture.image_size**2
        return Trunk(Normalise(architecture), nn.Flatten()), Branch(
            [], nn.Identity(), width, classes
        )

    net = create(architecture)
    if weights is not None:
        net.load_state_dict(weights)
    width = getattr(net, "head_hidden_size", None) or net.num_features
    prefix, tuned = None, architecture.tuned_blocks
    stem: nn.Module
    pool: nn.Module
    if type(net) is VisionTransformer:
        prefix = net.num_prefix_tokens
        stem, stages, pool = vit.cut(net)
    elif architecture.cut_relatives:
        # Tokens cannot be dropped where blocks know them by their positions.
        prefix = net.num_prefix_tokens if getattr(net, "rope", None) is None else None
        stem, stages, pool = vit.cut_relative(net, architecture.image_size)
    elif type(net) is ResNet:
        deep = isinstance(net.conv1, nn.Sequential)
        stem = nn.Sequential(*(net.conv1 if deep else [net.conv1]), net.bn1, net.act1, net.maxpool)
        stages = [list(net.get_submodule(f"layer{n}").children()) for n in range(1, 5)]
        pool = net.global_pool
        if architecture.stages:
            stages = stages[: architecture.stages]
            width = cast(int, net.feature_info[architecture.stages]["num_chs"])
    else:
        stem, stages, pool, tuned = _Uncut(net), [], nn.Identity(), min(tuned, 0)
        width = _width(stem, architecture.image_size)

    if architecture.stages and type(net) is not ResNet:
        raise InputError(f"The setting 'stages' shortens a ResNet, not a {architecture.name}.")
    standardise = [StandardiseChannels()] if architecture.standardise else []
    stem = nn.Sequential(Normalise(architecture), *standardise, stem)
    blocks = [block for stage in stages for block in stage]
    if tuned == -1:
        return Trunk(), Branch([stem, *(nn.Sequential(*s) for s in stages)], pool, width, classes)
    if tuned == 0:
        return Trunk(stem, *blocks, pool), Branch([], nn.Identity(), width, classes)
    if tuned > len(blocks):
        raise InputError(
            f"{architecture.name} has {len(blocks)} blocks, so tuned_blocks cannot be {tuned}. "
            "Use -1 for the whole network."
        )
    thin = [Thin(prefix)] if architecture.compact and prefix is not None else []
    trunk = Trunk(stem, *blocks[:-tuned], *thin, prefix_tokens=prefix)
    return trunk, Branch(blocks[-tuned:], pool, width, classes)


@torch.no_grad()
def _width(net: nn.Module, size: int) -> int:
    try:
        return net(torch.zeros(1, 3, size, size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"This backbone does not take images of {size} px ({error}). Try another --image-size."
        ) from error


class Backbone:
    """An architecture with its pretrained `weights` (if any), cut for one family's members."""

    def __init__(self, architecture: Architecture, weights: Mapping[str, Tensor]) -> None:
        self.architecture, self.weights = architecture, weights
        with torch.random.fork_rng(devices=[]):
            self.trunk, self._branch = build(architecture, 1, weights or None)
        self.tunes_features = len(self._branch.stages) > 0
        precision = architecture.trunk_precision
        if precision in ("int8", "bfloat16") and not vit.has_plain_blocks(self.trunk):
            raise InputError(
                f"trunk_precision={precision} needs a frozen trunk of a plain vision transformer, "
                "such as the fast preset's. Leave it out here."
            )

    def in_precision(self, precision: str) -> "Backbone":
        other = copy.copy(self)
        other.architecture = replace(self.architecture, trunk_precision=precision)
        return other

    def branch(self, classes: int, seed: int, device: torch.device) -> Branch:
        """A member at step 0. What is not pretrained is drawn from `seed`."""
        torch.default_generator.manual_seed(seed)
        if self.weights:
            branch = copy.deepcopy(self._branch)
            branch.head = nn.Linear(branch.head.in_features, classes)
        else:
            _, branch = build(self.architecture, classes)
        place(branch, device)
        return branch.eval()
