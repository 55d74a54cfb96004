"""The one table as a file, which is read back exactly as it is written."""

import csv
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from tailmean._core.errors import InputError
from tailmean._core.manifest import SPLIT_NAMES
from tailmean._core.text import spreadsheet_safe
from tailmean._dataset.formats import held_number
from tailmean._dataset.listing.entries import Entry
from tailmean._dataset.usual import ROLES

TABLE_MARK = rf"\A{','.join(ROLES)}\r?\n".encode()


def write_table(file: IO[str], folder: Path, root: Path, entries: Iterable[Entry]) -> None:
    """The entries' paths start from `root`, and are written to start from the file's `folder`."""
    try:
        start = Path(os.path.relpath(root.resolve(), folder.resolve()))
    except ValueError:  # On another drive.
        start = root
    writer = csv.writer(file)
    writer.writerow(ROLES)
    for entry in entries:
        if held_number(entry.path) is not None:
            raise InputError("Images in memory have no path to write. Save them as files.")
        cells = (start / entry.path).as_posix(), entry.label, entry.domain, entry.group
        writer.writerow([*map(spreadsheet_safe, cells), SPLIT_NAMES[entry.split]])
