"""Build an architecture and cut it into a trunk and a branch."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tailmean._core.architecture import Architecture
from tailmean._core.errors import InputError
from tailmean._core.recipe import SMALL_CNN
from tailmean._nets.compact import Thin
from tailmean._nets.encoders import transformers_models, vit
from tailmean._nets.encoders.small_cnn import small_cnn
from tailmean._nets.network import (
    Branch,
    Normalise,
    Parts,
    Resample,
    StandardiseChannels,
    Trunk,
    place,
)
from tailmean._nets.patches import PatchBranch
from tailmean._nets.summaries import SUMMARIES, ProbedBranch, Summarise

PIXELS = "pixels"


class _Uncut(nn.Module):
    """A backbone whose insides are not known: pixels to one vector."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x).flatten(1)


class NoRandomWeights(TorchFunctionMode):
    """Leaves zeros where random weights would be drawn, which is most of a network's building.

    The meta device would also skip the buffers that are computed and never stored.
    """

    _DRAWS = (
        Tensor.uniform_,
        Tensor.normal_,
        nn.init.uniform_,
        nn.init.normal_,
        nn.init.kaiming_uniform_,
    )

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in self._DRAWS:
            return nn.init.zeros_(args[0] if args else kwargs["tensor"])
        if func is Tensor.erfinv_:  # The slow step of a truncated normal, which keeps zeros.
            return args[0]
        return func(*args, **kwargs)


def create(architecture: Architecture) -> Any:
    """The backbone in one piece, without a classifier. Its weights are yet to be loaded."""
    constructor = _constructor(architecture)
    # The caller's random stream is not ours to move.
    with torch.random.fork_rng(devices=[]), NoRandomWeights():
        return constructor(architecture).eval()


def _constructor(architecture: Architecture) -> Callable[[Architecture], nn.Module]:
    if architecture.name.startswith(transformers_models.PREFIX):
        return transformers_models.Encoder
    from tailmean._nets.encoders import timm_models  # timm takes as long to import as torch.

    return timm_models.create


def build(
    architecture: Architecture, classes: int, weights: Mapping[str, Tensor] | None = None
) -> tuple[Trunk, Branch]:
    """`weights` are the backbone's. Without them the caller loads a saved model's."""
    trunk, branch = _cut(architecture, classes, weights)
    if architecture.picture_size:
        trunk.resample = Resample(architecture.picture_shape, architecture.shape)
    return trunk, branch


def _cut(
    architecture: Architecture, classes: int, weights: Mapping[str, Tensor] | None
) -> tuple[Trunk, Branch]:
    if architecture.name == SMALL_CNN:
        return Trunk(), small_cnn(architecture, classes)
    if architecture.name == PIXELS:
        width = 3 * architecture.image_size**2
        trunk = Trunk(Normalise(architecture), nn.Flatten())
        return trunk, Branch([], nn.Identity(), width, classes)

    net = create(architecture)
    if weights is not None:
        net.load_state_dict(weights)
    summarise = None
    if architecture.summarise:  # Before `net` is taken apart.
        summarise = Summarise(net, quantised=architecture.pool_patches)
    stem, stages, pool, width, prefix, has_stages = _parts(net, architecture)
    if architecture.stages and not has_stages:
        raise InputError(
            f"The setting 'stages' shortens a ResNet or a ConvNeXt, not a {architecture.name}."
        )
    standardise = [StandardiseChannels()] if architecture.standardise else []
    stem = nn.Sequential(Normalise(architecture), *standardise, stem)
    blocks = [block for stage in stages for block in stage]
    tuned = architecture.tuned_blocks
    if tuned == -1:
        return Trunk(), Branch([stem, *(nn.Sequential(*s) for s in stages)], pool, width, classes)
    if tuned == 0 or not blocks:
        return Trunk(stem, *blocks, pool), Branch([], nn.Identity(), width, classes)
    if tuned > len(blocks):
        raise InputError(
            f"{architecture.name} has {len(blocks)} blocks, so tuned_blocks cannot be {tuned}. "
            "Use -1 for the whole network."
        )
    frozen = blocks[:-tuned]
    kind: Callable[..., Branch] = Branch
    if summarise is not None and prefix is not None:
        frozen.append(summarise)
        prefix += SUMMARIES
        kind = partial(PatchBranch, prefix=prefix) if architecture.pool_patches else ProbedBranch
    if architecture.compact and prefix is not None and not architecture.pool_patches:
        frozen.append(Thin(prefix))
    packs = architecture.compact and prefix is not None
    trunk = Trunk(stem, *frozen, prefix_tokens=prefix, packs=packs)
    return trunk, kind(blocks[-tuned:], pool, width, classes)


def _parts(net: nn.Module, architecture: Architecture) -> Parts:
    if not isinstance(net, transformers_models.Encoder):
        from tailmean._nets.encoders import timm_models

        parts = timm_models.cut(net, architecture)
        if parts:
            return parts
    whole = _Uncut(net)
    return Parts(whole, [], nn.Identity(), _width(whole, architecture.image_size))


@torch.no_grad()
def _width(net: nn.Module, size: int) -> int:
    try:
        width = net(torch.zeros(1, 3, size, size)).shape[1]
    except (RuntimeError, AssertionError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"This backbone does not take plain images of {size} px ({error}). "
            "Try another --image-size."
        ) from error
    # LeViT and its like cache what they compute from their weights until they are next trained.
    net.train().eval()
    return width


class Backbone:
    """An architecture with its pretrained `weights` (if any), cut for one family's members."""

    def __init__(self, architecture: Architecture, weights: Mapping[str, Tensor]) -> None:
        self.architecture = architecture
        self.weights = weights
        with torch.random.fork_rng(devices=[]):
            self.trunk, self._branch = build(architecture, 1, weights or None)
        self.tunes_features = len(self._branch.stages) > 0
        precision = architecture.trunk_precision
        if precision not in ("auto", "float32") and not vit.has_plain_blocks(self.trunk):
            raise InputError(
                f"trunk_precision={precision} needs a frozen trunk of a plain vision transformer, "
                "such as the fast preset's. Leave it out here."
            )

    @classmethod
    def around(cls, architecture: Architecture, trunk: Trunk) -> "Backbone":
        """A saved model's trunk, to compute features with. Its `weights` are the trunk's alone, so
        it gives no new member."""
        backbone = cls(architecture, {})
        backbone.trunk, backbone.weights = trunk, trunk.state_dict()
        return backbone

    def in_precision(self, precision: str) -> "Backbone":
        other = copy.copy(self)
        other.architecture = replace(self.architecture, trunk_precision=precision)
        return other

    def branch(self, classes: int, seed: int, device: torch.device) -> Branch:
        """A member at step 0. What is not pretrained is drawn from `seed`."""
        torch.default_generator.manual_seed(seed)
        if self.weights:
            branch = copy.deepcopy(self._branch)
            branch.new_head(classes)
        else:
            _, branch = build(self.architecture, classes)
        place(branch, device)
        return branch.eval()
