"""A table of text cells, and what its readers share: the search for the header, and tidying."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._dataset import formats
from tailmean._dataset.names import bare, name_key
from tailmean._dataset.usual import ROLES

MAX_TABLE_BYTES = 256 * 2**20
HEADER_WITHIN = 100
LABEL_PREFIX, ANSWER_PREFIX = "label_", "answer_"
"""Before the name of each of several labels, in the titles of the tables that we write. The second
is for what a person says of it in a predictions file."""
Row = tuple[int, list[str]]
"""Its number as the user sees it, and its cells."""

# A role's own name wins. Otherwise the first of these lines decides that has a match.
_SYNONYMS = {
    "path": (
        ("file", "filename", "filepath", "image", "imagepath"),
        ("img", "imgpath", "imagename", "imagefile", "imagefilename", "imageid", "fname", "photo"),
    ),
    "label": (
        ("class", "classname", "category"),
        ("labels", "labelname", "choice", "target"),
        ("answer",),
    ),
}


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
class ColumnRequest:
    """The roles that a verb needs, and the columns that the user named for any role."""

    required: tuple[str, ...]
    named: Mapping[str, str]
    labels: frozenset[str] = frozenset()
    """The `bare` titles of columns that can stand in for the one of the label."""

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
        roles = {role for role in ROLES if self.matches(role, cells)}
        if any(map(self._is_of_a_label, cells)):
            roles.add("label")
        if not roles.issuperset(self.required) or any(map(names_an_image, cells[:1])):
            return None
        return len(roles), "path" in map(bare, cells)

    def _is_of_a_label(self, title: str) -> bool:
        is_ours = title.startswith(LABEL_PREFIX) or bool(name_after(ANSWER_PREFIX, title))
        return is_ours or bare(title) in self.labels


def name_after(prefix: str, title: str) -> str:
    """Empty if the title has no such prefix. Programs change its letter case and its gap."""
    found = re.fullmatch(rf"{prefix[:-1]}[_ .-](.+)", title.strip(), re.IGNORECASE)
    return found[1] if found else ""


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
        text = file.read_bytes().decode("utf-8-sig")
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


def find_header(
    file: Path, rows: Sequence[Sequence[str]], request: ColumnRequest
) -> tuple[int, list[str]]:
    """The header's row number, which is 0 in a list without one, and the columns' titles."""
    index = _header_among(rows, request)
    if index is None:
        return 0, _list_header(file, rows)
    return index + 1, [cell.strip() for cell in rows[index]]


def _header_among(rows: Sequence[Sequence[str]], request: ColumnRequest) -> int | None:
    """The index of the header, or None in a list that starts with an image.

    The fullest wins, so that a line such as "File:,list.csv" above the header is a title.
    """
    ranks = {i: rank for i, cells in enumerate(rows) if (rank := request.rank(cells))}
    if ranks:
        return max(ranks, key=ranks.__getitem__)
    widths = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    usual = Counter(filter(None, widths[::-1])).most_common(1)[0][0]
    # pandas and R leave the title of their column of row numbers empty.
    for i, (cells, below) in enumerate(pairwise(rows)):
        if len(cells) > 1 and below and not cells[0].strip() and cells[1] and below[0].strip():
            widths[i] += 1
    first = next(i for i, width in enumerate(widths) if width >= usual)
    return None if any(map(names_an_image, rows[first])) else first


def _list_header(file: Path, rows: Sequence[Sequence[str]]) -> list[str]:
    """For a table without one, which can be only a path and perhaps a label."""
    first = next(cells for cells in rows if any(map(names_an_image, cells)))
    if any(cell.strip() for cell in first[2:]) or not names_an_image(first[0]):
        raise InputError(
            f"'{file}' has no header row: it starts with {','.join(first)[:80]!r}. "
            "Add one that names its columns, such as path,label,domain."
        )
    return ["path", "label"]


def names_an_image(cell: str) -> bool:
    return formats.suffix_of(cell) in formats.IMAGE_SUFFIXES


def tidy_rows(file: Path, header: Sequence[str], rows: Iterable[Row]) -> list[Row]:
    """Without padding, empty rows, comments, and the headers of tables joined end to end."""
    titles = [name_key(cell) for cell in header]
    kept = []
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
