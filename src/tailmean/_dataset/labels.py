"""A table's labels: from one column or from one-hot columns, and cells that are not one label."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

from tailmean._dataset.names import name_key
from tailmean._dataset.sheets.sheet import Sheet

_MISSING = frozenset({"", "nan", "null", "<na>", "n/a", "nat", "[]"})
_BITS = {"0": False, "0.0": False, "0,0": False, "false": False, "": False}
_BITS |= {"1": True, "1.0": True, "1,0": True, "true": True}


def is_missing(cell: str) -> bool:
    """`NA` and `none` are not: they are often the names of classes."""
    return name_key(cell) in _MISSING


def from_column(cells: Sequence[str]) -> list[list[str]]:
    """The labels in each cell."""
    distinct = set(cells)
    alone = {name_key(cell) for cell in distinct}
    listed = Counter(part for cell in alone for part in set(_parts(cell, "|;")))

    def labels(cell: str) -> list[str]:
        if is_missing(cell):
            return []
        if cell[0] + cell[-1] in ("[]", "{}"):  # As Python, JSON and Label Studio write a list.
            with suppress(ValueError, SyntaxError, TypeError, KeyError, RecursionError):
                value = ast.literal_eval(cell)
                return [str(each) for each in (value["choices"] if cell[0] == "{" else value)]
        # A name may hold any of these signs, so its parts must be labels in other rows too.
        parts = _parts(cell, "|;")
        if len(parts) > 1 and any(listed[name_key(part)] > 1 for part in parts):
            return parts
        for signs in (",", " "):
            parts = _parts(cell, signs)
            if len(parts) > 1 and alone.issuperset(map(name_key, parts)):
                return parts
        return [cell]

    found = {cell: labels(cell) for cell in distinct}
    return [found[cell] for cell in cells]


def _parts(cell: str, signs: str) -> list[str]:
    return [part.strip() for part in re.split(f"[{signs}]", cell) if part.strip()]


def one_hot_columns(sheet: Sheet, taken: Collection[int]) -> list[int]:
    """The columns of zeros and ones, if there are several and most rows have a one in them."""
    found = [
        i
        for i, title in enumerate(sheet.header)
        if title and i not in taken and any(cells := set(sheet.column(i)))
        if all(cell.lower() in _BITS for cell in cells)
    ]
    marked = sum(map(bool, from_one_hot(sheet, found)))
    return found if len(found) > 1 and 2 * marked > len(sheet.rows) else []


def from_one_hot(sheet: Sheet, columns: Sequence[int]) -> list[list[str]]:
    return [[sheet.header[i] for i in columns if _BITS[row[i].lower()]] for _, row in sheet.rows]
