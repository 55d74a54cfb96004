"""Tables and lists beside class folders.

They may give the images their groups and their split. Where they hold other labels, or a split
that is not read, the folders are not to be believed without a word from the user.
"""

from collections.abc import Sequence
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.listing.group_columns import names_groups, read_groups
from tailmean._dataset.listing.predictions_file import is_predictions
from tailmean._dataset.listing.sheets.sheet import MAX_TABLE_BYTES, ColumnRequest, Sheet
from tailmean._dataset.listing.side_images import FolderImages, images_named, match_rows
from tailmean._dataset.listing.side_labels import (
    first_line_cells,
    weigh_labels,
    weigh_unread,
    weigh_without_file_names,
)
from tailmean._dataset.listing.split_columns import asks_about_a_split, read_splits
from tailmean._dataset.listing.table import group_and_split_in_words, read_sheet
from tailmean._dataset.names import bare, split_of, words_of

MOST_TRIED = 20
"""Tables in one folder. Hundreds of them are each about one image."""


def weigh_side_tables(folders: Listing, tables: Sequence[str], reading: Reading) -> None:
    """Give the entries of `folders` the tables' groups and splits, or raise InputError.

    Under --layout the user has said what the classes are, so the tables' labels are not weighed.
    """
    if not folders.entries:
        return
    images = FolderImages(folders)
    unmet = {role: name for role, name in reading.columns.items() if role in ("group", "split")}
    # A file that is named after an image is about that image alone.
    about_many = [path for path in tables if not images.has_name(Path(path).stem)]
    about_many.sort(key=lambda path: path.count("/"))
    unread_splits = []
    for path in about_many[:MOST_TRIED]:
        try:
            sheet = read_sheet(folders.root / path, ColumnRequest(("path",), {}))
        except InputError as error:
            text = _text(folders.root / path)
            if _is_split_list(path, text, images):
                unread_splits.append(path)
                continue
            if formats.suffix_of(path) not in ("txt", "lst"):
                _refuse_unread_roles(error, text, images, reading)
            if not reading.layout:
                weigh_unread(folders, path, error, text, images)
            continue
        if is_predictions(sheet):
            continue
        roles = _weigh_sheet(folders, path, sheet, images, reading)
        unmet = {role: name for role, name in unmet.items() if role not in roles}
        rows = [sheet.header, *(cells for _, cells in sheet.rows)]
        if "split" not in roles and _is_split_list(path, "\n".join(map("\t".join, rows)), images):
            unread_splits.append(path)
    for role, name in unmet.items():
        if name:
            raise InputError(
                f"No table that lists the images of '{folders.root}' has the column '{name}' for "
                f"the {role}."
            )
    is_unsplit = all(entry.split == TRAIN for entry in folders.entries)
    if unread_splits and is_unsplit and "split" not in reading.columns:
        raise InputError(
            f"'{folders.root}' has a split in {some(unread_splits)}, which is not read, so test "
            "images would be trained on. Sort the images into train/ and test/ folders, or list "
            "them in one table with the columns path, label and split. "
            "'--column split=' trains on them all."
        )


def _weigh_sheet(
    folders: Listing, path: str, sheet: Sheet, images: FolderImages, reading: Reading
) -> set[str]:
    """Which of the group and the split the table has. They are then in the entries."""
    request = ColumnRequest(("path",), reading.columns)
    columns = {}
    for role in ("label", "group", "split"):
        found = request.matches(role, sheet.header)
        if found and not reading.switches_off(role):
            columns[role] = found[0]
    column, matches = match_rows(path, sheet, images, request.matches("path", sheet.header))
    if not matches:
        if not reading.layout:
            weigh_without_file_names(folders, path, sheet)
        return set()
    columns["path"] = column
    # A list of `path test` lines has no header that would say so.
    if "label" in columns and None not in map(split_of, set(sheet.column(columns["label"]))):
        columns.setdefault("split", columns.pop("label"))

    groups = read_groups(sheet, columns, reading.columns)
    splits = read_splits(sheet, columns, reading.columns, groups.columns)
    if not reading.layout:
        taken = {*columns.values(), *groups.columns, *splits.columns}
        weigh_labels(folders, path, sheet, columns, matches, taken)

    for row, place in matches.items():
        line, entry = sheet.rows[row][0], folders.entries[place]
        folders.entries[place] = entry._replace(
            group=groups.by_line.get(line, entry.group),
            split=max(entry.split, splits.by_line.get(line, TRAIN)),
        )
    folders.problems += [*groups.problems, *splits.problems]
    for sentence in group_and_split_in_words(sheet, groups, splits):
        folders.taken += f" {sentence.removesuffix('.')} of {path}."
    return {role for role, used in (("group", groups), ("split", splits)) if used.columns}


def _refuse_unread_roles(
    error: InputError, text: str, images: FolderImages, reading: Reading
) -> None:
    """Raise InputError if a table that cannot be read gives the images groups or a split."""
    titles = [] if text.lstrip().startswith(("{", "[")) else first_line_cells(text)
    of_role = {
        "group": [title for title in titles if names_groups(title) or bare(title) == "group"],
        "split": [title for title in titles if asks_about_a_split(title) or bare(title) == "split"],
    }
    for role, found in of_role.items():
        if found and role not in reading.columns and images_named(text, images):
            raise InputError(
                f"{error} Its column '{found[0]}' seems to be the {role}. '--column {role}=' "
                "goes on without one."
            )


def _is_split_list(path: str, text: str, images: FolderImages) -> bool:
    """Whether a file is named for a split, and says which images are in it."""
    words = words_of(Path(path).with_suffix("").as_posix())
    splits = {split_of(word) for word in words} - {None}
    is_named_split = bool({"split", "splits", "partition"}.intersection(words)) or len(splits) > 1
    if not splits and not is_named_split:
        return False
    # Its lines may stand for the images by number.
    if is_named_split and 2 * len(text.splitlines()) > len(images):
        return True
    named = images_named(text, images)
    if splits == {TRAIN} and not is_named_split:
        return 0 < named < len(images)
    return named > 0


def _text(file: Path) -> str:
    """As much of any file as can be searched for names."""
    try:
        with file.open(encoding="utf-8", errors="replace") as stream:
            return stream.read(MAX_TABLE_BYTES).replace("\0", "")
    except OSError:
        return ""
