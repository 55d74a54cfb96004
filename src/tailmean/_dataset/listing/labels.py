"""A table's labels: from one column or from one-hot columns, and cells that are not one label."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import bare, name_key

SPREADSHEET_ERRORS = frozenset({"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"})
_MISSING = frozenset({"", "nan", "null", "<na>", "n/a", "[]", "{}"})
_ONE = re.compile(r"1([.,]0*)?|true", re.IGNORECASE)
_ZERO = re.compile(r"0([.,]0*)?|false|", re.IGNORECASE)
# Spreadsheets translate true and false as they save.
_YES = frozenset({"yes", "y", "t", "x", "wahr", "vrai", "verdadero", "vero", "waar"})
_NO = frozenset({"no", "n", "f", "falsch", "faux", "falso", "onwaar"})
_OBJECT = re.compile(r"""\[?\s*\{\s*(['"]).*?\1\s*:""")
_QUOTED = re.compile(r"""(['"])(.+?)\1(?=[\s,\])}])""")
_LABEL_KEYS = ("choices", "label", "labels", "class", "classname", "category", "name", "value")
"""Where an object keeps its label, the likeliest first."""


def is_missing(cell: str) -> bool:
    """`NA` and `none` are not: they are often the names of classes."""
    return cell == "NaT" or name_key(cell) in _MISSING


def as_ids(cells: Sequence[str]) -> list[str]:
    """Empty where one is missing. pandas writes 3 as 3.0, and a spreadsheet 003 as 3."""
    spellings: dict[str, str] = {}
    ids = {}
    for cell in dict.fromkeys(cells):
        if is_missing(cell) or cell == "NA" or cell in SPREADSHEET_ERRORS:
            ids[cell] = ""
        elif whole := re.fullmatch(r"(\d+)([.,]00?)?", cell):
            ids[cell] = spellings.setdefault(bare(whole[1]).lstrip("0"), whole[1])
        else:
            ids[cell] = cell
    return [ids[cell] for cell in cells]


def truth_of(cell: str) -> bool | None:
    """What a cell of a yes-or-no column says, or None if it is neither. An empty one is no."""
    key = name_key(cell)
    if _ONE.fullmatch(key) or key in _YES:
        return True
    if _ZERO.fullmatch(key) or key in _NO or key in _MISSING:
        return False
    return None


def from_column(
    cells: Sequence[str], *, literal: bool = False, whole: bool = False
) -> list[list[str] | None]:
    """The labels in each cell, or None for an object in which no label can be told.

    With `literal`, only an empty cell has none, so that `null` is a class. With `whole`, a cell
    that looks like several labels is one name.
    """
    distinct = set(cells)
    # A name may hold `|` or `;`, as a taxon does. In a list, a part also stands at another place.
    places = defaultdict(set)
    for cell in distinct:
        parts = _parts(name_key(cell), "|;")
        for place, part in enumerate(parts):
            places[part].add(place if len(parts) > 1 else -1)

    def labels(cell: str) -> list[str] | None:
        if is_missing(cell):
            return [cell] if literal and cell not in ("", "[]") else []
        if is_list(cell):
            return in_list(cell)
        parts = _parts(cell, "|;")
        return parts if any(len(places[name_key(part)]) > 1 for part in parts) else [cell]

    found = {cell: labels(cell) for cell in distinct}
    if whole:
        found |= {cell: [cell] for cell, own in found.items() if len(own or ()) > 1}
    return [found[cell] for cell in cells]


def is_list(cell: str) -> bool:
    """Whether it is a list or an object, as Python, NumPy and JSON write them."""
    ends = cell[:1] + cell[-1:]
    if ends == "[]" or _OBJECT.match(cell):
        return True
    return ends in ("{}", "()") and bool(_QUOTED.search(cell))


def in_list(cell: str) -> list[str] | None:
    """The names in such a cell, or None for an object in which none can be told."""
    if _OBJECT.match(cell):
        return _in_value(_parsed(cell))
    with suppress(ValueError, RecursionError):  # JSON escapes accents.
        items = json.loads(cell)
        if all(isinstance(item, str) and item for item in items):
            return list(items)
    if quoted := [match[2] for match in _QUOTED.finditer(cell)]:
        return quoted
    words = cell[1:-1].split()
    are_numpys = all(re.fullmatch(r"-?[\d.]+|nan|True|False", word) for word in words)
    return words if are_numpys else _parts(cell[1:-1], ",")


def _parsed(cell: str) -> Any:
    """An object as JSON or as Python writes it. One that is neither is taken as empty."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    return {}


def _in_value(value: Any) -> list[str] | None:
    if isinstance(value, dict):
        by_key = {bare(str(key)): inner for key, inner in value.items()}
        for key in _LABEL_KEYS:
            if key in by_key:
                return _in_value(by_key[key])
        # The number in {"cat": 1} is no class.
        if len(value) == 1 and isinstance(only := next(iter(value.values())), str | list):
            return _in_value(only)
        return None
    if isinstance(value, list):
        found = []
        for item in value:
            if (labels := _in_value(item)) is None:
                return None
            found += labels
        return list(dict.fromkeys(found))
    text = value.strip() if isinstance(value, str) else json.dumps(value, default=str)
    return [] if is_missing(text) else [text]


def perhaps_joined(classes: Collection[str]) -> list[str]:
    """Those that are made of other classes' names, as `cat,bird` or `clear primary` may be."""
    alone = {name_key(name) for name in classes}

    def joined(name: str) -> bool:
        listed = _parts(name, ",|;")
        if len(listed) > 1 and not alone.isdisjoint(listed):
            return True
        words = _parts(name, " ")
        return len(words) > 1 and alone.issuperset(words)

    return sorted(name for name in classes if joined(name_key(name)))


def _parts(cell: str, signs: str) -> list[str]:
    return [part.strip() for part in re.split(f"[{signs}]", cell) if part.strip()]


def one_hot_columns(sheet: Sheet, among: Sequence[int]) -> list[int]:
    """The columns of zeros and ones, if there are several and most rows have a one in them."""
    found = []
    for column in among:
        values = set(sheet.column(column))
        if any(values) and all(_ONE.fullmatch(cell) or _ZERO.fullmatch(cell) for cell in values):
            found.append(column)
    labelled = sum(1 for labels in from_one_hot(sheet, found) if labels)
    if len(found) > 1 and 2 * labelled > len(sheet.rows):
        return found
    return []


def from_one_hot(sheet: Sheet, columns: Sequence[int]) -> list[list[str] | None]:
    return [[sheet.header[i] for i in columns if _ONE.fullmatch(row[i])] for _, row in sheet.rows]
