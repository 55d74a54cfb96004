"""Which column of a table plays which role, and what to say when one is missing."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset.listing.entries import flag
from tailmean._dataset.listing.locate import FileNames, packed_images
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet, names_an_image
from tailmean._dataset.names import bare
from tailmean._dataset.usual import names_a_circumstance, names_classes


def find_columns(sheet: Sheet, request: ColumnRequest, roles: Sequence[str]) -> dict[str, int]:
    """The column of each of `roles` that the user named, or whose title is a usual one."""
    columns = {}
    for role in roles:
        found = request.matches(role, sheet.header)
        if len(found) > 1:
            raise InputError(
                f"In '{sheet.file}', row {sheet.header_line} has more than one column that could "
                f"be the {role}: {some(sheet.header[i] for i in found)}. Choose one, such as with "
                f"{flag(role, sheet.header[found[0]])}, or rename the other."
            )
        if found:
            columns[role] = found[0]
        elif request.named.get(role):
            raise InputError(
                f"'{sheet.file}' has no column '{request.named[role]}' for the {role}. "
                f"Its columns are {some(filter(None, sheet.header), 40)}."
            )
    return columns


def free_columns(sheet: Sheet, taken: Collection[int]) -> list[int]:
    """Those that have a title and no role."""
    return [i for i, title in enumerate(sheet.header) if title and i not in taken]


def could_be_labels(cells: Sequence[str]) -> bool:
    """Whether a column holds a few kinds of something, and neither measurements nor ids."""
    values = set(cells) - {""}
    is_measured = any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d+", value) for value in values)
    return 1 < len(values) <= max(3, len(cells) / 4) and not is_measured


def likely_labels(sheet: Sheet, among: Sequence[int]) -> list[int]:
    """The columns, with the likeliest to hold the classes first."""

    def rank(column: int) -> tuple[bool, bool, bool]:
        title = sheet.header[column]
        fits = could_be_labels(sheet.column(column))
        return not fits, not names_classes(title), names_a_circumstance(title)

    return sorted(among, key=rank)


def likely_paths(sheet: Sheet, among: Sequence[int], files: FileNames) -> int | None:
    """The column whose cells name image files, with a suffix or as the ids of `files`."""
    for column in among:
        if 2 * sum(map(names_an_image, sheet.column(column))) >= max(len(sheet.rows), 1):
            return column
    # A column of small numbers matches a few files that are named by number, and by chance.
    matches = {i: sum(cell in files for cell in set(sheet.column(i))) for i in among}
    best = max(matches, key=matches.__getitem__, default=None)
    if best is not None and 2 * matches[best] > len(sheet.rows):
        return best
    return None


def missing_columns(
    sheet: Sheet, roles: Sequence[str], columns: Mapping[str, int], root: str | None
) -> InputError:
    """The error for `roles` that have no column. It suggests only columns that could serve."""
    widths = {len(cells[0].split()) for cells in (sheet.header, *(r for _, r in sheet.rows))}
    if len(sheet.header) == 1 and len(widths) == 1 and min(widths) > 1:
        return InputError(
            f"'{sheet.file}' has {min(widths)} columns with spaces between them. Put commas "
            "between them, under a header row that names the columns path and label."
        )
    titles = some(filter(None, sheet.header), 40)
    header = f"Its header, row {sheet.header_line}, has {titles}."
    if not sheet.header_line:
        header = f"It has {titles}."
    free = free_columns(sheet, columns.values())
    flags = []
    if "path" in roles:
        folder = Path(root) if root else sheet.file.parent
        files = FileNames.below(folder)
        column = likely_paths(sheet, free, files)
        if column is None:
            advice = _without_file_names(sheet, free, folder, files)
            return InputError(f"No column of '{sheet.file}' names an image file. {header} {advice}")
        flags.append(flag("path", sheet.header[column]))
        free.remove(column)
    if "label" in roles:
        likely = likely_labels(sheet, free)
        if not likely:
            return InputError(
                f"'{sheet.file}' has no column for the label. {header} Add one named 'label'."
            )
        flags.append(flag("label", sheet.header[likely[0]]))
    return InputError(
        f"'{sheet.file}' has no column for the {' or the '.join(roles)}. {header} Say which to "
        f"use, such as with {' '.join(flags)}. Nothing else need change: the images' folder, and "
        "the suffix of a bare id, are found."
    )


def _without_file_names(sheet: Sheet, free: Sequence[int], folder: Path, files: FileNames) -> str:
    """How to go on from a table in which no column names a file."""
    if any(re.fullmatch(r"pixels?\d*", bare(title)) for title in sheet.header):
        return (
            "The pixels are in the table itself, which is not read. Save them as image files, or "
            "as an .npz file of images and labels."
        )
    add = "Add a column named 'path' that holds each image's file name."
    if files:
        return add
    if packed := packed_images(folder):
        return packed
    for column in free:
        title = sheet.header[column]
        is_unique = len(set(sheet.column(column))) == len(sheet.rows)
        if is_unique and re.search(r"^id|id$|name|file|image|scan", bare(title)):
            return (
                f"There are no images in '{folder}'. If '{title}' holds their names, add "
                f"{flag('path', title)}, and say where they are with --root."
            )
    return add
