"""A promise in words, from `Promise.stated()`. The card, the pages and the terminal share them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tailmean._core.text import count, either
from tailmean._scoring.guarantees import CONFIDENCE

Stated = Mapping[str, Any]


def promised(rule: Stated, covers: Sequence[str] | None) -> str:
    """`covers` are the classes that its `positive` stands for."""
    if rule["sensitivity"] is None:
        return (
            f"With {CONFIDENCE:.0%} confidence, at least {100 * rule['accuracy']:g}% of the "
            "answers that do not go to review will be right."
        )
    most, sought = f"On average, at most {100 * (1 - rule['sensitivity']):g}%", either(covers or ())
    if rule["per"] == "group":
        return (
            f"{most} of the groups with {sought} will be missed: no image gets such a label or "
            "goes to review."
        )
    return f"{most} of the images of {sought} will get another label without going to review."


def how_made(rule: Stated) -> str:
    sample = rule["sample"]
    if sample is None:
        return "The release that made this promise did not record its date or its sample."
    text = (
        f"The promise was made on {rule['date']} from the model {rule['model']}, on a random "
        f"sample of {count(sample['images'])} in {count(sample['groups'], 'group')}"
    )
    if sample["positives"] is None:
        return f"{text}."
    positives = count(sample["positives"], f"positive {rule['per']}")
    return f"{text}, with {positives}."
