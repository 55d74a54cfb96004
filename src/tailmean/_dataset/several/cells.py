"""Several labels in one cell: a list, or names with a sign between them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tailmean._core.errors import InputError
from tailmean._core.manifest import ABSENT, UNKNOWN
from tailmean._dataset.listing.labels import SPREADSHEET_ERRORS, in_list, is_list, is_missing
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import bare, name_key
from tailmean._dataset.several.columns import BLANK, truth_in
from tailmean._dataset.several.label_set import LabelSet

SIGNS = "|;, "
"""The separators that are noticed. Any other may be declared."""
_ONLY_JOINING = ("", "|", ";", ",")


def _split(cell: str, separator: str) -> list[str]:
    parts = cell.split(separator) if separator else [cell]
    return [part.strip() for part in parts if part.strip()]


def has_lists(cells: Iterable[str]) -> bool:
    """Whether some cell is a list of several names, which needs no word from the user."""
    return any(is_list(cell) and len(in_list(cell) or ()) > 1 for cell in set(cells))


def evident_separator(cells: Iterable[str], signs: str = SIGNS) -> str:
    """The sign at which the cells fall into fewer names than they are themselves, or "".

    In `red apple` and `green pear`, each word keeps its place. In a list, most names do not.
    """
    distinct = set(map(name_key, set(cells))) - {""}
    for sign in signs:
        places = defaultdict(set)
        for cell in distinct:
            parts = _split(cell, sign)
            for place, part in enumerate(parts):
                places[part].add(place if len(parts) > 1 else -1)
        moving = sum(len(own) > 1 for own in places.values())
        # One name of two words, as `orange juice` is, may well stand beside each of them.
        are_joined = sum(sign in cell for cell in distinct) > (1 if sign == " " else 0)
        if are_joined and len(places) < len(distinct) and 2 * moving > len(places):
            return sign
    return ""


def separator_for(names: Collection[str], cells: Iterable[str]) -> str:
    """The sign at which the cells hold most of these names, or "" if they need none."""
    keys = set(map(bare, names)) - {""}
    distinct = {cell for cell in set(cells) if not is_list(cell)}
    others = {sign for cell in distinct for sign in cell if sign.isascii() and not sign.isalnum()}
    parts = {}
    for sign in dict.fromkeys(["", *SIGNS, *sorted(others)]):
        found = [bare(part) for cell in distinct for part in _split(cell, sign)]
        # `no effusion` and `non-mass` do not say `effusion` and `mass`.
        if sign in _ONLY_JOINING or keys.issuperset(found) or evident_separator(distinct, sign):
            parts[sign] = found
    return max(parts, key=lambda sign: sum(part in keys for part in parts[sign]))


def as_columns(sheet: Sheet, column: int) -> Sheet | None:
    """Lists of zeros and ones that are all of one length, with a column for each place in them."""
    lists = {cell: in_list(cell) or [] for cell in set(sheet.column(column)) if is_list(cell)}
    lengths = set(map(len, lists.values()))
    if len(lengths) != 1 or (length := lengths.pop()) < 2:
        return None
    if any(truth_in(item) is None for items in lists.values() for item in items):
        return None
    rows = [(line, lists.get(row[column]) or [row[column]] * length) for line, row in sheet.rows]
    return Sheet(sheet.file, [str(place) for place in range(length)], rows)


def from_cells(
    sheet: Sheet, column: int, separator: str, blank: int
) -> tuple[list[LabelSet], list[tuple[int, str]]]:
    """As `from_columns`. A cell names all that an image has, unless one of its names is `?`."""
    label_sets, blanks = [], []
    seen: dict[str, LabelSet] = {}
    for line, cells in sheet.rows:
        cell = cells[column]
        if not is_list(cell) and truth_in(cell) == BLANK:
            blanks.append((line, sheet.header[column]))
            label_sets.append(LabelSet(absent=None if blank == ABSENT else ()))
            continue
        if cell not in seen:
            names = in_list(cell) if is_list(cell) else _split(cell, separator)
            if names is None or cell in SPREADSHEET_ERRORS:
                raise InputError(
                    f"In '{sheet.file}', row {line} has {cell[:60]!r} as its labels, which is no "
                    "list of names. Correct the cell, or delete the row."
                )
            seen[cell] = _label_set(names)
        label_sets.append(seen[cell])
    return label_sets, blanks


def _label_set(names: Sequence[str]) -> LabelSet:
    present = [name for name in names if not is_missing(name) and truth_in(name) != UNKNOWN]
    is_open = UNKNOWN in map(truth_in, names)
    return LabelSet(tuple(dict.fromkeys(present)), () if is_open else None)
