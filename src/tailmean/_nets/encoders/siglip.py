"""The text embeddings of SigLIP (Zhai et al. 2023) and SigLIP 2 (Tschannen et al. 2025)."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from tokenizers import Tokenizer
from torch import Tensor, nn

from tailmean._core.errors import InputError
from tailmean._nets.encoders import converted
from tailmean._nets.encoders.checkpoint import Checkpoint, read_json

TOKENIZER_CONFIG = "tokenizer_config.json"
_PREFIX = "text_model."
_TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"


def has_text_tower(checkpoint: Checkpoint) -> bool:
    return {"vision_model.head.probe", _TOKEN_TABLE} <= checkpoint.weights.keys()


@torch.no_grad()
def embed_texts(checkpoint: Checkpoint, tokenizer_file: Path, texts: Sequence[str]) -> Tensor:
    """[text, width], of unit length."""
    # The table of tokens is half the file, and only the rows that the texts use are read.
    stored = {
        key.removeprefix(_PREFIX): tensor
        for key, tensor in checkpoint.weights.items()
        if key.startswith(_PREFIX) and key != _TOKEN_TABLE
    }
    tower = converted.renamed(stored, converted.CLIP_BLOCK_KEYS)
    positions = tower["embeddings.position_embedding.weight"]
    length, width = positions.shape
    ids = _token_ids(tokenizer_file, texts, length)

    config = checkpoint.config.get("text_config") or {}
    eps = config.get("layer_norm_eps", 1e-6)
    norm: Any = partial(nn.LayerNorm, eps=eps)
    gelu: Any = partial(nn.GELU, approximate="tanh")
    block = partial(Block, width, **converted.block_options(tower, config))
    with torch.device("meta"):
        blocks = nn.Sequential(
            *(block(norm_layer=norm, act_layer=gelu) for _ in range(converted.depth_of(tower)))
        )
    weights = {k.removeprefix("blocks."): v for k, v in tower.items() if k.startswith("blocks.")}
    blocks.eval().load_state_dict(weights, assign=True)
    table = checkpoint.weights[_TOKEN_TABLE]
    last = torch.cat([blocks(table[part].float() + positions)[:, -1] for part in ids.split(16)])
    gain, offset = tower["final_layer_norm.weight"], tower["final_layer_norm.bias"]
    normed = F.layer_norm(last, (width,), gain, offset, eps)
    return F.normalize(F.linear(normed, tower["head.weight"], tower["head.bias"]))


def _token_ids(tokenizer_file: Path, texts: Sequence[str], length: int) -> Tensor:
    """It was trained on lower case, padded to full length, and it reads the last position."""
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    pad_id = _pad_id(tokenizer, read_json(tokenizer_file.with_name(TOKENIZER_CONFIG)))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=pad_id)
    return torch.tensor([tokenizer.encode(text.lower()).ids for text in texts])


def _pad_id(tokenizer: Tokenizer, config: dict[str, Any]) -> int:
    named = config.get("pad_token")
    if isinstance(named, dict):
        named = named["content"]
    if named:
        pad_id = tokenizer.token_to_id(named)
        if pad_id is None:
            raise InputError(f"{TOKENIZER_CONFIG} pads with {named}, which its tokenizer lacks.")
        return pad_id
    if tokenizer.padding:
        return tokenizer.padding["pad_id"]
    # Both have `<pad>` as token 0, but SigLIP 1 pads with the `</s>` that ends its texts.
    empty = tokenizer.encode("")
    return empty.ids[0] if empty.tokens == ["</s>"] else 0
