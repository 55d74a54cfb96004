"""Whether a table beside class folders holds other labels than the folders."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from tailmean._core.errors import InputError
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
from tailmean._dataset.listing.entries import Listing
from tailmean._dataset.listing.group_columns import names_groups
from tailmean._dataset.listing.sheets.records import CocoFile
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet
from tailmean._dataset.listing.side_images import FolderImages, Matches, images_named
from tailmean._dataset.names import bare, name_key, split_of


def weigh_labels(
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


def weigh_without_file_names(folders: Listing, path: str, sheet: Sheet) -> None:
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


def weigh_unread(
    folders: Listing, path: str, error: InputError, text: str, images: FolderImages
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
        lists_most = 2 * images_named(text, images) > len(images)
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
        titles = first_line_cells(text)
        paths = ColumnRequest(("path",), {}).matches("path", titles)
        others = [title for i, title in enumerate(titles) if i not in paths]
        return not all(is_ordinary_metadata(title) or names_groups(title) for title in others)
    if isinstance(content, dict) and all(isinstance(value, str) for value in content.values()):
        return 2 * len(set(content.values())) <= len(content)
    return True


def first_line_cells(text: str) -> list[str]:
    """The cells of the first line."""
    return [cell.strip('" ') for cell in re.split(r"[,;\t|]", text.partition("\n")[0])]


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
