"""A head on each patch of a frozen ViT, for findings that fill a small part of the picture.

A mean over the picture drowns a lesion or a defect. Here each patch has a logit for each class, and
the image's is the mean of that class's strongest patches.
"""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailmean._nets.compact import as_floats
from tailmean._nets.kernels.norm import unit_norm
from tailmean._nets.summaries import ProbedBranch

STRONGEST = 0.02
"""The share of the patches that speak for a class."""
_PROBES_SAY = 0.25
"""Beside the tuned block's 1 and the patches' 1, since the patches tell much the same."""


def patches_of(tokens: Tensor, prefix: int) -> Tensor:
    """[N, patch, width], each of zero mean and unit variance."""
    return unit_norm(as_floats(tokens[:, prefix:]))


def how_many(share: float, patches: int) -> int:
    return max(1, round(share * patches))


class PatchBranch(ProbedBranch):
    """Its logits also hold the pooled evidence of the patches, which follow `prefix` tokens.

    That head is kept in buffers, so averages take it in and objectives leave it alone:
    `_training/patches.py` trains it.
    """

    patch_weight: Tensor
    patch_bias: Tensor

    def __init__(
        self, stages: Sequence[nn.Module], pool: nn.Module, width: int, classes: int, prefix: int
    ) -> None:
        super().__init__(stages, pool, width, classes)
        self.prefix = prefix

    def _new_probe(self, classes: int) -> None:
        super()._new_probe(classes)
        self.register_buffer("patch_weight", torch.zeros(classes, self.head.in_features))
        self.register_buffer("patch_bias", torch.zeros(classes))

    def load_head(self, fitted: Mapping[str, Tensor]) -> None:
        super().load_head(fitted)
        self.probe_weight *= _PROBES_SAY
        self.probe_bias *= _PROBES_SAY

    def patch_logits(self, x: Tensor) -> Tensor:
        """[N, class, patch]"""
        patches = patches_of(x, self.prefix)
        return F.linear(patches, self.patch_weight, self.patch_bias).transpose(1, 2)

    def other_opinions(self, x: Tensor) -> Tensor:
        return super().other_opinions(x) + pooled(self.patch_logits(x))


def pooled(patch_logits: Tensor) -> Tensor:
    """From [N, class, patch] to [N, class]."""
    count = how_many(STRONGEST, patch_logits.shape[-1])
    return patch_logits.topk(count).values.mean(-1)
