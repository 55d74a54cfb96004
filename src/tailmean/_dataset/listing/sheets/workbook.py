"""Excel workbooks."""

import datetime
import warnings
import zipfile
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset.listing.sheets.sheet import (
    HEADER_WITHIN,
    ColumnRequest,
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
            warnings.catch_warnings(action="ignore"),  # About styles, which are not read.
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
        top = [_texts(file, row) for row in islice(page.values, HEADER_WITHIN)]
        if page.sheet_state == "visible" and any(map(any, top)):
            tops[page.title] = top
    if not tops:
        raise InputError(f"'{file}' has no header row: it is empty.")
    fitting = [title for title, top in tops.items() if any(map(request.rank, top))]
    title, *others = fitting or [next(iter(tops))]
    line, header = find_header(file, tops[title], request)
    rows = [(n, _texts(file, row)) for n, row in enumerate(book[title].values, 1) if n > line]
    # A note beside the table is in a column without a name.
    header = header + [""] * (max((len(cells) for _, cells in rows), default=0) - len(header))
    remark = f"Only the sheet '{title}' is read, and not {some(others)}." if others else ""
    return Sheet(file, header, tidy_rows(file, header, rows), line, remark)


def _texts(file: Path, row: Any) -> list[str]:
    texts = [_text(value) for value in row]
    while texts and not texts[-1]:
        texts.pop()
    if len(texts) > MAX_COLUMNS:
        raise InputError(f"'{file}' is past the limit of {MAX_COLUMNS:,} columns. Remove some.")
    return texts


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else str(int(value) if whole else value).strip()
