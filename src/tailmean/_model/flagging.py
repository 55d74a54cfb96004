"""The decision about a group, such as a patient. It is flagged if any of its images is.

An image is flagged if it gets a positive label or goes to review: either way a person sees it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.manifest import Rows
from tailmean._core.text import some
from tailmean._dataset.groups.links import group_numbers
from tailmean._dataset.names import match_classes, name_key
from tailmean._model.card import Card
from tailmean._model.decision import Decision
from tailmean._task.positive import Positive

NO_GROUPS = (
    "--per group needs to know each image's patient or object, and none was found. Give a table "
    "with a column 'group', or --group-pattern."
)


class Flag(NamedTuple):
    """Of one image. Of a group's images, the one with the highest flag decides."""

    flagged: bool
    probability: float
    """Of being positive, or -1 where that is unknown."""

    @classmethod
    def of(cls, decision: Decision | None, positive: Positive) -> "Flag":
        """An image without a decision could not be read, and goes to review."""
        if decision is None:
            return cls(True, -1.0)
        probability = sum(decision.probabilities[name] for name in positive.names)
        is_positive = any(label in positive.names for label in decision.labels)
        return cls(decision.review or is_positive, probability)


def is_flagged(decision: Decision, card: Card) -> bool:
    """Whether a person sees it, under the model's own rule."""
    return Flag.of(decision, card.promised).flagged if card.promised else decision.review


class GroupDecision(NamedTuple):
    group: str
    images: int
    flagged: bool
    row: int
    """Of the image that decided."""


def named_groups(names: Sequence[str]) -> Rows:
    """[image] a number for each name, however it is spelt, and for each image without one."""
    return group_numbers([name_key(name) for name in names])


def group_decisions(names: Sequence[str], flags: Sequence[Flag]) -> list[GroupDecision]:
    """In the order of their first images."""
    rows: dict[int, list[int]] = {}
    for row, number in enumerate(named_groups(names).tolist()):
        rows.setdefault(number, []).append(row)
    decided = []
    for own in rows.values():
        row = max(own, key=flags.__getitem__)
        decided.append(GroupDecision(names[own[0]], len(own), flags[row].flagged, row))
    return decided


def highest(values: np.ndarray, places: Rows) -> np.ndarray:
    """[group, ...] of `values` [image, ...]. `places` numbers the groups from 0, without a gap."""
    result = values[np.unique(places, return_index=True)[1]]
    np.maximum.at(result, places, values)
    return result


def class_to_flag(card: Card, name: str | None) -> Positive:
    """That of the model's rule, or else the one that is named. It is never guessed."""
    own = card.promise.positive if card.promise else None
    if name is None and own is not None:
        return card.positive(own)
    (index,) = [-1] if name is None else match_classes([name], card.classes, card.aliases)
    if index < 0:
        raise InputError(
            "--per group needs the class that flags a group: --positive and one of "
            f"{some(card.classes)}."
        )
    if own not in (None, card.classes[index]):
        raise InputError(f"This model's rule is for '{own}'. Leave --positive out.")
    return card.positive(card.classes[index])
