"""timm's networks: found by name or by their files, built, and cut into blocks."""

import difflib
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from timm.layers import LayerNorm
from timm.models.convnext import ConvNeXt
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from tailmean._core.architecture import Architecture
from tailmean._core.errors import InputError
from tailmean._core.resize import grid_of
from tailmean._nets.encoders import hub, vit
from tailmean._nets.encoders.checkpoint import (
    Checkpoint,
    Preprocessing,
    Pretrained,
    Weights,
    read_weights,
)
from tailmean._nets.encoders.converted import USUAL_SIZE
from tailmean._nets.network import Parts

_CHOICES = (
    "Valid choices: a timm name (such as resnet50.a1_in1k), a repository of the Hugging Face hub "
    "(such as facebook/dinov2-base), small-cnn, or a local weights file or folder."
)
_NOT_OF_THE_NETWORK = (
    "pretrained",
    "pretrained_cfg",
    "pretrained_cfg_overlay",
    "checkpoint_path",
    "num_classes",
)
"""The arguments of `timm.create_model` that would load other files, or add a head."""


def create(architecture: Architecture) -> Any:
    """Without a classifier. Two options are ours, for what timm takes in no form that JSON has."""
    if not timm.is_model(architecture.name):
        raise InputError(f"timm {timm.__version__} has no network {architecture.name}.")
    options = {
        key: value for key, value in architecture.options.items() if key not in _NOT_OF_THE_NETWORK
    }
    if "norm_eps" in options and architecture.name.startswith("vit_"):
        options["norm_layer"] = partial(LayerNorm, eps=options.pop("norm_eps"))
    stem_channels = options.pop("stem_channels", 0)
    if stem_channels:  # Only a ResNet's deep stem can have another width than 64.
        options |= {"stem_type": "deep", "stem_width": stem_channels // 2}
    net = timm.create_model(architecture.name, num_classes=0, **options)
    if stem_channels:
        net.conv1 = nn.Conv2d(3, stem_channels, 7, stride=2, padding=3, bias=False)
    return net


def cut(net: Any, architecture: Architecture) -> Parts | None:
    """None for a network whose insides are not known."""
    width = getattr(net, "head_hidden_size", None) or net.num_features
    if type(net) is VisionTransformer:
        return Parts(*vit.cut(net), width, net.num_prefix_tokens)
    if architecture.cut_relatives:
        # Tokens cannot be dropped where blocks know them by their positions.
        prefix = net.num_prefix_tokens if getattr(net, "rope", None) is None else None
        return Parts(*vit.cut_relative(net, architecture.image_size), width, prefix)
    if type(net) is ResNet:
        first = list(net.conv1) if isinstance(net.conv1, nn.Sequential) else [net.conv1]
        stem = nn.Sequential(*first, net.bn1, net.act1, net.maxpool)
        described: list[Any] = net.feature_info[1:]  # The first is the stem.
        if architecture.stages:
            described = described[: architecture.stages]
        stages = [list(net.get_submodule(stage["module"]).children()) for stage in described]
        return Parts(stem, stages, net.global_pool, described[-1]["num_chs"], has_stages=True)
    if type(net) is ConvNeXt and architecture.stages:  # In formats 1 and 2 it was not cut.
        return _cut_convnext(net, architecture.stages)
    return None


def _cut_convnext(net: Any, count: int) -> Parts:
    stages: list[list[nn.Module]] = []
    for stage in net.stages[:count]:
        first, *others = stage.blocks
        stages.append([nn.Sequential(stage.downsample, first), *others])
    if count == len(net.stages):
        pool = nn.Sequential(net.norm_pre, net.head)
        return Parts(net.stem, stages, pool, net.head_hidden_size, has_stages=True)
    width = net.feature_info[count - 1]["num_chs"]
    # Its own last norm is for its last stage's channels.
    pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LayerNorm(width))
    return Parts(net.stem, stages, pool, width, has_stages=True)


def completed(architecture: Architecture, net: nn.Module) -> Architecture:
    """With what only the built network can tell."""
    if type(net) is ConvNeXt:
        architecture = replace(architecture, stages=architecture.stages or len(net.stages))
    relative = vit.is_relative(net)
    caches_tokens = architecture.tuned_blocks > 0 and (relative or type(net) is VisionTransformer)
    compact = caches_tokens and architecture.trunk_precision == "auto"
    one_block = architecture.tuned_blocks == 1 and type(net) is VisionTransformer
    summarise = architecture.summarise and one_block
    return replace(
        architecture,
        cut_relatives=relative,
        compact=compact,
        summarise=summarise,
        pool_patches=architecture.pool_patches and summarise,
    )


def with_aspect(architecture: Architecture, net: Any, aspect: float) -> Architecture:
    """A plain ViT with its patches in another grid. Any other network stays square."""
    if aspect == 1 or type(net) is not VisionTransformer:
        return architecture
    patch = net.patch_embed.patch_size[0]
    height, width = (patch * side for side in grid_of(architecture.image_size, aspect, patch))
    options = architecture.options | {"img_size": [height, width]}
    return replace(architecture, options=options, image_size=height, image_width=width)


def size_options(name: str, image_size: int) -> dict[str, int]:
    """For a network that is built for one image size."""
    fixed = timm.get_pretrained_cfg_value(name, "fixed_input_size")
    return {"img_size": image_size} if fixed else {}


def is_registered(name: str) -> bool:
    """Whether timm knows this architecture, and the tag that may follow it."""
    try:
        return timm.is_model(name) and timm.get_pretrained_cfg(name) is not None
    except RuntimeError:  # A known architecture with an unknown tag.
        return False


def by_name(name: str, revision: str, backbone: str) -> Pretrained:
    """The weights that timm publishes under this name."""
    config = _registered_config(name)
    repository = config.get("hf_hub_id")
    if not (repository or config.get("url")):
        raise InputError(f"timm has no pretrained weights for '{backbone}'. {_CHOICES}")
    if revision and not repository:
        raise InputError(
            f"The weights of {name} are not on the Hugging Face hub, so they have no commit that "
            f"could be pinned. Leave out @{revision}, or give a local weights file."
        )
    own_repository = f"timm/{config['architecture']}.{config.get('tag')}"
    with hub.hub_errors(backbone):
        if repository == own_repository and not config.get("hf_hub_filename"):
            file = hub.download(own_repository, revision)
            weights, commit = read_weights(file), file.parent.name
        else:  # Weights in another project's layout, which timm knows how to convert.
            pin = {"hf_hub_id": f"{repository}@{revision}"} if revision else None
            net = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=pin)
            weights, commit = net.state_dict(), _cached_commit(config, revision)
    return replace(_pretrained(config, {}, weights), revision=commit)


def _cached_commit(config: Mapping[str, Any], revision: str) -> str:
    """Of the file that timm has just fetched. Empty where that did not come from the hub."""
    if config.get("hf_hub_id"):
        for name in ("model.safetensors", config.get("hf_hub_filename") or "pytorch_model.bin"):
            file = try_to_load_from_cache(config["hf_hub_id"], name, revision=revision or None)
            if isinstance(file, str):
                return Path(file).parent.name
    return revision


def read(checkpoint: Checkpoint, architecture: str) -> Pretrained:
    """Weights that `architecture`, timm's `config.json` or the file's name says the network of."""
    file, described = checkpoint.file, checkpoint.config
    named = [name for name in (file.stem, file.parent.name) if timm.is_model(name)]
    name = architecture or described.get("architecture") or next(iter(named), None)
    if not name:
        raise InputError(
            f"Nothing says which network {file} is for. Name it, such as "
            "--set architecture=resnet18, or put the config.json of timm or transformers beside it."
        )
    # timm's older files have these settings at the top.
    config = _registered_config(name) | described.get("pretrained_cfg", described)
    config["architecture"] = name.partition(".")[0]
    return _pretrained(config, described.get("model_args") or {}, checkpoint.weights)


def _pretrained(config: Mapping[str, Any], options: dict[str, Any], weights: Weights) -> Pretrained:
    name, own_size = config["architecture"], config["input_size"][-1]
    resizable = not config.get("fixed_input_size") or name.startswith(("vit_", "deit"))
    preprocessing = Preprocessing(
        mean=config["mean"],
        std=config["std"],
        interpolation=config["interpolation"],
        size=min(own_size, USUAL_SIZE) if resizable else own_size,
    )
    return Pretrained(name=name, options=options, weights=weights, preprocessing=preprocessing)


def _registered_config(name: str) -> dict[str, Any]:
    config = timm.get_pretrained_cfg(name) if is_registered(name) else None
    if config is None:
        near = difflib.get_close_matches(name, timm.list_pretrained(), n=3, cutoff=0.5)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        raise InputError(f"Unknown backbone '{name}', and no such file.{hint} {_CHOICES}")
    return {**config.to_dict(), "architecture": name.partition(".")[0]}


def fit(weights: Weights, net: nn.Module, backbone: str, architecture: Architecture) -> Weights:
    """Every tensor that the network needs. Only a classifier may be left over."""
    patches: Any = getattr(net, "patch_embed", None)
    if not min(getattr(patches, "grid_size", None) or [1]):
        raise InputError(f"{backbone} needs an --image-size of {patches.patch_size[0]} or more.")
    size = architecture.image_size
    refusal = f"The weights of {backbone} do not fit {architecture.name} at {size} px"
    # timm's own filter converts other layouts, and resizes position embeddings.
    convert = getattr(sys.modules[type(net).__module__], "checkpoint_filter_fn", None)
    try:
        fitted = convert(dict(weights), net) if convert else weights
        missing, extra = net.load_state_dict(fitted, strict=False)
    except (RuntimeError, KeyError, ValueError, AssertionError, AttributeError) as error:
        raise InputError(f"{refusal}: {str(error).splitlines()[-1].strip()}") from error
    classifiers = timm.get_pretrained_cfg_value(architecture.name, "classifier") or ()
    if isinstance(classifiers, str):
        classifiers = (classifiers,)
    heads = ("classifier", *(name.partition(".")[0] for name in classifiers))
    wrong = missing + [key for key in extra if not key.startswith(heads)]
    if wrong:
        raise InputError(f"{refusal}: {len(wrong)} tensors differ, such as {wrong[0]}.")
    return net.state_dict()
