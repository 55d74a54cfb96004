"""The one table as a file, which is read back exactly as it is written."""

import csv
import os
from pathlib import Path
from typing import IO

from tailmean._core.errors import InputError
from tailmean._core.manifest import ABSENT, PRESENT, SPLIT_NAMES, UNKNOWN
from tailmean._core.text import spreadsheet_safe
from tailmean._dataset.formats import held_number
from tailmean._dataset.listing.entries import Listing
from tailmean._dataset.listing.sheets.sheet import LABEL_PREFIX
from tailmean._dataset.several.label_set import places_of
from tailmean._dataset.usual import ROLES

TABLE_MARK = rf'\A({",".join(ROLES)}\r?\n|path,"?{LABEL_PREFIX})'.encode()
_CELLS = {PRESENT: "1", ABSENT: "0", UNKNOWN: "?"}


def write_table(file: IO[str], folder: Path, listing: Listing) -> None:
    """The paths are written to start from the file's `folder`. Several labels get a column each."""
    root, names = listing.root, listing.label_names
    try:
        start = Path(os.path.relpath(root.resolve(), folder.resolve()))
    except ValueError:  # On another drive.
        start = root
    writer = csv.writer(file)
    titles = ["label"] if names is None else [LABEL_PREFIX + name for name in names]
    writer.writerow(["path", *titles, "domain", "group", "split"])
    places = places_of(names or ())
    for entry in listing.entries:
        if held_number(entry.path) is not None:
            raise InputError("Images in memory have no path to write. Save them as files.")
        labels = [entry.label]
        if names is not None:
            labels = [_CELLS[truth] for truth in entry.label_set.truths(places)]
        cells = (start / entry.path).as_posix(), *labels, entry.domain, entry.group
        writer.writerow([*map(spreadsheet_safe, cells), SPLIT_NAMES[entry.split]])
