"""Classes in the order that `--grades` gives, and data that looks as if it had one."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.manifest import Manifest, Problem
from tailmean._core.text import some
from tailmean._dataset.names import match_classes
from tailmean._dataset.rewritten import possible_classes
from tailmean._task.grades import GRADES

_FEWEST_MENTIONED = 3
"""Of two classes, an order changes little."""


def in_order(
    classes: Collection[str],
    grades: Sequence[str],
    aliases: Mapping[str, str],
    dropped: Sequence[str] = (),
) -> list[str]:
    """The data's `classes`, as `grades` names them. A grade that is `dropped` is passed over."""
    if len(grades) < 2:
        raise InputError(
            "--grades takes two or more classes with commas between them, such as "
            f"normal,low,high, and got only {some(grades)}."
        )
    known = sorted(classes)
    named = list(zip(grades, _places(grades, known, aliases), strict=True))
    uses = Counter(place for _, place in named if place >= 0)
    if repeated := [place for place in uses if uses[place] > 1]:
        spellings = [grade for grade, place in named if place == repeated[0]]
        raise InputError(
            f"--grades has the class '{known[repeated[0]]}' more than once, as {some(spellings)}. "
            "Give each grade one place."
        )
    faults = []
    absent = [grade for grade, place in named if place < 0]
    absent = [g for g, place in zip(absent, _places(absent, dropped), strict=True) if place < 0]
    if absent:
        faults.append(
            f"No image has the grade {some(absent)}: the classes are {some(known)}. Correct "
            "--grades, or leave that grade out."
        )
    if others := [name for place, name in enumerate(known) if place not in uses]:
        faults.append(
            f"--grades has no place for the class {some(others)}. Add it, read it as a grade with "
            "--alias, or train without it with --set drop_classes=NAME."
        )
    if faults:
        raise InputError(" ".join(faults))
    return [known[place] for place in uses]


def _places(
    grades: Sequence[str], classes: Sequence[str], aliases: Mapping[str, str] | None = None
) -> list[int]:
    """Each grade's index in `classes`, or -1. A number finds its class however that is written."""
    matches = match_classes(grades, classes, aliases)
    possible = possible_classes(grades, matches, classes)
    return [found[0] if len(found) == 1 else m for m, found in zip(matches, possible, strict=True)]


def as_grades(manifest: Manifest, order: Sequence[str]) -> Manifest:
    """The rows stay where they are, so that splits and batches are those of the plain classes."""
    places = np.array([order.index(name) for name in manifest.classes], np.int64)
    return replace(manifest, task=GRADES.name, classes=tuple(order), labels=places[manifest.labels])


def mention_numbers(classes: Sequence[str]) -> Iterator[Problem]:
    """Where the classes are whole numbers without a gap. Digits are too, so it only asks."""
    if not all(re.fullmatch(r"-?\d{1,9}(\.0+)?", name) for name in classes):
        return
    order = sorted(classes, key=float)
    if len(order) >= _FEWEST_MENTIONED and (np.diff([*map(float, order)]) == 1).all():
        message = (
            "The classes are consecutive numbers, and are taken to be unrelated. If they are "
            f"grades, add --grades {','.join(order)}"
        )
        yield Problem("class_name", order[0], message, "note")


def mention_categories(
    classes: Sequence[str], orders: Mapping[str, Sequence[str]]
) -> Iterator[Problem]:
    """Where a data frame's column has them in an order. That may be meant only for its plots."""
    for title, categories in orders.items():
        order = [classes[place] for place in match_classes(categories, classes) if place >= 0]
        if len(order) == len(classes) >= _FEWEST_MENTIONED:
            message = (
                f"The column '{title}' is ordered, but its classes are taken to be unrelated. If "
                f"they are grades, pass grades={order!r}."
            )
            yield Problem("class_name", order[0], message, "note")
