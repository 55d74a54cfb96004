"""Tables that lie in a folder of images: whether they, or the folders, hold the labels."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN
from tailmean._core.text import some
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, names_an_image
from tailmean._dataset.listing.table import list_table, read_sheet
from tailmean._dataset.names import split_of

_METADATA = ("metadata.csv", "metadata.jsonl", "_classes.csv")
"""Hugging Face's and Roboflow's, of which there is one for each split."""
_MOST_TRIED = 20


def listing_images(root: Path, tables: list[str]) -> list[str]:
    """Those that seem to list images. Hundreds of tables are each about one image."""
    request, found = ColumnRequest(("path",), {}), []
    metadata = [path for path in tables if Path(path).name in _METADATA]
    for path in tables if not metadata and len(tables) <= _MOST_TRIED else ():
        with suppress(InputError):
            sheet = read_sheet(root / path, request)
            cells = sheet.rows[0][1] if sheet.rows else []
            found += [path] * bool(request.rank(sheet.header) or any(map(names_an_image, cells)))
    return metadata or found


def from_tables(root: Path, tables: list[str], reading: Reading) -> Listing:
    """The metadata files, or else the folder's only table."""
    metadata = [path for path in tables if Path(path).name in _METADATA]
    if not metadata and len(tables) > 1:
        raise InputError(
            f"'{root}' has no class folders, and several tables: {some(tables)}. Name the one "
            f"with the labels, such as '{root / tables[0]}'."
        )
    whole = Listing(root)
    for path in metadata or tables:
        part = list_table(root / path, reading)
        below = Path(os.path.relpath(part.root, root))
        if below.parts[:1] == ("..",):  # Where `root` is a link, `..` leads somewhere else.
            below = part.root
        folders = () if "split" in reading.columns else Path(path).parts[:-1]
        splits = [split for name in folders if (split := split_of(name))]
        one_domain = {entry.domain for entry in part.entries} == {Path(path).stem}
        for entry in part.entries:
            whole.entries.append(
                entry._replace(
                    path=(below / entry.path).as_posix(),
                    domain=root.name or "data" if one_domain else entry.domain,
                    split=entry.split or max(splits, default=TRAIN),
                )
            )
        whole.taken = part.taken
        whole.unsupported += part.unsupported
        whole.problems += part.problems
    return whole


def folders_or_tables(
    folders: Listing, tables: list[str], reading: Reading, others: Sequence[str] = ()
) -> Listing:
    """The folders stand, unless the tables put the images of one folder in several classes.

    `others` is every table-like file in the folder, .txt and .json included.
    """
    if not tables:
        return folders
    root, own = folders.root, {entry.path: entry.label for entry in folders.entries}
    either = f"If '{tables[0]}' holds the labels, name '{root / tables[0]}' instead."
    try:
        listed = from_tables(root, tables, reading)
    except InputError:
        message = f"The classes are the folders, and {some(tables)} is not read. {either}"
        folders.report("unused_table", tables[0], message)
        return folders
    pairs = {(own[e.path], e.label) for e in listed.entries if e.path in own}
    if len(pairs) == len(dict(pairs)):
        return folders
    if Path(tables[0]).name in _METADATA:
        return listed
    raise InputError(
        f"'{root}' has two readings: its table gives the images of one folder several labels. "
        f"{either} If the folders are the classes, add --layout class or --layout domain/class."
    )
