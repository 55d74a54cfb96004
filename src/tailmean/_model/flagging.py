"""The decision about a group, such as a patient. It is flagged if any of its images is.

An image is flagged if it gets a positive label or goes to review: either way a person sees it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailmean._core.arguments import as_listed_names, as_names
from tailmean._core.errors import InputError, unknown
from tailmean._core.manifest import Rows
from tailmean._core.text import some
from tailmean._dataset.groups.links import group_numbers
from tailmean._dataset.names import match_classes, name_key
from tailmean._model.card import Card
from tailmean._model.decision import Decision
from tailmean._task.positive import Positive
from tailmean._task.table import TASKS

NO_GROUPS = (
    "--per group needs to know each image's patient or object, and none was found. Give a table "
    "with a column 'group', or --group-pattern."
)


class Flag(NamedTuple):
    """Of one image. Of a group's images, the one with the highest flag decides."""

    flagged: bool
    probability: float
    """Of the likeliest positive, or -1 where that is unknown."""

    @classmethod
    def of(cls, decision: Decision | None, positives: Sequence[Positive]) -> "Flag":
        """An image without a decision could not be read, and goes to review."""
        if decision is None:
            return cls(True, -1.0)
        each = (sum(decision.probabilities[name] for name in p.names) for p in positives)
        is_positive = any(label in p.names for p in positives for label in decision.labels)
        return cls(decision.review or is_positive, max(each, default=-1.0))


def is_flagged(decision: Decision, card: Card) -> bool:
    """Whether a person sees it, under the model's own rule."""
    return Flag.of(decision, card.promised).flagged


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


def named_positives(card: Card, given: object) -> tuple[Positive, ...]:
    """Those of `--positive`, in the model's order. Of several labels, one text may list some."""
    several, indices = TASKS[card.task].several, set()
    for text in as_names(given, "A class"):
        is_one = not several or match_classes([text], card.classes, card.aliases) != [-1]
        names = [text] if is_one else as_listed_names(text, "--positive")
        matches = match_classes(names, card.classes, card.aliases)
        if -1 in matches:
            raise unknown("label" if several else "class", names[matches.index(-1)], card.classes)
        indices.update(matches)
    if len(indices) > 1 and not several:
        raise InputError("This model gives an image one class, so --positive takes one.")
    return tuple(card.positive(card.classes[index]) for index in sorted(indices))


def positives_to_flag(card: Card, named: Sequence[Positive]) -> Sequence[Positive]:
    """Those of the model's rule, or else those that are `named`. They are never guessed."""
    own = card.promised
    if not (own or named):
        raise InputError(
            "--per group needs the class that flags a group: --positive and one of "
            f"{some(card.classes)}."
        )
    if own and named and set(own) != set(named):
        raise InputError(
            f"This model's rule is for {some(each.name for each in own)}. Leave --positive out."
        )
    return own or named
