"""Tables of `path,label,domain,group`, as people and spreadsheets save them."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import StringIO
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tailmean._core.errors import InputError
from tailmean._dataset import formats
from tailmean._dataset.listing import Entry, Listing, some
from tailmean._dataset.names import name_key, tidy

MAX_TABLE_BYTES = 256 * 2**20
_HEADER_WITHIN = 100
_DELIMITERS = ",;\t| "
# The first name wins; another is accepted where it is the only one.
_COLUMNS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "classname", "category"),
    "domain": ("domain",),
    "group": ("group",),
}
# Never assumed, since a wrong guess would change the result.
_LOOKALIKES = {
    "domain": ("domains", "domian", "site", "source", "hospital", "center", "centre", "env"),
    "group": ("groups", "groupid", "patient", "patientid", "subject", "slide", "slideid"),
}
_SPREADSHEET_ERRORS = frozenset({"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!"})


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    columns: dict[str, int]


def list_table(table: Path) -> Listing:
    """The labelled images of a table. Raises InputError, with the rows, where it is ambiguous."""
    text = _text(table)
    header = _find_header(table, text, ("path", "label"))
    listing = Listing(table.parent)
    faults = []
    for line, row in _rows(table, text, header):
        for column in ("path", "label", "domain"):
            if row.get(column) == "":
                # What the row does hold shows a total, or a line of units, for what it is.
                held = next(filter(None, row.values()), "")
                faults.append(f"row {line} has no {column}" + (f" ({held[:60]!r})" if held else ""))
                break
            if row.get(column) in _SPREADSHEET_ERRORS:
                faults.append(f"row {line} has the formula error {row[column]} as its {column}")
                break
        else:
            path = locate(table.parent, row["path"])
            if kind := formats.unsupported_type(path):
                listing.unsupported.append((path, kind))
                continue
            domain = row.get("domain", table.stem)
            listing.entries.append(Entry(path, row["label"], domain, row.get("group", ""), line))
    if faults:
        more = f"; and {len(faults) - 10:,} more" if len(faults) > 10 else ""
        raise InputError(
            f"In '{table}', {'; '.join(faults[:10])}{more}. Fill in the cells, or delete the rows."
        )
    if not listing.entries:
        kinds = sorted({kind for _, kind in listing.unsupported})
        only = f" that can be read: convert {some(kinds)} files to PNG or JPEG" if kinds else ""
        raise InputError(f"'{table}' lists no images below its header{only}.")
    for column, lookalikes in _LOOKALIKES.items():
        for cell in header.cells:
            if column not in header.columns and _column_key(cell) in lookalikes:
                message = f"The column '{cell}' is ignored. To use it, rename it to '{column}'."
                listing.report("unused_column", table.name, message, "note")
    return listing


def table_paths(table: Path) -> Iterator[str]:
    """The cells of the `path` column, in order. A fault in the table raises before the first."""
    text = _text(table)
    header = _find_header(table, text, ("path",))
    for line, row in _rows(table, text, header):
        if not row["path"]:
            raise InputError(f"In '{table}', row {line} has no path. Fill it in, or delete it.")
    return (row["path"] for _, row in _rows(table, text, header))


def locate(root: Path, cell: str) -> str:
    """A table's path with forward slashes, and with accents as the file system spells them."""
    path = str(PurePosixPath(cell.replace("\\", "/")))
    if path.isascii():
        return path
    # macOS decomposes the accents in file names, while people type composed ones.
    for spelling in (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)):
        with suppress(OSError, ValueError):
            if (root / spelling).exists():
                return spelling
    return path


def _text(table: Path) -> str:
    try:
        if table.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(
                f"'{table}' is past the limit of {MAX_TABLE_BYTES >> 20} MiB for a table. "
                "Remove the columns or rows that are not needed."
            )
        content = table.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read '{table}': {error.strerror}.") from error
    # Unlike a statistical detector, this tells UTF-8, -16 and -32 apart however short the file.
    encoding = json.detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        try:
            text = content.decode("cp1252") if encoding == "utf-8" else "\0"
        except UnicodeDecodeError:
            text = "\0"
    if "\0" in text or formats.suffix_of(table.name) in formats.WORKBOOK_SUFFIXES:
        raise InputError(
            f"'{table}' is not a text table in UTF-8, UTF-16 or Windows-1252. Save a spreadsheet "
            "as 'CSV UTF-8'; unpack an archive and name its folder."
        )
    return text.removesuffix("\x1a")


def _lines(text: str) -> Iterator[str]:
    # str.splitlines would also break at form feeds and U+2028, which may stand inside a cell.
    return StringIO(text, newline="")


def _column_key(cell: str) -> str:
    return re.sub(r"[\W_]", "", name_key(cell))


def _find_header(table: Path, text: str, required: tuple[str, ...]) -> _Header:
    """The first line that names the required columns, under whichever delimiter makes it so."""
    lines = list(islice(_lines(text), _HEADER_WITHIN))
    candidates = []
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            keys = [_column_key(cell) for cell in cells]
            named = [column for column, names in _COLUMNS.items() if set(names) & set(keys)]
            # A title such as "Image list by class" is words between spaces too.
            prose = delimiter == " " and not set(keys) <= {"", *_COLUMNS}
            if set(required) <= set(named) and not prose:
                candidates.append((len(named), "path" in keys, -number, delimiter, cells))
    if not candidates:
        first = next((line.strip()[:80] for line in lines if line.strip()), "")
        raise InputError(
            f"'{table}' has no header row with {' and '.join(map(repr, required))}: "
            + (f"it starts with {first!r}. " if first else "it is empty. ")
            + "Start it with the row path,label,domain."
        )
    # The fullest wins, so that a line such as "File:,list.csv" above the header is a title.
    *_, number, delimiter, cells = max(candidates, key=lambda candidate: candidate[:3])
    cells = [cell.strip() for cell in cells]
    keys = [_column_key(cell) for cell in cells]
    columns = {}
    for column, names in _COLUMNS.items():
        matches = [i for i, key in enumerate(keys) if key == column]
        matches = matches or [i for i, key in enumerate(keys) if key in names]
        if len(matches) > 1 and (column == "path" or "label" in required):
            raise InputError(
                f"In '{table}', row {-number} has more than one column that could be the {column}: "
                f"{some(cells[i] for i in matches)}. Name exactly one of them '{column}'."
            )
        if matches:
            columns[column] = matches[0]
    return _Header(-number, delimiter, cells, columns)


def _records(table: Path, text: str, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Each record below the header, with the number of its first line."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in islice(_lines(text), header.line, None):
            taken.append(line)
            yield line

    line = header.line + 1
    read = partial(csv.reader, delimiter=header.delimiter, skipinitialspace=True)
    try:
        # Strict parsing would refuse a space after a closing quote.
        for cells in read(feed()):
            if len(taken) > 1:
                # Lenient parsing lets an unclosed quote swallow the rows below it.
                padded = re.sub(r'" +(?=[,;|\t\r\n]|$)', '"', "".join(taken))
                list(read(_lines(padded), strict=True))
            yield line, cells
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        raise InputError(
            f"In '{table}', row {line} opens a quote that is not closed, or has a huge cell "
            f"({error}). Close the quote, or remove it."
        ) from error


def _rows(table: Path, text: str, header: _Header) -> Iterator[tuple[int, dict[str, str]]]:
    width = max(i for i, cell in enumerate(header.cells) if cell) + 1
    titles = {column: name_key(header.cells[i]) for column, i in header.columns.items()}
    for line, record in _records(table, text, header):
        cells = [cell.strip().strip("\ufeff\u200b") for cell in record]
        if not any(cells) or _is_comment(cells):
            continue
        cells += [""] * (width - len(cells))
        # Tables that were joined end to end repeat their header.
        if all(name_key(cells[i]) == titles[column] for column, i in header.columns.items()):
            continue
        if any(cells[len(header.cells) :]):
            raise InputError(
                f"In '{table}', row {line} has {len(cells)} cells but the header has "
                f"{len(header.cells)}. Put quotes around a value that contains "
                f"{header.delimiter!r}, or name the extra column."
            )
        row = {column: cells[i] for column, i in header.columns.items()}
        yield line, {column: cell if tidy(cell) else "" for column, cell in row.items()}


def _is_comment(cells: list[str]) -> bool:
    return (
        cells[0].startswith("#")
        and (cells[0][:2] == "# " or not any(cells[1:]))
        and not any(formats.suffix_of(cell) in formats.IMAGE_SUFFIXES for cell in cells)
    )
