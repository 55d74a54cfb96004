"""Which column of a table plays which role, and what to say when one is missing."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset.listing.locate import FileNames, packed_images
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet, names_an_image
from tailmean._dataset.names import bare, words_of

_LABEL_HINTS = ("label", "class", "type", "diagnos", "dx", "species", "grade")
_FILE_FACTS = re.compile(r"width|height|size|bytes|channels|date|time|mime|format|licen[cs]e")
_CIRCUMSTANCES = re.compile(
    r"sex|gender|age|race|ethnicity|weight|bmi|laterality|side|view|position|pose|modality"
    r"|photographer|author|artist|creator|owner|credit|copyright|attribution|annotator|url|link"
    r"|camera|device|scanner|manufacturer|lens|iso|exposure|flash|mode|resolution|dpi|orientation"
    r"|country|city|location|latitude|longitude|lat|lon|year|month|day|hour|season|weather"
    r"|[xywh]|[xy](min|max)|bbox|area|occluded|truncated|difficult|iscrowd"
    r"|hash|md|sha|checksum|extension|note|comment|caption|description|title"
)
_DOMAIN_TITLES = frozenset(
    {"domains", "domian", "site", "source", "hospital", "center", "centre", "env", "lab"}
)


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


def flag(role: str, title: str) -> str:
    return f"--column {role}={shlex.quote(title)}"


def hints_at_labels(title: str) -> bool:
    key = bare(title)
    return any(hint in key for hint in _LABEL_HINTS) and not _FILE_FACTS.search(key)


def is_ordinary_metadata(title: str) -> bool:
    """Whether a column evidently says how, where or of whom a picture was taken, or its file."""
    words = [word for word in words_of(title) if word != "type"]
    if any(map(hints_at_labels, words)):
        return False
    if hints_at_domains(title) or _FILE_FACTS.search(bare(title)):
        return True
    return any(_CIRCUMSTANCES.fullmatch(word.removesuffix("s")) for word in words)


def hints_at_domains(title: str) -> bool:
    return bare(title) in _DOMAIN_TITLES


def likely_labels(sheet: Sheet, among: Sequence[int]) -> list[int]:
    """The columns that could hold the classes, the likeliest first."""
    hinted, repeating = [], []
    for column in among:
        title, values = sheet.header[column], set(sheet.column(column)) - {""}
        is_measured = any(re.fullmatch(r"-?\d+\.\d{3,}", value) for value in values)
        if hints_at_labels(title):
            hinted.append(column)
        elif hints_at_domains(title) or is_measured or _FILE_FACTS.search(bare(title)):
            continue
        elif 1 < len(values) < len(sheet.rows):
            repeating.append(column)
    hinted.sort(key=lambda column: len(set(sheet.column(column))) < 2)
    return hinted + repeating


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
        likely = likely_labels(sheet, free) or free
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
