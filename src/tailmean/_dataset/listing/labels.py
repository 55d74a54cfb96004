"""A table's labels: from one column or from one-hot columns, and cells that are not one label."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import name_key

_MISSING = frozenset({"", "nan", "null", "<na>", "n/a", "[]"})
_BITS = {"0": False, "0.0": False, "0,0": False, "false": False, "": False}
_BITS |= {"1": True, "1.0": True, "1,0": True, "true": True}


def is_missing(cell: str) -> bool:
    """`NA` and `none` are not: they are often the names of classes."""
    return cell == "NaT" or name_key(cell) in _MISSING


def from_column(cells: Sequence[str]) -> list[list[str]]:
    """The labels in each cell."""
    distinct = set(cells)
    # A name may hold `|` or `;`, as a taxon does. In a list, a part also stands at another place.
    places = defaultdict(set)
    for parts in (_parts(name_key(cell), "|;") for cell in distinct):
        for place, part in enumerate(parts):
            places[part].add(place if len(parts) > 1 else -1)

    def labels(cell: str) -> list[str]:
        if is_missing(cell):
            return []
        if cell[0] + cell[-1] in ("[]", "{}", "()"):  # As Python, NumPy and JSON write a list.
            quoted = [
                m[2]
                for m in re.finditer(
                    r"""(['"])(.+?)\1(?=[\s,\])}])""",
                    cell.partition(":")[2] if cell[0] == "{" else cell,
                )
            ]
            if quoted or cell[0] == "[":
                return quoted or _parts(cell[1:-1], ",")
        parts = _parts(cell, "|;")
        return parts if any(len(places[name_key(part)]) > 1 for part in parts) else [cell]

    found = {cell: labels(cell) for cell in distinct}
    return [found[cell] for cell in cells]


def perhaps_joined(classes: Collection[str]) -> list[str]:
    """Those that are made of other classes' names, as `cat,bird` or `clear primary` may be."""
    alone = {name_key(name) for name in classes}

    def joined(name: str) -> bool:
        marked, words = _parts(name, ",|;"), _parts(name, " ")
        return (len(marked) > 1 and not alone.isdisjoint(marked)) or (
            len(words) > 1 and alone.issuperset(words)
        )

    return sorted(name for name in classes if joined(name_key(name)))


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
