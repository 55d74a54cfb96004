"""Which column of a table plays which role, and what to say when one is missing."""

import shlex
from collections.abc import Mapping, Sequence
from itertools import islice

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset.listing.entries import ROLES
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet, names_an_image
from tailmean._dataset.names import bare, split_of

_LABEL_HINTS = ("label", "class", "type", "diagnos", "dx", "species", "grade")


def find_columns(sheet: Sheet, request: ColumnRequest) -> dict[str, int]:
    """The column of each role that has one. A verb that needs no label needs only the path."""
    columns = {}
    for role in ROLES if "label" in request.required else ["path"]:
        found = request.matches(role, sheet.header)
        if len(found) > 1:
            raise InputError(
                f"In '{sheet.file}', row {sheet.header_line} has more than one column that could "
                f"be the {role}: {some(sheet.header[i] for i in found)}. Choose one, such as with "
                f"{flag(role, sheet.header[found[0]])}, or rename the other."
            )
        if found:
            columns[role] = found[0]
        elif request.named.get(role):
            raise InputError(
                f"'{sheet.file}' has no column '{request.named[role]}' for the {role}. "
                f"Its columns are {some(filter(None, sheet.header), 40)}."
            )
    if "label" in request.required and "split" not in columns.keys() | request.named:
        found = [i for i in range(len(sheet.header)) if holds_splits(sheet, i)]
        found = [i for i in found if i not in columns.values()]
        columns |= {"split": found[0]} if len(found) == 1 else {}
    return columns


def holds_splits(sheet: Sheet, column: int) -> bool:
    """Whatever its title. Its other cells are then refused as splits."""
    cells = list(islice(dict.fromkeys(sheet.column(column)), 12))
    return len(cells) < 12 and len({split_of(cell) for cell in cells} - {None}) > 1


def hints_at_labels(title: str) -> bool:
    return any(hint in bare(title) for hint in _LABEL_HINTS)


def flag(role: str, title: str) -> str:
    return f"--column {role}={shlex.quote(title)}"


def lacking(sheet: Sheet, roles: Sequence[str], columns: Mapping[str, int]) -> InputError:
    """It lists the columns, and gives the flags with the likeliest of them."""
    free = {
        title: set(sheet.column(i))
        for i, title in enumerate(sheet.header)
        if title and i not in columns.values()
    }
    flags = []
    for role in roles:
        if role == "path":
            ranks = {t: (any(map(names_an_image, cells)), len(cells)) for t, cells in free.items()}
        else:
            ranks = {
                t: (hints_at_labels(t), 1 < len(cells) < len(sheet.rows))
                for t, cells in free.items()
            }
        guess = max(ranks, key=ranks.__getitem__, default="NAME")
        flags.append(flag(role, guess))
        free.pop(guess, None)
    return InputError(
        f"'{sheet.file}' has no column for the {' or the '.join(roles)}. Its header, row "
        f"{sheet.header_line}, has {some(filter(None, sheet.header), 40)}. Say which to use, such "
        f"as with {' '.join(flags)}. Nothing else need change: the images' folder, and the "
        "suffix of a bare id, are found."
    )
