"""Cut a timm vision transformer, and compute its last block for the class token alone.

The kernels ask about every trunk, so timm is imported only once there is a layer to ask about.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from tailmean._nets.kernels.norm import unit_norm
from tailmean._nets.network import Trunk


def is_plain(block: Any) -> bool:
    """Whether this is the textbook block that `ClassTokenBlock` and the int8 trunk reproduce."""
    from timm.layers import Attention, Mlp
    from timm.models.vision_transformer import Block

    if type(block) is not Block or type(block.attn) is not Attention or type(block.mlp) is not Mlp:
        return False
    extras = [getattr(block.attn, name, None) for name in ("q_norm", "k_norm", "norm", "gate")]
    return (
        all(part is None or isinstance(part, nn.Identity) for part in [*extras, block.mlp.norm])
        and all(
            isinstance(n, nn.LayerNorm) and n.bias is not None for n in (block.norm1, block.norm2)
        )
        and all(m.bias is not None for m in block.modules() if isinstance(m, nn.Linear))
    )


def gelu_of(block: Any) -> str:
    """Which approximation its GELU takes, in PyTorch's words. Empty for another activation."""
    act = block.mlp.act
    kinds = {"GELU": getattr(act, "approximate", "none"), "GELUTanh": "tanh"}
    return kinds.get(type(act).__name__, "")


def blocks_of(trunk: Trunk) -> list[Any]:
    if trunk.empty:
        return []
    from timm.models.vision_transformer import Block

    return [layer for layer in trunk.layers if isinstance(layer, Block)]


def has_plain_blocks(trunk: Trunk) -> bool:
    """Whether it can run in int8 and in bfloat16."""
    blocks = blocks_of(trunk)
    return bool(blocks) and all(is_plain(block) and gelu_of(block) for block in blocks)


class Embed(nn.Module):
    """Pixels to tokens."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.patch_embed = net.patch_embed
        self.norm_pre = net.norm_pre
        self.cls_token = net.cls_token
        self.reg_token = net.reg_token
        self.pos_embed = net.pos_embed
        self.patches_only = net.no_embed_class

    def forward(self, x: Tensor) -> Tensor:
        x = self.patch_embed(x).flatten(1, -2)  # Some keep the grid's two axes.
        if self.pos_embed is not None and self.patches_only:
            x = x + self.pos_embed
        prefix = [
            t.expand(x.shape[0], -1, -1) for t in (self.cls_token, self.reg_token) if t is not None
        ]
        x = torch.cat([*prefix, x], dim=1)
        if self.pos_embed is not None and not self.patches_only:
            x = x + self.pos_embed
        return self.norm_pre(x)


class ClassTokenBlock(nn.Module):
    """A block's output for token 0, exactly, as [N, 1, width].

    With one query, the key projection can be applied to the query instead of to every token, and
    the value projection to the attended mean. No token passes through a weight matrix, so this
    costs about a hundredth of the block.
    """

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block: Any = block

    def forward(self, x: Tensor) -> Tensor:
        block, attention = self.block, self.block.attn
        width = x.shape[-1]
        heads = attention.num_heads
        gain, offset = block.norm1.weight, block.norm1.bias
        w_query, w_key, w_value = attention.qkv.weight.view(3, heads, -1, width).unbind()
        b_query, _, b_value = attention.qkv.bias.view(3, heads, -1).unbind()

        tokens = unit_norm(x, block.norm1.eps)
        query = torch.einsum("nw,hdw->nhd", tokens[:, 0] * gain + offset, w_query) + b_query
        # The key's bias and the norm's offset shift all scores alike, which softmax ignores.
        probe = torch.einsum("nhd,hdw->nhw", query, w_key) * (gain * attention.scale)
        attended = (probe @ tokens.transpose(1, 2)).softmax(-1) @ tokens
        value = torch.einsum("nhw,hdw->nhd", attended * gain + offset, w_value) + b_value

        token = x[:, 0] + block.ls1(attention.proj(value.flatten(1)))
        return (token + block.ls2(block.mlp(block.norm2(token))))[:, None]


class Pool(nn.Module):
    """The network's own way from tokens to one vector. It keeps no other part of `net`."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        for name in ("patch_embed", "norm_pre", "blocks", "cls_token", "reg_token", "pos_embed"):
            setattr(net, name, None)
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        return self.net.forward_head(self.net.norm(x), pre_logits=True)


def cut(net: Any) -> tuple[nn.Module, list[list[nn.Module]], nn.Module]:
    """The stem, the blocks in four stages, and the pooling."""
    blocks: list[nn.Module] = list(net.blocks)
    if net.global_pool == "token" and net.attn_pool is None and is_plain(net.blocks[-1]):
        blocks[-1] = ClassTokenBlock(net.blocks[-1])
    return Embed(net), _in_stages(blocks), Pool(net)


def _in_stages(blocks: list[nn.Module]) -> list[list[nn.Module]]:
    size = math.ceil(len(blocks) / 4)
    return [blocks[i : i + size] for i in range(0, len(blocks), size)]


def is_relative(net: nn.Module) -> bool:
    """Such as a distilled DeiT, an EVA or DINOv3: a stem, a row of blocks, and a pooling."""
    from timm.models.deit import VisionTransformerDistilled
    from timm.models.eva import Eva

    if type(net) is Eva:
        return not getattr(net, "rope_mixed", False)  # There each block learns its own positions.
    return type(net) is VisionTransformerDistilled


class _Stem(nn.Module):
    """The network's own way from pixels to tokens."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        left_out = {id(net.blocks): nn.Sequential(), id(net.norm): nn.Identity()}
        self.net = copy.deepcopy(net, left_out)

    def forward(self, x: Tensor) -> Tensor:
        return self.net.forward_features(x)


class _Rotary(nn.Module):
    """A block that is told its tokens' positions, which the image size fixes."""

    def __init__(self, block: nn.Module, rope: Tensor | None) -> None:
        super().__init__()
        self.block = block
        self.register_buffer("rope", rope, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.block(x, rope=self.rope)


@torch.no_grad()
def cut_relative(net: Any, size: int) -> tuple[nn.Module, list[list[nn.Module]], nn.Module]:
    from timm.models.eva import Eva

    blocks: list[nn.Module] = list(net.blocks)
    if type(net) is Eva:  # Every block is told what the first is.
        told: dict[str, Any] = {}

        def record(_block: nn.Module, _args: Any, keywords: dict[str, Any]) -> None:
            told.update(keywords)

        with net.blocks[0].register_forward_pre_hook(record, with_kwargs=True):
            net.forward_features(torch.zeros(1, 3, size, size))
        blocks = [_Rotary(block, told.get("rope")) for block in blocks]
    return _Stem(net), _in_stages(blocks), Pool(net)
