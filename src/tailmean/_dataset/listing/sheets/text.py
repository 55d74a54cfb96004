"""Delimited text, and lists of `path label` lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from io import StringIO
from itertools import islice
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._dataset.listing.sheets.sheet import (
    HEADER_WITHIN,
    ColumnRequest,
    Row,
    Sheet,
    find_header,
    names_an_image,
    text_of,
    tidy_rows,
)
from tailmean._dataset.names import bare
from tailmean._dataset.usual import ROLES

_DELIMITERS = ",;\t| "


def read_text(file: Path, request: ColumnRequest) -> Sheet:
    text = text_of(file)
    if not text.strip():
        raise InputError(f"'{file}' has no header row: it is empty.")
    # str.splitlines would also break at form feeds and U+2028, which may stand inside a cell.
    lines = list(islice(StringIO(text, newline=""), HEADER_WITHIN))
    split = {delimiter: [_cells(line, delimiter) for line in lines] for delimiter in _DELIMITERS}
    # A title such as "Image list by class" is words between spaces too.
    plain = {"", *ROLES, *map(bare, request.named.values())}
    split[" "] = [cells if plain.issuperset(map(bare, cells)) else [] for cells in split[" "]]

    def fit(delimiter: str) -> tuple[tuple[int, bool], int]:
        widths = Counter(len(cells) for cells in split[delimiter] if len(cells) > 1)
        ranks = filter(None, map(request.rank, split[delimiter]))
        return max(ranks, default=(0, False)), max(widths.values(), default=0)

    delimiter = max(_DELIMITERS, key=fit)
    rows = split[delimiter]
    if not any(cell.strip() for cells in rows for cell in cells):
        raise InputError(f"'{file}' has no header row within its first {HEADER_WITHIN} lines.")
    first_line = next(filter(str.strip, lines))
    if not any(map(request.rank, rows)) and len(_listed(first_line)) == 2:
        records = ((n, _listed(line)) for n, line in enumerate(StringIO(text, newline=""), 1))
        return Sheet(file, ["path", "label"], tidy_rows(file, ["path", "label"], records))
    line, header = find_header(file, rows, request)
    return Sheet(file, header, tidy_rows(file, header, _records(file, text, delimiter, line)), line)


def _listed(line: str) -> list[str]:
    """A path and its label, either of which may hold spaces. Further tabs make it a table."""
    line = line.strip()
    for gap in re.finditer(r"\s+(?=[^\s,;|])", line):
        if names_an_image(line[: gap.start()]) and "\t" not in line[gap.end() :]:
            return [line[: gap.start()], line[gap.end() :]]
    return [line]


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _records(file: Path, text: str, delimiter: str, above: int) -> Iterator[Row]:
    """Each record below the first `above` lines, with the number of its own first line."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in islice(StringIO(text, newline=""), above, None):
            taken.append(line)
            yield line

    line = above + 1
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    try:
        # Strict parsing would refuse a space after a closing quote.
        for cells in read(feed()):
            if len(taken) > 1:
                # Lenient parsing lets an unclosed quote swallow the rows below it.
                padded = re.sub(r'" +(?=[,;|\t\r\n]|$)', '"', "".join(taken))
                list(read(StringIO(padded, newline=""), strict=True))
            yield line, cells
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        raise InputError(
            f"In '{file}', row {line} opens a quote that is not closed, or has a huge cell "
            f"({error}). Close the quote, or remove it."
        ) from error
