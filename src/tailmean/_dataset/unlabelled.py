"""The user's own split among images whose labels are not read."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from tailmean._core.manifest import TEST, TRAIN
from tailmean._dataset.inputs import Input, find_inputs
from tailmean._dataset.listing.columns import find_columns
from tailmean._dataset.listing.entries import Entry, Listing, Reading
from tailmean._dataset.listing.frames import Frame, location
from tailmean._dataset.listing.sheets.sheet import ColumnRequest
from tailmean._dataset.listing.split_columns import read_splits, split_by_folder
from tailmean._dataset.listing.table import ImageTable
from tailmean._dataset.marks import settle_marks
from tailmean._dataset.names import split_of


def marked_as_test(target: Path | Frame, reading: Reading) -> NDArray[np.bool_]:
    """[input] whether a column or a folder sets it apart for testing, as in labelled data."""
    inputs, table = find_inputs(target, reading)
    entries = _of_folder(location(target), inputs) if table is None else _of_table(table, reading)
    listing = settle_marks(Listing(location(target), entries=entries), reading)
    return np.array([entry.split == TEST for entry in listing.entries])


def _of_folder(target: Path, inputs: Iterable[Input]) -> list[Entry]:
    entries = []
    for shown, *_ in inputs:
        folders = PurePosixPath(shown).parts[len(target.parts) : -1]
        split = TEST if TEST in map(split_of, folders) else TRAIN
        entries.append(Entry(shown, "", domain=folders[0] if folders else "", split=split))
    return entries


def _of_table(table: ImageTable, reading: Reading) -> list[Entry]:
    request = ColumnRequest(("path",), reading.columns)
    columns = find_columns(table, request, ("path", "domain", "split"))
    splits = read_splits(table, columns, reading.columns, table.groups.columns)
    entries = []
    for (line, cells), path in zip(table.rows, table.files, strict=True):
        domain = cells[columns["domain"]] if "domain" in columns else ""
        entries.append(Entry(path, "", domain=domain, split=splits.by_line.get(line, TRAIN)))
    return entries if splits.columns else split_by_folder(entries)
