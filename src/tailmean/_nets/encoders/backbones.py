"""Find a backbone's pretrained weights and its preprocessing. Never random weights instead."""

import difflib
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import list_pretrained, load_state_dict
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._core.recipe import SMALL_CNN, Family
from tailmean._nets.build import PIXELS, create
from tailmean._nets.encoders import siglip, small_cnn, vit
from tailmean._nets.encoders.hub import download, hub_errors
from tailmean._nets.network import Architecture

Weights = dict[str, Tensor]

_DINOV2_WIDTHS = {384: "small", 768: "base", 1024: "large"}
_DINOV2_CONFIG = {
    "mean": IMAGENET_DEFAULT_MEAN,
    "std": IMAGENET_DEFAULT_STD,
    "interpolation": "bicubic",
    "input_size": (3, 224, 224),
}
_DINOV2_KEYS = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.attention.query": "attn.qkv",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}
_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt")
_CHOICES = (
    "Valid choices: a timm name (such as resnet50.a1_in1k), facebook/dinov2-small, -base or "
    "-large, small-cnn, or a local weights file or folder."
)


def load_backbone(family: Family, main: Architecture | None = None) -> tuple[Architecture, Weights]:
    """The architecture at the family's image size, and weights that fit it exactly.

    A family beside the `main` one starts from that one's picture, so an image is decoded once.
    """
    architecture, weights = _load(family)
    if main:
        size = main.image_size * (main.image_size != architecture.image_size)
        architecture = replace(architecture, picture_size=size, interpolation=main.interpolation)
    return architecture, weights


def embed_texts(backbone: str, revision: str, texts: Sequence[str]) -> Tensor:
    """[text, width], in the space of the backbone's pooled image features."""
    folder, names = as_path(backbone, "backbone"), ("model.safetensors", "tokenizer.json")
    if backbone.partition("@")[0] == siglip.REPOSITORY and not folder.exists():
        with hub_errors(backbone):
            weights, tokenizer = (download(siglip.REPOSITORY, revision, name) for name in names)
    else:
        weights, tokenizer = (folder / name for name in names)
    if not (weights.is_file() and tokenizer.is_file() and siglip.is_siglip(weights)):
        raise InputError(
            f"A head that starts from class names needs {siglip.REPOSITORY}, or a folder with its "
            f"{' and '.join(names)}. {backbone} is neither."
        )
    return siglip.embed_texts(weights, tokenizer, texts)


def _load(family: Family) -> tuple[Architecture, Weights]:
    backbone = family.backbone
    if backbone in (SMALL_CNN, PIXELS):
        options, tuned = (dict(small_cnn.OPTIONS), -1) if backbone == SMALL_CNN else ({}, 0)
        plain = Architecture(
            name=backbone, options=options, image_size=family.image_size or 32, mean=[0.5] * 3,
            std=[0.25] * 3, interpolation="bilinear", tuned_blocks=tuned,
            trunk_precision=family.trunk_precision,
        )  # fmt: skip
        return plain, {}

    path = as_path(backbone, "backbone")
    if path.exists():
        name, config, weights = _from_disk(path, family.architecture)
    else:
        name, config, weights = _from_hub(backbone)

    native = config["input_size"][-1]
    resizable = not config.get("fixed_input_size") or name.startswith(("vit_", "deit"))
    size = family.image_size or (min(native, 224) if resizable else native)
    sized = timm.get_pretrained_cfg_value(name, "fixed_input_size")
    architecture = Architecture(
        name=name,
        options={**config.get("model_args", {}), **({"img_size": size} if sized else {})},
        image_size=size,
        mean=list(config["mean"]),
        std=list(config["std"]),
        interpolation=config["interpolation"],
        tuned_blocks=family.tuned_blocks,
        trunk_precision=family.trunk_precision,
        stages=family.stages,
        revision=config.get("revision", ""),
        standardise=family.standardise,
    )
    try:
        net = create(architecture)
    except (AssertionError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot build {backbone} for {size} px: {error}") from error
    relative = vit.is_relative(net)
    tokens = family.tuned_blocks > 0 and (relative or type(net) is VisionTransformer)
    compact = tokens and family.trunk_precision == "auto"
    architecture = replace(architecture, cut_relatives=relative, compact=compact)
    return architecture, _fit(weights, net, backbone, architecture)


def _from_hub(backbone: str) -> tuple[str, dict[str, Any], Weights]:
    """`name@revision` pins a commit, and the configuration says which one was taken."""
    tagged, _, revision = backbone.removeprefix("hf-hub:").removeprefix("hf_hub:").partition("@")
    tagged = tagged.removeprefix("timm/")
    ours = [siglip.REPOSITORY, *(f"facebook/dinov2-{size}" for size in _DINOV2_WIDTHS.values())]
    config = {} if tagged in ours else _timm_config(tagged, ours)
    if config and not any(config.get(key) for key in ("hf_hub_id", "url")):
        raise InputError(f"timm has no pretrained weights for '{backbone}'. {_CHOICES}")
    repository = config.get("hf_hub_id") if config else tagged
    with hub_errors(backbone):
        own = f"timm/{config.get('architecture')}.{config.get('tag')}"
        if config and (repository != own or config.get("hf_hub_filename")):
            # Weights in another project's layout, which timm knows how to convert.
            return config["architecture"], config, timm.create_model(tagged, True).state_dict()
        file = download(str(repository), revision)
        if config:
            name, weights = config["architecture"], load_state_dict(str(file))
        elif tagged == siglip.REPOSITORY:
            name, config, weights = siglip.image_tower(file)
        else:
            name, config, weights = _from_dinov2(load_state_dict(str(file)))
    return name, config | {"revision": file.parent.name}, weights


def _timm_config(name: str, others: Sequence[str] = ()) -> dict[str, Any]:
    try:
        config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    except RuntimeError:  # A known architecture with an unknown tag.
        config = None
    if config is None:
        near = difflib.get_close_matches(name, [*others, *list_pretrained()], n=3, cutoff=0.5)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        raise InputError(f"Unknown backbone '{name}', and no such file.{hint} {_CHOICES}")
    return {**config.to_dict(), "architecture": name.partition(".")[0]}


def _from_disk(path: Path, architecture: str) -> tuple[str, dict[str, Any], Weights]:
    files = [path] if path.is_file() else [f for s in _SUFFIXES for f in sorted(path.glob(f"*{s}"))]
    if not files:
        raise InputError(f"{path} holds no weights file ({', '.join(_SUFFIXES)}).")
    file, card = files[0], files[0].with_name("config.json")
    try:
        if file.suffix == ".safetensors" and siglip.is_siglip(file):
            return siglip.image_tower(file)
        weights = load_state_dict(str(file))  # Tensors only: it runs no pickled code.
        described = json.loads(card.read_bytes()) if card.exists() and not architecture else {}
    except Exception as error:
        raise InputError(f"Cannot read the backbone at {file}: {str(error)[:200]}") from error
    if any(key.endswith("embeddings.mask_token") for key in weights):
        return _from_dinov2(weights)

    named = [n for n in (file.stem, file.parent.name) if timm.is_model(n)]
    name = architecture or described.get("architecture") or next(iter(named), None)
    if not name:
        raise InputError(
            f"Nothing says which network {file} is for. Name it, such as "
            "--set architecture=resnet18, or put timm's config.json beside it."
        )
    config = _timm_config(name) | described.get("pretrained_cfg", {})
    return name.partition(".")[0], config | {"model_args": described.get("model_args", {})}, weights


def _from_dinov2(weights: Weights) -> tuple[str, dict[str, Any], Weights]:
    """From the layout of the transformers library to timm's."""
    renamed = {}
    for key, tensor in weights.items():
        if re.search(r"mask_token|\.key\.|\.value\.", key):
            continue
        if ".query." in key:
            tensor = torch.cat(
                [weights[key.replace("query", p)] for p in ("query", "key", "value")]
            )
        key = key.removeprefix("dinov2.")
        for old, new in _DINOV2_KEYS.items():
            key = key.replace(old, new)
        renamed[key] = tensor
    size = _DINOV2_WIDTHS.get(renamed["cls_token"].shape[-1])
    if size is None:
        raise InputError(f"These are not DINOv2 weights of a size that is supported. {_CHOICES}")
    return f"vit_{size}_patch14_dinov2", _DINOV2_CONFIG, renamed


def _fit(weights: Weights, net: nn.Module, backbone: str, architecture: Architecture) -> Weights:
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
    heads = timm.get_pretrained_cfg_value(architecture.name, "classifier") or ()
    heads = ("classifier", heads) if isinstance(heads, str) else ("classifier", *heads)
    heads = tuple(name.partition(".")[0] for name in heads)
    if wrong := missing + [key for key in extra if not key.startswith(heads)]:
        raise InputError(f"{refusal}: {len(wrong)} tensors differ, such as {wrong[0]}.")
    return net.state_dict()
