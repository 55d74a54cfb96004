"""A model with further classes, which it has yet to learn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from tailmean._core.logits import Floats
from tailmean._methods.table import METHODS
from tailmean._model.card import Card
from tailmean._model.ensemble import Ensemble
from tailmean._model.networks import Networks, family_weights
from tailmean._nets.network import Branch

_HEADS = ("head.weight", "head.bias", "probe_weight", "probe_bias", "patch_weight", "patch_bias")
"""A member's tensors that have a row for each class."""


def can_gain_classes(card: Card) -> bool:
    return not (card.lead.is_classical or METHODS[card.combiner].learner)


def with_classes(ensemble: Ensemble, names: Sequence[str]) -> Ensemble:
    """They come last. Each has the mean of the others' logits, and so is never the answer."""

    def widened(array: Floats, axis: int = 0) -> Floats:
        means = array.mean(axis, keepdims=True).repeat(len(names), axis)
        return np.concatenate([array, means], axis)

    def widened_member(member: Branch) -> dict[str, torch.Tensor]:
        state = member.state_dict()
        return state | {
            k: torch.from_numpy(widened(state[k].numpy())) for k in _HEADS if k in state
        }

    card = replace(ensemble.card, classes=[*ensemble.card.classes, *names])
    weights = [
        family_weights(family.trunk.state_dict(), [*map(widened_member, family.member)], {})
        for family in ensemble.networks.families
    ]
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
    return Ensemble(card, Networks(card, weights), parts)
