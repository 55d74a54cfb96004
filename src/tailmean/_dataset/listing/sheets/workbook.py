"""Excel workbooks."""

import datetime
import warnings
import zipfile
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset.listing.sheets.number_formats import shown
from tailmean._dataset.listing.sheets.sheet import (
    HEADER_WITHIN,
    ColumnRequest,
    Row,
    Sheet,
    find_header,
    require_small,
    tidy_rows,
)

MAX_COLUMNS = 2000


def read_workbook(file: Path, request: ColumnRequest) -> Sheet:
    """The sheet that has the requested columns, and of several the one that was open last."""
    import openpyxl

    try:
        with zipfile.ZipFile(file) as archive:
            require_small(file, sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # About features that are not read.
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            return _chosen(file, book, request)
    except (InputError, OSError):
        raise
    except Exception as error:  # The zip, the XML and openpyxl each have their own.
        raise InputError(
            f"'{file}' is damaged, has a password, or is not an .xlsx workbook ({error}). "
            "Save it again as .xlsx or as 'CSV UTF-8'."
        ) from error


def _chosen(file: Path, book: Any, request: ColumnRequest) -> Sheet:
    tops = {}
    for page in sorted(book.worksheets, key=lambda page: page is not book.active):
        page.reset_dimensions()  # Some programs record a wrong size.
        top = [_texts(file, row) for row in islice(page.rows, HEADER_WITHIN)]
        if page.sheet_state == "visible" and any(map(any, top)):
            tops[page.title] = top
    if not tops:
        raise InputError(f"'{file}' has no header row: it is empty.")
    fitting = [title for title, top in tops.items() if any(map(request.rank, top))]
    title, *others = fitting or [next(iter(tops))]
    line, header = find_header(file, tops[title], request)
    rows = [(n, _texts(file, row)) for n, row in enumerate(book[title].rows, 1) if n > line]
    _fill_merged(book[title], rows)
    # A note beside the table is in a column without a name.
    header = header + [""] * (max((len(cells) for _, cells in rows), default=0) - len(header))
    remark = f"Only the sheet '{title}' is read, and not {some(others)}." if others else ""
    return Sheet(file, header, tidy_rows(file, header, rows), line, remark)


def _fill_merged(page: Any, rows: list[Row]) -> None:
    """A cell that is merged over several rows is shown in them all, and stored in the first."""
    from openpyxl.utils import range_boundaries

    cells_of = {line: cells for line, cells in rows if cells}
    last_line = max(cells_of, default=0)
    # openpyxl lists merged cells only for a sheet that it holds in memory whole.
    with page._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            if element.tag.endswith("}mergeCell"):
                column, top, _, bottom = range_boundaries(element.attrib["ref"])
                first = cells_of.get(top, [])
                if len(first) >= column:
                    for line in range(top + 1, min(bottom, last_line) + 1):
                        if cells := cells_of.get(line):
                            cells.extend("" for _ in range(len(cells), column))
                            cells[column - 1] = first[column - 1]
            element.clear()


def _texts(file: Path, row: Any) -> list[str]:
    texts = [_text(cell) for cell in row]
    while texts and not texts[-1]:
        texts.pop()
    if len(texts) > MAX_COLUMNS:
        raise InputError(f"'{file}' is past the limit of {MAX_COLUMNS:,} columns. Remove some.")
    return texts


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, int | float) and not isinstance(value, bool):
        return shown(value, _number_format(cell))
    return str(value).strip()


def _number_format(cell: Any) -> str:
    try:
        return str(cell.number_format)
    except IndexError:  # Some programs name a style that they do not write.
        return "General"
