"""A second opinion from a frozen ViT: a linear probe on two means of its last patch tokens.

A member tunes the last block for the class token alone. The patches know things that this token
does not, so the trunk also runs the pretrained last block on them, and keeps two summaries.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailmean._nets.compact import as_floats
from tailmean._nets.network import Branch

SUMMARIES = 2
"""The mean over the whole picture, and that over its middle quarter, where subjects tend to be."""


class Summarise(nn.Module):
    """Puts the summaries before the tokens [N, token, width], which pass unchanged."""

    shares: Tensor

    def __init__(self, net: Any, *, quantised: bool) -> None:
        """It keeps copies of the last block and of the norm of `net`, a ViT of timm.

        `quantised` says whether an int8 trunk rounds that block too. Runs depend on it.
        """
        super().__init__()
        self.quantised = quantised
        self.block = copy.deepcopy(net.blocks[-1])
        self.norm = copy.deepcopy(net.norm)
        middle = torch.outer(*map(_in_the_middle, net.patch_embed.grid_size)).flatten()
        shares = F.normalize(torch.stack([torch.ones_like(middle), middle]), p=1)
        self.register_buffer("shares", shares, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        patches = self.norm(self.block(tokens))[:, -self.shares.shape[1] :]
        return torch.cat([self.shares @ patches, tokens], 1)


def _in_the_middle(patches: int) -> Tensor:
    """How much of each patch along one side lies in that side's middle half."""
    return torch.arange(patches + 1.0).clamp(patches / 4, 3 * patches / 4).diff()


def summaries_of(tokens: Tensor) -> Tensor:
    """[N, summary, width]"""
    return tokens[:, :SUMMARIES]


class ProbedBranch(Branch):
    """Its logits are the sum of its own and of a fixed probe's on the summaries.

    It trains without the probe, which fits the training images well enough to leave it nothing to
    learn. `trains_with_probe` is for a student, whose teachers' logits already hold the probe's.
    """

    probe_weight: Tensor
    probe_bias: Tensor

    def __init__(
        self, stages: Sequence[nn.Module], pool: nn.Module, width: int, classes: int
    ) -> None:
        super().__init__(stages, pool, width, classes)
        self.trains_with_probe = False
        self._new_probe(classes)

    def _new_probe(self, classes: int) -> None:
        width = SUMMARIES * self.head.in_features
        self.register_buffer("probe_weight", torch.zeros(classes, width))
        self.register_buffer("probe_bias", torch.zeros(classes))

    def new_head(self, classes: int) -> None:
        super().new_head(classes)
        self._new_probe(classes)

    def load_head(self, fitted: Mapping[str, Tensor]) -> None:
        super().load_head(fitted)
        self.probe_weight.copy_(fitted["probe_weight"])
        self.probe_bias.copy_(fitted["probe_bias"])

    def features(self, x: Tensor, stage_outputs: list[Tensor] | None = None) -> Tensor:
        return super().features(x[:, SUMMARIES:], stage_outputs)

    def logits(self, features: Tensor, x: Tensor) -> Tensor:
        own = self.classify(features)
        if self.training and not self.trains_with_probe:
            return own
        return own + self.other_opinions(x)

    def other_opinions(self, x: Tensor) -> Tensor:
        """The logits that come from no tuned block."""
        summaries = as_floats(summaries_of(x)).flatten(1)
        return F.linear(summaries, self.probe_weight, self.probe_bias)
