"""ViTs and ResNets of the transformers library as the timm networks that compute the same.

Neither library converts them. In timm's form they can be cut, run in int8 and loaded without
transformers. The names here are those of the published files, which outlive the names that
transformers gives the tensors in memory.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from tailmean._core.architecture import Shape
from tailmean._core.errors import InputError
from tailmean._core.resize import grid_of
from tailmean._nets.encoders.checkpoint import (
    PREPROCESSOR,
    Checkpoint,
    Preprocessing,
    Pretrained,
    Weights,
)

USUAL_SIZE = 224
"""Most encoders were trained at this size, and a larger one is taken only where it is asked for."""
_HEAD_WIDTH = 64
"""Of the attention heads in every DINOv2, and in SigLIP up to its large size."""
_DEFAULT_HEADS = 12
"""What transformers takes where a configuration leaves the number out."""
_TIMM_EPS = 1e-6
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "quick_gelu": "quick_gelu",
    "relu": "relu",
    "silu": "silu",
}
_DINOV2_SIZES = {384: "small", 768: "base", 1024: "large"}
_UNUSED = re.compile(r"mask_token|position_ids|^(pooler|decoder|\w*classifier|visual_projection)\.")

_VIT_KEYS = {
    "embeddings.cls_token": "cls_token",
    "embeddings.distillation_token": "reg_token",
    "embeddings.register_tokens": "reg_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer.": "blocks.",
    "attention.attention.query": "attn.query",
    "attention.attention.key": "attn.key",
    "attention.attention.value": "attn.value",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "weights_in": "fc1",
    "weights_out": "fc2",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
}
CLIP_BLOCK_KEYS = {
    "encoder.layers.": "blocks.",
    ".layer_norm": ".norm",
    "self_attn.q_proj": "attn.query",
    "self_attn.k_proj": "attn.key",
    "self_attn.v_proj": "attn.value",
    "self_attn.out_proj": "attn.proj",
}
_CLIP_KEYS = CLIP_BLOCK_KEYS | {
    "embeddings.class_embedding": "cls_token",
    "embeddings.patch_embedding": "patch_embed.proj",
    "embeddings.position_embedding.weight": "pos_embed",
    "pre_layrnorm": "norm_pre",
    "post_layernorm": "norm",
    "head.probe": "attn_pool.latent",
    "head.attention.out_proj": "attn_pool.proj",
    "head.layernorm": "attn_pool.norm",
    "head.mlp": "attn_pool.mlp",
}


@dataclass(frozen=True, kw_only=True)
class _Vit:
    """A kind of vision transformer, with the defaults that transformers gives its settings."""

    timm_name: str
    keys: Mapping[str, str]
    needs: str
    """A tensor, as timm names it, without which the weights are laid out in another way."""
    eps: float
    activation: str = "gelu"
    resample: Image.Resampling = Image.Resampling.BICUBIC
    preprocessor: Mapping[str, Any] = field(default_factory=dict)
    """For weights that come without one, where all published ones agree."""


_VIT = _Vit(
    timm_name="vit_base_patch16_224",
    keys=_VIT_KEYS,
    needs="cls_token",
    eps=1e-12,
    resample=Image.Resampling.BILINEAR,
)
_DINOV2 = _Vit(
    timm_name="vit_{size}_patch14_dinov2",
    keys=_VIT_KEYS,
    needs="blocks.0.ls1.gamma",
    eps=1e-6,
    preprocessor={"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
)
_SIGLIP = _Vit(
    timm_name="vit_base_patch16_siglip_224",
    keys=_CLIP_KEYS,
    needs="attn_pool.latent",
    eps=1e-6,
    activation="gelu_pytorch_tanh",
    preprocessor={"image_mean": 0.5, "image_std": 0.5, "resample": Image.Resampling.BILINEAR},
)
_CLIP = _Vit(
    timm_name="vit_base_patch16_clip_224",
    keys=_CLIP_KEYS,
    needs="norm_pre.weight",
    eps=1e-5,
    activation="quick_gelu",
)
_VITS = {
    "vit": _VIT,
    "vit_mae": _VIT,
    "vit_msn": _VIT,
    "deit": _VIT,
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2,
    "siglip": _SIGLIP,
    "siglip_vision_model": _SIGLIP,
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
}


def model_type_of(checkpoint: Checkpoint) -> str:
    """Its kind in transformers, if any. DINOv2 and SigLIP are also known by their tensors."""
    if "model_type" in checkpoint.config and "architecture" not in checkpoint.config:
        return str(checkpoint.config["model_type"])
    if "vision_model.head.probe" in checkpoint.weights:
        return "siglip"
    if any(key.endswith("layer_scale1.lambda1") for key in checkpoint.weights):
        return "dinov2"
    return ""


def as_timm(checkpoint: Checkpoint, image_size: int, aspect: float) -> Pretrained | None:
    """None where no timm network is known to compute the same."""
    model_type = model_type_of(checkpoint)
    if model_type == "resnet":
        return _resnet(checkpoint)
    if model_type in _VITS:
        return _vit(checkpoint, _VITS[model_type], image_size, aspect)
    return None


def _vit(checkpoint: Checkpoint, kind: _Vit, image_size: int, aspect: float) -> Pretrained | None:
    config = checkpoint.config.get("vision_config") or checkpoint.config
    weights = renamed(_tower(checkpoint.weights, "embeddings.patch_embedding"), kind.keys)
    activation = _ACTIVATIONS.get(config.get("hidden_act", kind.activation))
    if not activation or not {kind.needs, "pos_embed", "blocks.0.attn.qkv.weight"} <= set(weights):
        return None
    width, _, patch, patch_width = weights["patch_embed.proj.weight"].shape
    if patch != patch_width:
        return None

    options = block_options(weights, config) | {"embed_dim": width, "patch_size": patch}
    options["depth"] = depth_of(weights)
    eps = config.get("layer_norm_eps", kind.eps)
    if eps != _TIMM_EPS or kind is _CLIP:  # timm's CLIP has another default.
        options["norm_eps"] = eps
    if config.get("use_swiglu_ffn"):
        name = kind.timm_name.format(size="giant")  # The one that has such blocks in timm.
    else:
        name = kind.timm_name.format(size=_DINOV2_SIZES.get(width, "base"))
        options["act_layer"] = activation
    if "reg_token" in weights:
        options["reg_tokens"] = weights["reg_token"].shape[1]
    if "cls_token" in weights:
        weights["cls_token"] = weights["cls_token"].reshape(1, 1, width)
    if kind is _SIGLIP:
        for part in ("weight", "bias"):
            joined = weights.pop(f"head.attention.in_proj_{part}")
            weights[f"attn_pool.q.{part}"] = joined[:width]
            weights[f"attn_pool.kv.{part}"] = joined[width:]

    table = weights["pos_embed"].reshape(1, -1, width)
    side = math.isqrt(table.shape[1])
    if table.shape[1] - side**2 > 2:  # More than a class token and a distillation token.
        return None
    prefix, grid = table.split([table.shape[1] - side**2, side**2], dim=1)
    size = image_size or min(side * patch, USUAL_SIZE)
    has_registers = kind is _DINOV2 and "reg_token" in weights
    if has_registers:
        # In transformers its registers have no position, and in timm every token has one.
        prefix = torch.cat([prefix, torch.zeros_like(weights["reg_token"])], dim=1)
    if size >= patch and (wanted := grid_of(size, aspect, patch)) != (side, side):
        # timm would antialias for all, where transformers does so for this kind alone.
        grid = _resized(grid, side, wanted, antialias=has_registers)
    weights["pos_embed"] = torch.cat([prefix, grid], dim=1)

    settings = {"resample": kind.resample} | dict(checkpoint.preprocessor() or kind.preprocessor)
    preprocessing = _preprocessing(checkpoint, settings, size)
    return Pretrained(name=name, options=options, weights=weights, preprocessing=preprocessing)


def _resized(positions: Tensor, before: int, after: Shape, antialias: bool) -> Tensor:
    """From [1, before * before, width] to [1, rows * columns, width]."""
    grid = positions.unflatten(1, (before, before)).permute(0, 3, 1, 2)
    grid = F.interpolate(grid, size=after, mode="bicubic", antialias=antialias)
    return grid.flatten(2).transpose(1, 2)


def block_options(weights: Weights, config: Mapping[str, Any]) -> dict[str, Any]:
    """What timm's `Block` takes beside its width. With no `config`, heads are 64 wide."""
    hidden, width = weights["blocks.0.mlp.fc1.weight"].shape
    heads = config.get("num_attention_heads", _DEFAULT_HEADS) if config else width // _HEAD_WIDTH
    # timm rounds `width * mlp_ratio` down.
    ratio = hidden / width if hidden % width == 0 else (hidden + 0.5) / width
    return {"num_heads": heads, "mlp_ratio": ratio, "qkv_bias": "blocks.0.attn.qkv.bias" in weights}


def depth_of(weights: Weights) -> int:
    return sum(key.endswith("attn.qkv.weight") for key in weights)


def _tower(weights: Weights, first_layer: str) -> Weights:
    """The tensors of the network that has this layer, without the prefix of a task's model."""
    prefixes = [key.partition(first_layer)[0] for key in weights if first_layer in key]
    if not prefixes:
        return {}
    prefix = prefixes[0]
    own = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
    return {key: tensor for key, tensor in own.items() if not _UNUSED.search(key)}


def renamed(weights: Mapping[str, Tensor], names: Mapping[str, str]) -> Weights:
    """In float32, with each attention's queries, keys and values in one tensor."""
    result = {}
    for key, tensor in weights.items():
        for old, new in names.items():
            key = key.replace(old, new)
        result[key] = tensor.float()
    for key in [key for key in result if ".attn.query." in key]:
        parts = [result.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        result[key.replace("query", "qkv")] = torch.cat(parts)
    return result


def _resnet(checkpoint: Checkpoint) -> Pretrained | None:
    config = checkpoint.config
    tower = _tower(checkpoint.weights, "embedder.embedder")
    name, expansion = ("resnet18", 1) if config.get("layer_type") == "basic" else ("resnet50", 4)
    widths = config.get("hidden_sizes", [256, 512, 1024, 2048])
    stem = config.get("embedding_size", 64)
    if (
        not tower
        or config.get("hidden_act", "relu") != "relu"
        or config.get("downsample_in_first_stage")
        or config.get("downsample_in_bottleneck")
        or any(width % expansion for width in widths)
        or stem % 2
    ):
        return None
    options = {
        "layers": config.get("depths", [3, 4, 6, 3]),
        "channels": [width // expansion for width in widths],
    }
    if stem != 64:
        options["stem_channels"] = stem
    settings = {"resample": Image.Resampling.BICUBIC} | checkpoint.preprocessor()
    size = settings.get("size", USUAL_SIZE)
    if isinstance(size, dict):
        size = size.get("shortest_edge") or size.get("height") or USUAL_SIZE
    return Pretrained(
        name=name,
        options=options,
        weights={_resnet_key(key): tensor for key, tensor in tower.items()},
        preprocessing=_preprocessing(checkpoint, settings, min(size, USUAL_SIZE)),
    )


def _resnet_key(key: str) -> str:
    """timm counts stages, and a block's convolutions, from 1."""
    key = key.replace("embedder.embedder.", "layer.0.")
    key = key.replace("shortcut.convolution", "downsample.0")
    key = key.replace("shortcut.normalization", "downsample.1")
    key = re.sub(r"layer\.(\d+)\.convolution", lambda m: f"conv{int(m[1]) + 1}", key)
    key = re.sub(r"layer\.(\d+)\.normalization", lambda m: f"bn{int(m[1]) + 1}", key)
    return re.sub(r"encoder\.stages\.(\d+)\.layers", lambda m: f"layer{int(m[1]) + 1}", key)


def _preprocessing(checkpoint: Checkpoint, settings: Mapping[str, Any], size: int) -> Preprocessing:
    """From an image processor's `settings`, whose mean and deviation are of rescaled pixels."""
    mean, std = settings.get("image_mean"), settings.get("image_std")
    if not settings.get("do_normalize", True):
        mean, std = 0.0, 1.0
    if mean is None or std is None:
        raise no_preprocessor(checkpoint)
    factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1

    def per_channel(value: float | list[float]) -> list[float]:
        scaled = torch.tensor(value, dtype=torch.float64) / (255 * factor)
        return scaled.expand(3).tolist()

    return Preprocessing(
        mean=per_channel(mean),
        std=per_channel(std),
        interpolation=Image.Resampling(settings["resample"]).name.lower(),
        size=size,
    )


def no_preprocessor(checkpoint: Checkpoint) -> InputError:
    return InputError(
        f"Nothing in {checkpoint.file.parent} says how this model's pictures are normalised. It "
        f"needs the {PREPROCESSOR} that its image processor's save_pretrained() writes."
    )
