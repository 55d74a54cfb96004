"""Class names that may not mean what they say."""

import re
from collections import defaultdict
from collections.abc import Iterator

from tailmean._core.manifest import Problem
from tailmean._core.text import some
from tailmean._dataset.listing.entries import separator_flag
from tailmean._dataset.listing.labels import is_missing, perhaps_joined
from tailmean._dataset.several.cells import SIGNS

_MONTH = "(jan|feb|mar|march|apr|april|may|jun|june|jul|july|aug|sep|sept|oct|nov|dec)"
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_MONTH_NUMBER = r"(0?[1-9]|1[0-2])"
_REWRITTEN = re.compile(
    "|".join(
        (
            r"-?0\d+(\.\d+)?",  # 03 loses its zero,
            r"-?\d+\.\d*0",  # and so does 2.10.
            r"-?\d+(\.\d+)?e[+-]?\d+",  # 7E2 becomes 7.00E+02,
            r"\d{12,}",  # as does a long number.
            r"\+\d+(\.\d+)?",
            rf"{_DAY}[-/]{_MONTH_NUMBER}|{_MONTH_NUMBER}[-/]\d\d?",  # 4-5 becomes 05-Apr,
            rf"{_MONTH}[- ]?\d\d?|{_DAY}[- ]?{_MONTH}",  # and MAR1 becomes 01-Mar.
            r"\d{1,4}[-/]\d\d?[-/]\d{1,4}",
            r"\d\d?:\d\d?",
        )
    ),
    re.IGNORECASE,
)


def check_class_names(classes: tuple[str, ...]) -> Iterator[Problem]:
    yield from _check_numbers(classes)
    if rewritten := [name for name in classes if _REWRITTEN.fullmatch(name)]:
        message = (
            f"A spreadsheet rewrites the class names {some(rewritten)} as numbers or dates when "
            "it saves a file of labels or predictions. Put a word before each, or open such "
            "files with the label column as text."
        )
        yield Problem("class_name", rewritten[0], message)
    for name in classes:
        if name == "NA" or is_missing(name):
            message = f"'{name}' is read as a class. If it means no label, empty those cells."
            yield Problem("class_name", name, message)
    if joined := perhaps_joined(classes):
        sign = next(sign for sign in SIGNS if sign in joined[0])
        message = (
            f"{some(joined)} are each read as one name. If they are lists of labels, add "
            f"{separator_flag(sign)}"
        )
        yield Problem("class_name", joined[0], message)


def _check_numbers(classes: tuple[str, ...]) -> Iterator[Problem]:
    """Spreadsheets turn 007 into 7, and 7 into 7.0, in some rows and not in others."""
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for name in classes:
        if match := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", name):
            alike[match[1]].append(name)
    for names in alike.values():
        if len(names) > 1:
            yield Problem(
                "class_name",
                names[0],
                f"{some(names)} are the same number but are read as different classes. "
                "If they are one, spell them alike or declare an alias.",
            )
