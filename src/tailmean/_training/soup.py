"""One network from several, by averaging their weights (DiWA, Ramé et al. 2022)."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

Weights = Mapping[str, Tensor]


def uniform(members: Sequence[Weights]) -> dict[str, Tensor]:
    return {
        key: torch.stack([m[key] for m in members]).mean(0) if first.is_floating_point() else first
        for key, first in members[0].items()
    }


def greedy(members: Sequence[Weights], validate: Callable[[Weights], float]) -> list[int]:
    """From the best member down, keep each that does not lower the soup's validation accuracy."""
    alone = [validate(member) for member in members]
    first, *others = sorted(range(len(members)), key=lambda i: -alone[i])
    kept, best = [first], alone[first]
    for candidate in others:
        score = validate(uniform([members[i] for i in [*kept, candidate]]))
        if score >= best:
            kept, best = [*kept, candidate], score
    return kept
