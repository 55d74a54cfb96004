"""A table of text cells, and which of its columns plays which role."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.listing.entries import ROLES
from tailmean._dataset.names import bare, name_key, split_of

MAX_TABLE_BYTES = 256 * 2**20
HEADER_WITHIN = 100
Row = tuple[int, list[str]]
"""Its number as the user sees it, and its cells."""

# A role's own name wins. Otherwise the first of these lines decides that has a match.
_SYNONYMS = {
    "path": (
        ("file", "filename", "filepath", "image", "imagepath"),
        ("img", "imgpath", "imagename", "imagefile", "imagefilename", "imageid", "fname", "photo"),
    ),
    "label": (("class", "classname", "category"), ("labels", "labelname", "choice", "target")),
}
_LABEL_HINTS = ("label", "class", "type", "diagnos", "dx", "species", "grade")


@dataclass
class Sheet:
    """`rows` are as wide as `header`, and none is empty."""

    file: Path
    header: list[str]
    rows: list[Row]
    header_line: int = 1
    remark: str = ""
    """What of the file was not read."""
    paths: int = -1
    """The column of the images, once that is known."""

    def column(self, index: int) -> list[str]:
        return [cells[index] for _, cells in self.rows]


@dataclass(frozen=True)
class Wanted:
    """The roles that a verb needs, and the columns that the user named for any role."""

    required: tuple[str, ...]
    named: Mapping[str, str]

    def matches(self, role: str, header: Sequence[str]) -> list[int]:
        keys = [bare(cell) for cell in header]
        if role in self.named:
            name = self.named[role]
            exact = [i for i, cell in enumerate(header) if name and cell.strip() == name.strip()]
            return exact or [i for i, key in enumerate(keys) if key and key == bare(name)]
        taken = {bare(name) for name in self.named.values()}
        for names in ((role,), *_SYNONYMS.get(role, ())):
            if found := [i for i, key in enumerate(keys) if key in names and key not in taken]:
                return found
        return []

    def rank(self, cells: Sequence[str]) -> tuple[int, bool] | None:
        """How much a row looks like the header, or None if it lacks a required column."""
        named = [role for role in ROLES if self.matches(role, cells)]
        complete = set(self.required) <= set(named) and not any(map(names_an_image, cells[:1]))
        return (len(named), "path" in map(bare, cells)) if complete else None


def require_small(file: Path, size: int | None = None) -> None:
    """`size` is the unpacked one, where that differs."""
    if (size or file.stat().st_size) > MAX_TABLE_BYTES:
        raise InputError(
            f"'{file}' is past the limit of {MAX_TABLE_BYTES >> 20} MiB for a table. "
            "Remove the columns or rows that are not needed."
        )


def text_of(file: Path) -> str:
    require_small(file)
    try:
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        cause = f"byte {error.start:,} is not UTF-8, so it has another encoding or is not text"
    else:
        if "\0" not in text:
            return text.removesuffix("\x1a")
        cause = "it holds zero bytes, so its encoding is UTF-16 or it is not text"
    raise InputError(
        f"Cannot read '{file}' as a table: {cause}. Save it as 'CSV UTF-8' or as .xlsx. If it is "
        "an archive, unpack it and name its folder."
    )


def header_among(rows: Sequence[Sequence[str]], wanted: Wanted) -> int | None:
    """The index of the header, or None in a list that starts with an image.

    The fullest wins, so that a line such as "File:,list.csv" above the header is a title.
    """
    if ranked := [(rank, -i) for i, cells in enumerate(rows) if (rank := wanted.rank(cells))]:
        return -max(ranked)[1]
    widths = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    usual = Counter(filter(None, widths[::-1])).most_common(1)[0][0]
    first = next(i for i, width in enumerate(widths) if width >= usual)
    return None if any(map(names_an_image, rows[first])) else first


def names_an_image(cell: str) -> bool:
    return formats.suffix_of(cell) in formats.IMAGE_SUFFIXES


def tidy_rows(file: Path, header: Sequence[str], rows: Iterable[Row]) -> list[Row]:
    """Without padding, empty rows, comments, and the headers of tables joined end to end."""
    titles, kept = [name_key(cell) for cell in header], []
    for line, record in rows:
        cells = [cell.strip().strip("\ufeff\u200b") for cell in record]
        if not any(cells) or _is_comment(cells):
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"In '{file}', row {line} has {len(cells)} cells but the header has {len(header)}. "
                "Put quotes around a value that contains the separator, or name the extra column."
            )
        cells = (cells + [""] * len(header))[: len(header)]
        if not all(name_key(c) == title for c, title in zip(cells, titles, strict=True) if title):
            kept.append((line, cells))
    return kept


def _is_comment(cells: list[str]) -> bool:
    alone = cells[0][:2] == "# " or not any(cells[1:])
    return cells[0].startswith("#") and alone and not any(map(names_an_image, cells))


def find_columns(sheet: Sheet, wanted: Wanted) -> dict[str, int]:
    """The column of each role that has one. A verb that needs no label needs only the path."""
    columns = {}
    for role in ROLES if "label" in wanted.required else ["path"]:
        found = wanted.matches(role, sheet.header)
        if len(found) > 1:
            raise InputError(
                f"In '{sheet.file}', row {sheet.header_line} has more than one column that could "
                f"be the {role}: {some(sheet.header[i] for i in found)}. Choose one, such as with "
                f"{flag(role, sheet.header[found[0]])}, or rename the other."
            )
        if found:
            columns[role] = found[0]
        elif wanted.named.get(role):
            raise InputError(
                f"'{sheet.file}' has no column '{wanted.named[role]}' for the {role}. "
                f"Its columns are {some(filter(None, sheet.header), 40)}."
            )
    if "label" in wanted.required and "split" not in columns.keys() | wanted.named:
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
