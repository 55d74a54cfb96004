"""Tables that lie in a folder of images: whether they, or the folders, hold the labels."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN
from tailmean._core.text import some
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.listing.sheets.records import CocoFile
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, names_an_image
from tailmean._dataset.listing.side_tables import MOST_TRIED, weigh_side_tables
from tailmean._dataset.listing.table import list_table, read_sheet
from tailmean._dataset.names import split_of, splits_in

_METADATA = ("metadata.csv", "metadata.jsonl", "_classes.csv")
"""Hugging Face's and Roboflow's, of which there is one for each split."""


def listing_images(root: Path, tables: list[str]) -> list[str]:
    """Those that seem to list images. Hundreds of tables are each about one image."""
    if metadata := _metadata(tables):
        return metadata
    if len(tables) > MOST_TRIED:
        return []
    request = ColumnRequest(("path",), {})
    found, coco = [], []
    for path in tables:
        try:
            sheet = read_sheet(root / path, request)
        except CocoFile:
            coco.append(path)
        except InputError:
            continue
        else:
            first_row = sheet.rows[0][1] if sheet.rows else []
            if request.rank(sheet.header) or any(map(names_an_image, first_row)):
                found.append(path)
    # Reading a COCO file says what it is, and what is needed in its place.
    return found or coco[:1]


def from_tables(root: Path, tables: list[str], reading: Reading) -> Listing:
    """The metadata files, or else the folder's only table."""
    metadata = _metadata(tables)
    if not metadata and len(tables) > 1:
        likeliest = min(tables, key=lambda path: TRAIN not in splits_in(Path(path).stem))
        raise InputError(
            f"'{root}' has no class folders, and several tables: {some(tables)}. Name the one "
            f"with the labels, such as '{root / likeliest}'."
        )
    whole = Listing(root)
    for path in metadata or tables:
        part = list_table(root / path, reading)
        below = Path(os.path.relpath(part.root, root))
        if below.parts[:1] == ("..",):  # Where `root` is a link, `..` leads somewhere else.
            below = part.root
        folders = () if "split" in reading.columns else Path(path).parts[:-1]
        folder_split = max((split_of(name) or TRAIN for name in folders), default=TRAIN)
        has_domains = {entry.domain for entry in part.entries} != {Path(path).stem}
        for entry in part.entries:
            whole.entries.append(
                entry._replace(
                    path=(below / entry.path).as_posix(),
                    domain=entry.domain if has_domains else (root.name or "data"),
                    split=folder_split if entry.split == TRAIN else entry.split,
                )
            )
        whole.taken = part.taken
        whole.unsupported += part.unsupported
        whole.problems += part.problems
    return whole


def folders_or_tables(
    folders: Listing, tables: list[str], reading: Reading, others: Sequence[str] = ()
) -> Listing:
    """The class folders, unless a metadata file gives one folder's images several labels.

    `tables` are those that list images, and `others` every table-like file in the folder, .txt
    and .json included. Raises InputError where one holds other labels, or a split that is not read.
    """
    if metadata := _metadata(tables):
        with suppress(InputError):  # It is then weighed as any other table is.
            listed = from_tables(folders.root, metadata, reading)
            folder_of = {entry.path: entry.label for entry in folders.entries}
            pairs = {(folder_of[e.path], e.label) for e in listed.entries if e.path in folder_of}
            if len(pairs) > len(dict(pairs)):
                return listed
    weigh_side_tables(folders, list(dict.fromkeys([*tables, *others])), reading)
    return folders


def _metadata(tables: Sequence[str]) -> list[str]:
    return [path for path in tables if Path(path).name in _METADATA]
