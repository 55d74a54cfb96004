"""The tables that give the labels of a folder's images."""

import os
from collections.abc import Sequence
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.listing.entries import Listing, Reading, with_label_sets
from tailmean._dataset.listing.sheets.records import CocoFile
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, names_an_image
from tailmean._dataset.listing.table import list_table, read_sheet
from tailmean._dataset.several.label_set import NOTHING_KNOWN, LabelSet
from tailmean._dataset.usual import splits_in

_METADATA = ("metadata.csv", "metadata.jsonl", "_classes.csv")
"""Hugging Face's and Roboflow's, of which there is one for each split."""


def metadata_among(tables: Sequence[str]) -> list[str]:
    return [path for path in tables if Path(path).name in _METADATA]


def lists_images(file: Path) -> bool:
    """Whether a table seems to. Reading a COCO file says what is needed in its place."""
    request = ColumnRequest(("path",), {})
    try:
        sheet = read_sheet(file, request)
    except InputError as error:
        return isinstance(error, CocoFile)
    first_row = sheet.rows[0][1] if sheet.rows else []
    return bool(request.rank(sheet.header)) or any(map(names_an_image, first_row))


def label_tables(root: Path, files: Sequence[str], reading: Reading) -> list[str]:
    """Those among `files` that may hold the labels of a folder without class folders."""
    tables = [path for path in files if formats.suffix_of(path) in formats.TABLE_SUFFIXES - {"txt"}]
    if reading.is_for_a_table:
        return metadata_among(tables) or tables
    return metadata_among(tables) or [path for path in tables if lists_images(root / path)]


def from_tables(root: Path, tables: list[str], reading: Reading) -> Listing:
    """From the metadata files, or else from the folder's only table."""
    if len(tables) > 1 and not metadata_among(tables):
        likeliest = min(tables, key=lambda path: TRAIN not in splits_in(Path(path).stem))
        raise InputError(
            f"'{root}' has no class folders, and several tables: {some(tables)}. Name the one "
            f"with the labels, such as '{root / likeliest}'."
        )
    parts = {path: list_table(root / path, reading, labelled=True) for path in tables}
    whole = Listing(root, stated=set.intersection(*(part.stated for part in parts.values())))
    if any(part.label_names is not None for part in parts.values()):
        for part in parts.values():
            if part.label_names is None:
                _as_several(part)
        names = (name for part in parts.values() for name in part.label_names or ())
        whole.label_names = list(dict.fromkeys(names))
    whole.spare = {title: [] for part in parts.values() for title in part.spare}
    for path, part in parts.items():
        below = Path(os.path.relpath(part.root, root))
        if below.parts[:1] == ("..",):  # Where `root` is a link, `..` leads somewhere else.
            below = part.root
        has_domains = {entry.domain for entry in part.entries} != {Path(path).stem}
        whole.entries += [
            entry._replace(
                path=(below / entry.path).as_posix(),
                domain=entry.domain if has_domains else (root.name or "data"),
            )
            for entry in part.entries
        ]
        for title, cells in whole.spare.items():
            cells += part.spare.get(title, [""] * len(part.entries))
        whole.taken = part.taken
        whole.doubt = whole.doubt or part.doubt
        whole.problems += part.problems
    return whole


def _as_several(part: Listing) -> None:
    """Beside tables with several labels, a small one may have no image with more than one."""
    part.label_names = sorted({entry.label for entry in part.entries if entry.labels})
    label_sets = [LabelSet(e.labels, None) if e.labels else NOTHING_KNOWN for e in part.entries]
    part.entries = with_label_sets(part.entries, label_sets)
