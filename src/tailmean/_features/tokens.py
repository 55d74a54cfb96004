"""Augmentation behind a frozen ViT trunk, on its cached tokens [N, token, width].

The images come one domain after another, `per_domain` of each.
"""

import torch
from torch import Tensor

from tailmean._core.recipe import Augmenting
from tailmean._features.augment import Augmentation
from tailmean._nets.compact import as_floats


def token_augmentation(
    prefix: int, augmenting: Augmenting, per_domain: int, summaries: int = 0
) -> Augmentation:
    """`prefix` tokens come before the patches: `summaries`, which stay, then the class token."""

    def apply(tokens: Tensor) -> Tensor:
        x = as_floats(_subsample(tokens, prefix, augmenting.token_keep))
        special, patches = x[:, summaries:prefix], x[:, prefix:]
        mean = patches.mean(1, keepdim=True)
        offset = torch.randn_like(mean) * x[:, summaries : summaries + 1].std(0, correction=0)
        offset = offset * augmenting.token_noise

        # MixStyle (Zhou et al. 2021): move the patches' statistics towards another image's.
        spread = patches.sub_(mean).square().mean(1, keepdim=True).add(1e-6).sqrt()
        other = torch.rand(len(x), device=x.device).argsort()
        share = torch.rand_like(mean[..., :1]) * augmenting.token_style
        patches.mul_(spread.lerp(spread[other], share) / spread)

        # A new domain may lie further along the directions in which the sources differ.
        centres = torch.cat([special, mean], 1).unflatten(0, (-1, min(len(x), per_domain))).mean(1)
        weights = torch.randn(len(x), len(centres), device=x.device) * augmenting.token_style
        offset = offset + torch.einsum("nd,dtw->ntw", weights, centres - centres.mean(0))

        special.add_(offset[:, :-1])
        patches.add_(offset[:, -1:] + mean.lerp(mean[other], share))
        return x

    return apply


def _subsample(tokens: Tensor, prefix: int, share: float) -> Tensor:
    order = torch.rand(tokens.shape[:2], device=tokens.device)
    order[:, :prefix] = torch.arange(-prefix, 0, device=tokens.device)
    count = prefix + max(1, round(share * (tokens.shape[1] - prefix)))
    kept = order.topk(count, largest=False).indices
    kept += tokens.shape[1] * torch.arange(len(tokens), device=tokens.device)[:, None]
    return tokens.flatten(0, 1).index_select(0, kept.flatten()).view(len(tokens), count, -1)
