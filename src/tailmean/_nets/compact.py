"""A ViT trunk's tokens in two fifths of their bytes: four of five patches, at 8 bits a value.

Runs, and models of format 2, depend on this rounding: a change to it is a change of format.
"""

import torch
from torch import Tensor, nn

_STEPS_AN_OCTAVE = 4


class Thin(nn.Module):
    """Drops every fifth patch. Neighbours say much the same after the trunk's blocks."""

    def __init__(self, prefix: int) -> None:
        super().__init__()
        self._prefix = prefix

    def forward(self, tokens: Tensor) -> Tensor:
        kept = [i for i in range(tokens.shape[1]) if i < self._prefix or (i - self._prefix) % 5 < 4]
        return tokens.index_select(1, torch.tensor(kept, device=tokens.device))


def pack(tokens: Tensor) -> Tensor:
    """int8 [N, token, width + 1]. Each token ends with the logarithm of its own scale.

    It keeps square roots, since one channel can be sixty times the size of the others.
    """
    x = tokens.float()
    exponent = (x.abs().amax(-1, keepdim=True) / 127**2).log2().mul(_STEPS_AN_OCTAVE).ceil()
    exponent = exponent.clamp(-127, 127)
    levels = (x.abs() * torch.exp2(-exponent / _STEPS_AN_OCTAVE)).sqrt().round().copysign(x)
    return torch.cat([levels, exponent], -1).to(torch.int8)


def as_floats(stored: Tensor) -> Tensor:
    """Of whatever a trunk gave: pixels, float16 or packed tokens."""
    if stored.dtype != torch.int8:
        return stored.float()
    levels = stored[..., :-1].float()
    return levels.abs().mul_(levels).mul_(torch.exp2(stored[..., -1:] / _STEPS_AN_OCTAVE))
