"""Class names that may not mean what they say."""

import re
from collections import defaultdict
from collections.abc import Iterator

from tailmean._core.manifest import Problem
from tailmean._core.text import some


def check_class_names(classes: tuple[str, ...]) -> Iterator[Problem]:
    yield from _check_numbers(classes)
    if "NA" in classes:
        message = "'NA' is read as a class. If it means a missing label, empty those cells."
        yield Problem("perhaps_missing", "NA", message)


def _check_numbers(classes: tuple[str, ...]) -> Iterator[Problem]:
    """Spreadsheets turn 007 into 7, and 7 into 7.0, in some rows and not in others."""
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for name in classes:
        if match := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", name):
            alike[match[1]].append(name)
    for names in alike.values():
        if len(names) > 1:
            yield Problem(
                "similar_classes",
                names[0],
                f"{some(names)} are the same number but are read as different classes. "
                "If they are one, spell them alike or declare an alias.",
            )
