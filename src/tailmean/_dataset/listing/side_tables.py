"""Tables and lists beside class folders.

They may give the images their groups and their split. Where they hold other labels, or a split
that is not read, the folders are not to be believed without a word from the user.
"""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN
from tailmean._core.text import count, some
from tailmean._dataset import formats
from tailmean._dataset.listing import labels
from tailmean._dataset.listing.columns import (
    flag,
    free_columns,
    hints_at_labels,
    is_ordinary_metadata,
    likely_labels,
)
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.listing.group_columns import names_groups, read_groups
from tailmean._dataset.listing.locate import name_keys
from tailmean._dataset.listing.predictions_file import is_predictions
from tailmean._dataset.listing.sheets.records import CocoFile
from tailmean._dataset.listing.sheets.sheet import MAX_TABLE_BYTES, ColumnRequest, Sheet
from tailmean._dataset.listing.split_columns import asks_about_a_split, read_splits
from tailmean._dataset.listing.table import group_and_split_in_words, read_sheet
from tailmean._dataset.names import bare, name_key, split_of, words_of

MOST_TRIED = 20
"""Tables in one folder. Hundreds of them are each about one image."""
_PROBED_ROWS = 200
Matches = dict[int, int]
"""For each row of a table that names an image, that image's place among the entries."""


class _Images:
    """The class folders' images, by the ends of their paths."""

    def __init__(self, folders: Listing) -> None:
        self._paths = [entry.path.split("/") for entry in folders.entries]
        self._by_length: dict[int, dict[str, int | None]] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def find(self, cell: str, table: str) -> int | None:
        """The place of the one image that a cell of `table` can mean."""
        path = PurePosixPath(name_key(cell).replace("\\", "/"))
        tails = [(PurePosixPath(name_key(table)).parent / path).parts, path.parts]
        if re.match(r"/|\w+:", str(path)):
            tails = [path.parts[cut:] for cut in range(1, len(path.parts))]
        for tail in tails:
            place = self._ending_in(len(tail)).get("/".join(tail))
            if place is not None:
                return place
        return None

    def has_name(self, name: str) -> bool:
        return name_key(name) in self._ending_in(1)

    def _ending_in(self, length: int) -> dict[str, int | None]:
        """None stands for several images."""
        if length not in self._by_length:
            places: dict[str, int | None] = {}
            for place, parts in enumerate(self._paths):
                if 0 < length <= len(parts):
                    for tail in name_keys("/".join(parts[-length:])):
                        places[tail] = None if tail in places else place
            self._by_length[length] = places
        return self._by_length[length]


def weigh_side_tables(folders: Listing, tables: Sequence[str], reading: Reading) -> None:
    """Give the entries of `folders` the tables' groups and splits, or raise InputError.

    Under --layout the user has said what the classes are, so the tables' labels are not weighed.
    """
    if not folders.entries:
        return
    images = _Images(folders)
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
                _weigh_unread(folders, path, error, text, images)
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
    folders: Listing, path: str, sheet: Sheet, images: _Images, reading: Reading
) -> set[str]:
    """Which of the group and the split the table has. They are then in the entries."""
    request = ColumnRequest(("path",), reading.columns)
    columns = {}
    for role in ("label", "group", "split"):
        found = request.matches(role, sheet.header)
        if found and not reading.switches_off(role):
            columns[role] = found[0]
    column, matches = _matches(path, sheet, images, request.matches("path", sheet.header))
    if not matches:
        if not reading.layout:
            _weigh_without_file_names(folders, path, sheet)
        return set()
    columns["path"] = column
    # A list of `path test` lines has no header that would say so.
    if "label" in columns and None not in map(split_of, set(sheet.column(columns["label"]))):
        columns.setdefault("split", columns.pop("label"))

    groups = read_groups(sheet, columns, reading.columns)
    splits = read_splits(sheet, columns, reading.columns, groups.columns)
    if not reading.layout:
        taken = {*columns.values(), *groups.columns, *splits.columns}
        _weigh_labels(folders, path, sheet, columns, matches, taken)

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


def _matches(
    path: str, sheet: Sheet, images: _Images, titled: Sequence[int]
) -> tuple[int, Matches]:
    """The column that names the images, and its matches. `titled` are those called paths."""
    probed = sheet.rows[:: len(sheet.rows) // _PROBED_ROWS + 1]

    def hits(column: int) -> int:
        cells = {row[column] for _, row in probed}
        # Any column of numbers matches some files that are named by number.
        if column not in titled and bare(sheet.header[column]) != "id":
            cells = {cell for cell in cells if not cell.isdigit()}
        return sum(images.find(cell, path) is not None for cell in cells if cell)

    column = max(range(len(sheet.header)), key=hits)
    if not hits(column):
        return column, {}
    places = (images.find(cell, path) for cell in sheet.column(column))
    return column, {row: place for row, place in enumerate(places) if place is not None}


def _weigh_labels(
    folders: Listing,
    path: str,
    sheet: Sheet,
    columns: dict[str, int],
    matches: Matches,
    taken: Collection[int],
) -> None:
    """Raise InputError if the table that lists the images gives them other classes."""
    in_folders = [name_key(folders.entries[place].label) for place in matches.values()]
    lists_most = 2 * len(set(matches.values())) > len(folders.entries)
    name_it = f"name '{folders.root / path}' instead"
    if ColumnRequest(("path",), {}).matches("path", sheet.header) != [columns["path"]]:
        name_it += f", with {flag('path', sheet.header[columns['path']])}"

    def pairs(cells: Sequence[str]) -> set[tuple[str, str]]:
        """Each (folder, value) that an image has."""
        values = (name_key(cells[row]) for row in matches)
        both = zip(in_folders, values, strict=True)
        return {(folder, value) for folder, value in both if not labels.is_missing(value)}

    def two_readings(what: str, how: str) -> InputError:
        return InputError(
            f"'{folders.root}' has two readings: '{path}' lists {count(len(matches))}, and its "
            f"{what} not follow the folders {some(sorted(set(in_folders)), 4)}. If the table holds "
            f"the labels, {how}. If the folders are the classes, add {layout_flag(folders)}"
        )

    free = [i for i in free_columns(sheet, taken) if not names_groups(sheet.header[i])]
    if "label" in columns:
        if _differ(pairs(sheet.column(columns["label"])), lists_most, len(matches)):
            raise two_readings("labels do", name_it)
        return
    likely = likely_labels(sheet, free)
    if not likely or not lists_most:
        return
    free = [i for i in free if not is_ordinary_metadata(sheet.header[i])]
    likely = [i for i in likely if i in free]
    if not likely:
        message = f"The classes are the folders. If '{path}' holds the labels, {name_it}."
        folders.report("unused_table", path, message)
        return
    one_hot = labels.one_hot_columns(sheet, free)
    hinted = [i for i in likely if hints_at_labels(sheet.header[i]) and i not in one_hot]
    if one_hot and not hinted:
        names = ["|".join(found or ()) for found in labels.from_one_hot(sheet, one_hot)]
        if _differ(pairs(names), lists_most, len(matches)):
            raise two_readings("one-hot columns do", name_it)
        return

    found = {column: pairs(sheet.column(column)) for column in hinted or likely}
    differing = [i for i in found if _differ(found[i], lists_most, len(matches))]
    agrees = any(_one_to_one(each) for each in found.values())
    title = sheet.header[(differing or list(found))[0]]
    how = f"{name_it} and add {flag('label', title)}"
    if differing and not agrees:
        raise two_readings(f"column '{title}' does", how)
    message = f"The classes are the folders, and not a column of '{path}'. For that, {how}"
    folders.report("unused_table", path, message)


def _one_to_one(pairs: Collection[tuple[str, str]]) -> bool:
    return len(pairs) == len({folder for folder, _ in pairs}) == len({value for _, value in pairs})


def _differ(pairs: Collection[tuple[str, str]], lists_most: bool, rows: int) -> bool:
    """Whether a column's values are classes, and other ones than the folders."""
    values = {value for _, value in pairs}
    if _one_to_one(pairs) or not 1 < len(values) < rows:
        return False
    divides_a_folder = len(pairs) > len({folder for folder, _ in pairs})
    return divides_a_folder or lists_most


def _weigh_without_file_names(folders: Listing, path: str, sheet: Sheet) -> None:
    """Raise InputError if a table has labels for each image, or for each folder of a patient."""
    classes = {bare(entry.label) for entry in folders.entries}
    values = {i: set(map(bare, sheet.column(i))) - {""} for i in free_columns(sheet, ())}
    hinted = [i for i in values if hints_at_labels(sheet.header[i]) and len(values[i]) > 1]
    if not hinted or any(2 * len(values[i] & classes) >= len(classes) for i in hinted):
        return
    per_image = len(sheet.rows) == len(folders.entries) > len(classes)
    per_folder = any(names_groups(sheet.header[i]) and classes <= values[i] for i in values)
    if per_image or per_folder:
        raise InputError(
            f"'{folders.root / path}' seems to hold the labels, in '{sheet.header[hinted[0]]}', "
            "but no column of it names an image file. Add a column named 'path' that does. If "
            f"the folders {some(sorted({e.label for e in folders.entries}), 4)} are the classes, "
            f"add {layout_flag(folders)}"
        )


def _weigh_unread(
    folders: Listing, path: str, error: InputError, text: str, images: _Images
) -> None:
    """Raise InputError if a file that cannot be read as a table evidently holds the labels."""
    suffix = formats.suffix_of(path)
    if suffix in ("txt", "lst"):
        return  # Notes, checksums, or a list of the files.
    if isinstance(error, CocoFile):
        categories = set(map(bare, error.category_names))
        classes = {bare(entry.label) for entry in folders.entries}
        holds_labels = bool(categories) and 2 * len(classes & categories) <= len(classes)
    elif suffix in formats.OTHER_TABLE_SUFFIXES:
        name = bare(Path(path).stem)
        holds_labels = bool(re.search("label|annotation|truth|^metadata$|train", name))
        if not holds_labels:
            message = f"The classes are the folders. If '{path}' holds the labels: {error}"
            folders.report("unused_table", path, message)
    else:
        lists_most = 2 * _images_named(text, images) > len(images)
        holds_labels = lists_most and _may_hold_labels(text)
    if holds_labels:
        raise InputError(
            f"{error} If the labels are not in it, and the folders "
            f"{some(sorted({entry.label for entry in folders.entries}), 4)} are the classes, add "
            f"{layout_flag(folders)}"
        )


def _may_hold_labels(text: str) -> bool:
    """Not if it gives most images a value of their own, or has only ordinary metadata."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        titles = _titles(text)
        paths = ColumnRequest(("path",), {}).matches("path", titles)
        others = [title for i, title in enumerate(titles) if i not in paths]
        return not all(is_ordinary_metadata(title) or names_groups(title) for title in others)
    if isinstance(content, dict) and all(isinstance(value, str) for value in content.values()):
        return 2 * len(set(content.values())) <= len(content)
    return True


def _refuse_unread_roles(error: InputError, text: str, images: _Images, reading: Reading) -> None:
    """Raise InputError if a table that cannot be read gives the images groups or a split."""
    titles = [] if text.lstrip().startswith(("{", "[")) else _titles(text)
    of_role = {
        "group": [title for title in titles if names_groups(title) or bare(title) == "group"],
        "split": [title for title in titles if asks_about_a_split(title) or bare(title) == "split"],
    }
    for role, found in of_role.items():
        if found and role not in reading.columns and _images_named(text, images):
            raise InputError(
                f"{error} Its column '{found[0]}' seems to be the {role}. '--column {role}=' "
                "goes on without one."
            )


def _titles(text: str) -> list[str]:
    """The cells of the first line."""
    return [cell.strip('" ') for cell in re.split(r"[,;\t|]", text.partition("\n")[0])]


def _is_split_list(path: str, text: str, images: _Images) -> bool:
    """Whether a file is named for a split, and says which images are in it."""
    words = words_of(Path(path).with_suffix("").as_posix())
    splits = {split_of(word) for word in words} - {None}
    is_named_split = bool({"split", "splits", "partition"}.intersection(words)) or len(splits) > 1
    if not splits and not is_named_split:
        return False
    # Its lines may stand for the images by number.
    if is_named_split and 2 * len(text.splitlines()) > len(images):
        return True
    named = _images_named(text, images)
    if splits == {TRAIN} and not is_named_split:
        return 0 < named < len(images)
    return named > 0


def _images_named(text: str, images: _Images) -> int:
    """About how many of the images a text names. A number counts only alone on a line."""
    words = set(re.findall(r"[^\s,;|\"']+", text)) | set(re.findall(r"[^\n\t,;|\"]+", text))
    words = {word for word in words if not word.strip().isdigit()}
    words |= set(re.findall(r"^\d+$", text, re.MULTILINE))
    places = {images.find(word, "") for word in words} - {None}
    names = {word for word in words if formats.suffix_of(word) in formats.IMAGE_SUFFIXES}
    by_name = {name.replace("\\", "/").rpartition("/")[2] for name in names}
    return len(places) or sum(map(images.has_name, by_name))


def _text(file: Path) -> str:
    """As much of any file as can be searched for names."""
    try:
        with file.open(encoding="utf-8", errors="replace") as stream:
            return stream.read(MAX_TABLE_BYTES).replace("\0", "")
    except OSError:
        return ""


def layout_flag(folders: Listing) -> str:
    """The flag that reads the folders as they were read here, whatever labels lie beside them."""
    entry = folders.entries[0]
    parts = entry.path.split("/")[:-1]
    levels = ["*"] * len(parts)
    is_split = len({each.split for each in folders.entries}) > 1
    for i, part in enumerate(parts):
        has_class = "class" in levels
        if part == entry.domain and not has_class and entry.label in parts[i + 1 :]:
            levels[i] = "domain"
        elif part == entry.label and not has_class:
            levels[i] = "class"
        elif is_split and split_of(part) is not None and "split" not in levels:
            levels[i] = "split"
        elif entry.group.endswith(part) and "group" not in levels:
            levels[i] = "group"
    layout = "/".join(levels).rstrip("*/")
    return f"--layout '{layout}'" if "*" in layout else f"--layout {layout}"
