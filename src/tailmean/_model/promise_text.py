"""A promise in words, from `Promise.stated()`. The card, the pages and the terminal share them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tailmean._core.text import count, either, some
from tailmean._scoring.guarantees import CONFIDENCE
from tailmean._task.table import TASKS

Stated = Mapping[str, Any]


def what_is_right(task: str | None) -> str:
    """A sentence to follow an accuracy, with a space before it. One class needs none."""
    several = task is not None and TASKS[task].several
    return " An image counts as right if all its known labels are." if several else ""


def promised(rule: Stated, covers: Sequence[str] | None, task: str | None = None) -> str:
    """`covers` are the classes that its `positive` stands for. Without a `task` it is of one."""
    if task is not None and TASKS[task].several:
        return _of_labels(rule, covers or ())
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


def _of_labels(rule: Stated, names: Sequence[str]) -> str:
    if rule["sensitivity"] is None:
        return (
            f"With {CONFIDENCE:.0%} confidence, at least {100 * rule['accuracy']:g}% of the "
            "images that do not go to review will have all their labels right."
        )
    which = f"each of {some(names, len(names))}" if len(names) > 1 else some(names)
    how = "no image gets it or goes" if rule["per"] == "group" else "they neither get it nor go"
    return (
        f"For {which}: on average, at most {100 * (1 - rule['sensitivity']):g}% of the "
        f"{rule['per']}s with that label will be missed, which means that {how} to review."
    )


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
    if isinstance(sample["positives"], Mapping):
        each = (f"{count(n, rule['per'])} with '{name}'" for name, n in sample["positives"].items())
        return f"{text}, which had {', '.join(each)}."
    positives = count(sample["positives"], f"positive {rule['per']}")
    return f"{text}, with {positives}."
