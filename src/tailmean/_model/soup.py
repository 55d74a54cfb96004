"""One network from several, by averaging their weights (DiWA, Ramé et al. 2022)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tailmean._core.recipe import Recipe
from tailmean._model.ensemble import Weights


def why_no_soup(recipe: Recipe) -> str | None:
    need = "A soup needs members that start from the same weights, but "
    if not recipe.family.pretrained:
        return need + "these start from different random ones. Distil them instead."
    if not recipe.probing.probe:
        fix = "--set probe=true" + " --set trials=1" * (recipe.ensembling.trials > 1)
        return need + f"each of these has its own random head. Train with {fix}."
    if recipe.ensembling.trials > 1:
        return need + "each split has its own probe. Train with --set trials=1."
    return None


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
