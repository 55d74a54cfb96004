"""Which classes a label may stand for, once a spreadsheet has opened and saved it.

A spreadsheet reads `03` as a number and `4-5` as a date, and saves them as `3` and `05-Apr`. A
class and a label belong together where the class can be read as a value that the label shows.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from tailmean._dataset.names import name_key

Value = tuple[object, ...]
"""A kind, and what tells two values of that kind apart: `("date", 4, 5)`."""

_ANY_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?")
_THOUSANDS = re.compile(r"[+-]?\d{1,3}(,\d{3})+")
# pandas writes whole numbers as `3.0`.
_SHOWN_NUMBER = re.compile(r"-?(0|[1-9]\d*)([.,]\d*[1-9]|\.0)?")
_SHOWN_SCIENTIFIC = re.compile(r"-?\d([.,]\d+)?e[+-]\d{2,3}")
_PERCENT = re.compile(r"(-?\d+([.,]\d+)?) ?%")
_TIME = re.compile(r"(\d\d?):(\d\d?)(?::(\d\d?))?(?: am)?")
_TWO_NUMBERS = re.compile(r"(\d\d?|\d{4}) ?[-/.] ?(\d\d?|\d{4})")
_THREE_NUMBERS = re.compile(r"(\d{1,4})[-/.](\d\d?)[-/.](\d{1,4})(?:[ t]0?0:00(?::00)?)?")
_SHOWN_FULL_DATE = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?[-/.]\d\d?[-/.]\d{4}.*|\d\d/\d\d/\d\d")
_DAY_FIRST = re.compile(r"(?P<number>\d\d?)[-/. ]*(?P<month>[^\W\d]+)\.?")
_MONTH_FIRST = re.compile(r"(?P<month>[^\W\d]+)[-/. ]*(?P<number>\d\d?)")
_SHOWN_DATE = re.compile(r"\d\d?(-|\. )[^\W\d]{3,4}\.?|[^\W\d]{3,4}\.?[- ]\d\d")

_SCIENTIFIC_FROM = 10**11
"""A spreadsheet shows a number of twelve digits or more as `1.23457E+11`."""
_MONTH_NAMES = (
    "january jan janv ene gen",
    "february feb févr",
    "march mar mär mrz mars mrt",
    "april apr avr abr",
    "may mai mag mei",
    "june jun juin giu",
    "july jul juil lug",
    "august aug août ago",
    "september sep sept set",
    "october oct okt ott",
    "november nov",
    "december dec dez déc dic",
)
"""In English, and as German, French, Spanish, Italian and Dutch spreadsheets shorten them."""
_MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_TRUTHS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero", "vero", "waar"), True),
    **dict.fromkeys(("false", "falsch", "faux", "falso", "onwaar"), False),
}


def possible_classes(
    labels: Sequence[str], matches: Sequence[int], classes: Sequence[str]
) -> list[list[int]]:
    """For each of one table's `labels`, the indices of the `classes` that it may stand for.

    `matches` are the classes that the labels name as they stand, or -1.
    """
    readers = defaultdict(set)
    for index, name in enumerate(classes):
        for value in _read_as(name_key(name)):
            readers[value].add(index)

    possible: list[set[int]] = []
    restored = False
    for label, match in zip(map(name_key, labels), matches, strict=True):
        found = set().union(*(readers[value] for value in _shown(label)))
        is_number = _SHOWN_NUMBER.fullmatch(label)
        if match >= 0 and not is_number:
            found = set()
        if match < 0 and is_number and _number(label) != _number(label).to_integral():
            found -= set(matches)  # In a table that holds `2.10`, `2.1` is a class of its own.
        if match < 0 and found:
            restored = True
        possible.append(found)

    # A spreadsheet rewrites every number, so one that has survived shows that none was at work.
    survived = any(_is_fragile_number(name_key(label)) for label in labels)
    for found, match in zip(possible, matches, strict=True):
        if match >= 0:
            if survived and not restored:
                found.clear()
            found.add(match)
    return [sorted(found) for found in possible]


def _is_fragile_number(text: str) -> bool:
    shown = _SHOWN_NUMBER.fullmatch(text) or _SHOWN_SCIENTIFIC.fullmatch(text)
    return bool(_ANY_NUMBER.fullmatch(text)) and not shown


def _read_as(name: str) -> set[Value]:
    """What a spreadsheet may take a class's name for. That depends on its language."""
    values = _truths_shares_and_times(name) | _named_dates(name) | _full_dates(name)
    if _ANY_NUMBER.fullmatch(name):
        number = _number(name)
        values.add(("number", number))
        if "e" in name or abs(number) >= _SCIENTIFIC_FROM:
            values |= {("scientific", Decimal(f"{number:.{places}e}")) for places in range(2, 15)}
    if _THOUSANDS.fullmatch(name):
        values.add(("number", Decimal(name.replace(",", ""))))
    if found := _TWO_NUMBERS.fullmatch(name):
        first, second = (int(part) % 100 for part in found.groups())
        values.add(("date", second, first))
        if "." not in name:  # Where dates have dots, the day comes first.
            values.add(("date", first, second))
    return values


def _shown(label: str) -> set[Value]:
    """The values that a spreadsheet may save as this text."""
    if _SHOWN_NUMBER.fullmatch(label):
        return {("number", _number(label))}
    if _SHOWN_SCIENTIFIC.fullmatch(label):
        return {("scientific", _number(label))}
    if _SHOWN_DATE.fullmatch(label):
        return _named_dates(label)
    if _SHOWN_FULL_DATE.fullmatch(label):
        dates = _full_dates(label)
        # It may have added the present year.
        return dates | {("date", month, day) for _, month, day, _ in dates}
    return _truths_shares_and_times(label)


def _number(text: str) -> Decimal:
    return Decimal(text.replace(",", "."))


def _truths_shares_and_times(text: str) -> set[Value]:
    if text in _TRUTHS:
        return {("truth", _TRUTHS[text])}
    if found := _PERCENT.fullmatch(text):
        return {("percent", _number(found[1]))}
    if found := _TIME.fullmatch(text):
        return {("time", *map(int, found.groups("0")))}
    return set()


def _named_dates(text: str) -> set[Value]:
    """A month, and a number that is a day or a year: `05-Apr`, `Oct-19`, the gene `SEPT2`."""
    found = _DAY_FIRST.fullmatch(text) or _MONTH_FIRST.fullmatch(text)
    if not found or found["month"] not in _MONTHS:
        return set()
    return {("date", _MONTHS[found["month"]], int(found["number"]))}


def _full_dates(text: str) -> set[Value]:
    """Month, day and year. Only a date that starts with its year says which is the month."""
    found = _THREE_NUMBERS.fullmatch(text)
    if not found:
        return set()
    first, second, third = map(int, found.groups())
    if len(found[1]) == 4:
        return {("full date", second, third, first % 100)}
    return {("full date", first, second, third % 100), ("full date", second, first, third % 100)}
