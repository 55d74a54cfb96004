"""A model with further classes, which it has yet to learn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailmean._core.logits import Floats
from tailmean._model.ensemble import Ensemble


def can_gain_classes(ensemble: Ensemble) -> bool:
    """Not with classical members, nor with a combiner that has learned weights."""
    has_learned = any(name.split("/")[2] == "combiner" for name in ensemble.networks.arrays)
    return not (ensemble.card.lead.is_classical or has_learned)


def with_classes(ensemble: Ensemble, names: Sequence[str]) -> Ensemble:
    """They come last. Each has the mean of the others' logits, and so is never the answer."""

    def widened(array: Floats, axis: int = 0) -> Floats:
        means = array.mean(axis, keepdims=True).repeat(len(names), axis)
        return np.concatenate([array, means], axis)

    card = replace(ensemble.card, classes=[*ensemble.card.classes, *names])
    parts = ensemble.parts
    if old := parts.adaptation:
        adaptation = replace(old, weight=widened(old.weight), bias=widened(old.bias))
        parts = replace(parts, adaptation=adaptation)
    if lesson := parts.lesson:
        lesson = replace(
            lesson,
            weight=widened(lesson.weight),
            bias=widened(lesson.bias),
            classes=np.pad(lesson.classes, (0, len(names))),
            lift=None if lesson.lift is None else np.pad(lesson.lift, (0, len(names))),
        )
        parts = replace(parts, lesson=lesson)
    if taught := parts.taught:
        parts = replace(parts, taught=replace(taught, logits=widened(taught.logits, 1)))
    return Ensemble(card, ensemble.networks.with_heads(card, widened), parts)
