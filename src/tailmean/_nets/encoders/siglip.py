"""SigLIP 2 (Tschannen et al. 2025): its image tower as a timm network, and its text embeddings."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from timm.models.vision_transformer import Block
from torch import Tensor, nn

REPOSITORY = "google/siglip2-base-patch16-224"
_HEAD_WIDTH = 64
_BLOCK_KEYS = {".layer_norm": ".norm", "self_attn.q_proj": "attn.qkv", "self_attn.out_": "attn."}
_IMAGE_KEYS = {
    "embeddings.patch_embedding": "patch_embed.proj",
    "embeddings.position_embedding.weight": "pos_embed",
    "post_layernorm": "norm",
    "head.probe": "attn_pool.latent",
    "head.attention.out_": "attn_pool.",
    "head.layernorm": "attn_pool.norm",
    "head.mlp": "attn_pool.mlp",
}


def is_siglip(file: Path | str) -> bool:
    with safe_open(file, "pt") as opened:
        return "vision_model.head.probe" in opened.keys()  # noqa: SIM118 (it is no mapping)


def _tower(file: Path | str, prefix: str) -> dict[str, Tensor]:
    """With its blocks in timm's layout. The table of tokens is half the file, and is left out."""
    with safe_open(file, "pt") as opened:
        keys = [k for k in opened.keys() if k.startswith(prefix) and "token_embedding" not in k]  # noqa: SIM118
        stored = {key.removeprefix(prefix): opened.get_tensor(key).float() for key in keys}
    tower = {}
    for key, tensor in stored.items():
        if "q_proj" in key:
            tensor = torch.cat([stored[key.replace("q_proj", f"{p}_proj")] for p in "qkv"])
        if not re.search("[kv]_proj", key):
            tower[_renamed(key, {"encoder.layers": "blocks", **_BLOCK_KEYS})] = tensor
    return tower


def _renamed(key: str, names: Mapping[str, str]) -> str:
    for old, new in names.items():
        key = key.replace(old, new)
    return key


def _depth(tower: Mapping[str, Tensor]) -> int:
    return sum(key.endswith("attn.qkv.weight") for key in tower)


def image_tower(file: Path | str) -> tuple[str, dict[str, Any], dict[str, Tensor]]:
    """The timm name, its configuration and its weights."""
    weights = {_renamed(k, _IMAGE_KEYS): v for k, v in _tower(file, "vision_model.").items()}
    width, _, patch, _ = weights["patch_embed.proj.weight"].shape
    for kind in ("weight", "bias"):
        joined = weights.pop(f"head.attention.in_proj_{kind}")
        weights[f"attn_pool.q.{kind}"], weights[f"attn_pool.kv.{kind}"] = (
            joined[:width],
            joined[width:],
        )
    size = round(len(weights["pos_embed"]) ** 0.5) * patch
    weights["pos_embed"] = weights["pos_embed"][None]
    shape = {"embed_dim": width, "depth": _depth(weights), "num_heads": width // _HEAD_WIDTH}
    config = {
        "mean": [0.5] * 3,
        "std": [0.5] * 3,
        "interpolation": "bilinear",
        "input_size": (3, size, size),
        "model_args": {"act_layer": "gelu_tanh", "patch_size": patch, **shape},
    }
    return "vit_base_patch16_siglip_224", config, weights


@torch.no_grad()
def embed_texts(file: Path | str, tokenizer_file: Path | str, texts: Sequence[str]) -> Tensor:
    """[text, width], of unit length."""
    from tokenizers import Tokenizer

    tower = _tower(file, "text_model.")
    positions = tower["embeddings.position_embedding.weight"]
    length, width = positions.shape
    # It was trained on lower case, padded to full length, and it reads the last position.
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=0)
    ids = torch.tensor([tokenizer.encode(text.lower()).ids for text in texts])
    used, ids = ids.unique(return_inverse=True)
    with safe_open(file, "pt") as opened:
        table = opened.get_slice("text_model.embeddings.token_embedding.weight")
        tokens = torch.cat([table[i : i + 1] for i in used.tolist()]).float()

    norm: Any = partial(nn.LayerNorm, eps=1e-6)
    gelu: Any = partial(nn.GELU, approximate="tanh")
    with torch.device("meta"):
        block = partial(Block, width, width // _HEAD_WIDTH, qkv_bias=True)
        blocks = nn.Sequential(
            *(block(norm_layer=norm, act_layer=gelu) for _ in range(_depth(tower)))
        )
    weights = {k.removeprefix("blocks."): v for k, v in tower.items() if k.startswith("blocks.")}
    blocks.eval().load_state_dict(weights, assign=True)
    last = torch.cat([blocks(tokens[part] + positions)[:, -1] for part in ids.split(16)])
    gain, offset = tower["final_layer_norm.weight"], tower["final_layer_norm.bias"]
    normed = F.layer_norm(last, (width,), gain, offset, 1e-6)
    return F.normalize(F.linear(normed, tower["head.weight"], tower["head.bias"]))
