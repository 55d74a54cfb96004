"""The labelled images of any table: its columns' roles, its cells' faults, and its files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN
from tailmean._core.text import count, some
from tailmean._dataset import formats
from tailmean._dataset.listing import labels, predictions_file
from tailmean._dataset.listing.columns import (
    find_columns,
    flag,
    free_columns,
    hints_at_domains,
    hints_at_labels,
    missing_columns,
)
from tailmean._dataset.listing.contradictions import refuse_contradictions
from tailmean._dataset.listing.entries import ROLES, SAMPLED, Entry, Listing, Reading
from tailmean._dataset.listing.frames import Frame
from tailmean._dataset.listing.group_columns import Groups, read_groups
from tailmean._dataset.listing.locate import Located, locate, locate_predicted
from tailmean._dataset.listing.sheets.records import read_records
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet
from tailmean._dataset.listing.sheets.text import read_text
from tailmean._dataset.listing.sheets.workbook import read_workbook
from tailmean._dataset.listing.split_columns import (
    Splits,
    asks_about_a_split,
    first_faults,
    read_splits,
    split_by_folder,
)
from tailmean._dataset.names import bare
from tailmean._dataset.pictures.sources import ImageSource

READERS: dict[str, Callable[[Path, ColumnRequest], Sheet]] = {
    **dict.fromkeys(("xlsx", "xlsm"), read_workbook),
    **dict.fromkeys(("json", "jsonl", "ndjson"), read_records),
}
"""By suffix. Any other file is read as delimited text."""

_ADVICE = {
    "has no label": "--skip-unreadable leaves out rows without a label.",
    "has several labels": "A classifier takes one label an image.",
    "has an object": "An object's label is read from a key such as 'label' or 'name'.",
}


@dataclass(kw_only=True)
class ImageTable(Sheet):
    """A table of images whose labels are not needed, with each row's file and group."""

    root: Path
    files: list[str]
    """Each row's image, below `root`."""
    held: Mapping[int, Any]
    groups: Groups


def read_sheet(table: Path, request: ColumnRequest) -> Sheet:
    suffix = formats.suffix_of(table.name)
    if suffix in formats.OTHER_TABLE_SUFFIXES:
        raise InputError(f"A .{suffix} file is not read. Save '{table}' as .xlsx or 'CSV UTF-8'.")
    try:
        return READERS.get(suffix, read_text)(table, request)
    except OSError as error:
        raise InputError(f"Cannot read '{table}': {error.strerror}.") from error


def _opened(
    table: Path | Frame, required: tuple[str, ...], reading: Reading
) -> tuple[Sheet, ColumnRequest, Mapping[int, Any]]:
    """Its sheet, the columns to look for, and its images in memory."""
    if isinstance(table, Frame):
        return table.sheet, table.request(required, reading), table.held
    request = ColumnRequest(required, reading.columns)
    return read_sheet(table, request), request, {}


def list_table(table: Path | Frame, reading: Reading) -> Listing:
    """Raises InputError, with the rows, where the table is ambiguous."""
    sheet, request, held = _opened(table, ("path", "label"), reading)
    columns = find_columns(sheet, request, ROLES)
    listing = Listing(sheet.file.parent, held=held)
    if predictions_file.is_predictions(sheet):
        sheet = predictions_file.unescaped(sheet)
    # From all rows, since one that is left out may hold the id of those below it.
    groups = read_groups(sheet, columns, reading.columns)
    reasons: dict[int, int] = {}
    if _holds_guesses(sheet, columns, reading):
        sheet, reasons = predictions_file.answered_rows(sheet, columns["label"], listing)
        if (answers := predictions_file.column_of(sheet, predictions_file.ANSWER)) is not None:
            columns["label"] = answers

    one_hot = _one_hot(sheet, columns, reading)
    absent = [role for role in request.required if role not in columns]
    if one_hot:
        absent.remove("label")
    if absent:
        raise missing_columns(sheet, absent, columns, reading.root)
    entries = _entries(sheet, columns, one_hot, listing, reading.skip_unreadable, bool(reasons))
    splits = read_splits(sheet, columns, reading.columns, [*one_hot, *groups.columns])

    located = _locate(sheet, [(entry.line, entry.path) for entry in entries], reading)
    listing.root = located.root
    if reasons:
        answered = zip((entry.line for entry in entries), located.paths, strict=True)
        predictions_file.require_same_pictures(
            sheet, ImageSource(located.root, held=held), answered
        )
    for entry, path in zip(entries, located.paths, strict=True):
        if kind := formats.unsupported_type(path):
            listing.unsupported.append((path, kind))
            continue
        group = groups.by_line.get(entry.line, "")
        split = splits.by_line.get(entry.line, TRAIN)
        reason = reasons.get(entry.line, SAMPLED)
        listing.entries.append(entry._replace(path=path, group=group, split=split, reason=reason))
    _require_images(sheet.file, listing)
    has_own_split = any(split != TRAIN for split in splits.by_line.values())
    if not has_own_split and "split" not in reading.columns:
        listing.entries = split_by_folder(listing.entries)

    listing.taken = _taken(sheet, columns, one_hot, groups, splits)
    listing.problems += [*groups.problems, *splits.problems]
    if located.remark:
        listing.report("located", sheet.file.name, located.remark, "note")
    _remark_on_unused(sheet, columns, reading, listing)
    return listing


def _holds_guesses(sheet: Sheet, columns: Mapping[str, int], reading: Reading) -> bool:
    """Whether it is a predictions file, and the user has named no other column as the labels."""
    title = bare(sheet.header[columns["label"]]) if "label" in columns else ""
    if predictions_file.is_predictions(sheet):
        return title in ("label", predictions_file.ANSWER)
    has_both = title == "label" and predictions_file.ANSWER in map(bare, sheet.header)
    if has_both and "label" not in reading.columns:
        raise InputError(
            f"'{sheet.file}' has both 'label' and 'answer'. In a predictions file the first is "
            "only a guess. Say which to use: --column label=answer, or --column label=label."
        )
    return False


def image_table(table: Path | Frame, reading: Reading) -> ImageTable:
    """The table for a verb that needs no labels."""
    sheet, request, held = _opened(table, ("path",), reading)
    columns = find_columns(sheet, request, ("path", "group"))
    if "path" not in columns:
        raise missing_columns(sheet, ["path"], columns, reading.root)
    # These only help to tell the groups, so a doubt about them stops nothing.
    for role in ("label", "domain"):
        if len(found := request.matches(role, sheet.header)) == 1:
            columns[role] = found[0]
    if predictions_file.is_predictions(sheet):
        sheet = predictions_file.unescaped(sheet)
    cells = [(line, row[columns["path"]]) for line, row in sheet.rows]
    for line, cell in cells:
        if not cell:
            raise InputError(f"In '{table}', row {line} has no path. Fill it in, or delete it.")
    located = _locate(sheet, cells, reading)
    return ImageTable(
        sheet.file,
        sheet.header,
        sheet.rows,
        sheet.header_line,
        paths=columns["path"],
        root=located.root,
        files=located.paths,
        held=held,
        groups=read_groups(sheet, columns, reading.columns),
    )


def _locate(sheet: Sheet, cells: Sequence[tuple[int, str]], reading: Reading) -> Located:
    """`cells` holds each path with its line. That of an image in memory stays as it is."""
    on_disk = [(line, path) for line, path in cells if formats.held_number(path) is None]
    located = _locate_files(sheet, on_disk, reading)
    files = iter(located.paths)
    paths = [next(files) if formats.held_number(path) is None else path for _, path in cells]
    return located._replace(root=located.root.absolute(), paths=paths)


def _locate_files(sheet: Sheet, cells: Sequence[tuple[int, str]], reading: Reading) -> Located:
    paths = [path for _, path in cells]
    if not paths:
        return Located(sheet.file.parent, [])
    if reading.root:
        return locate(sheet.file, reading.root, paths)
    if not predictions_file.is_predictions(sheet):
        located = locate(sheet.file, None, paths)
        if located.by_name_alone:
            refuse_contradictions(sheet, cells, located, reading)
        return located
    folders = predictions_file.start_folders(sheet)
    return locate_predicted(sheet.file, [folders.get(line, "") for line, _ in cells], paths)


def _one_hot(sheet: Sheet, columns: Mapping[str, int], reading: Reading) -> list[int]:
    """The columns that are the classes, in a table without a column of labels."""
    if "label" in columns:
        return []
    free = free_columns(sheet, columns.values())
    found = labels.one_hot_columns(
        sheet, [column for column in free if not asks_about_a_split(sheet.header[column])]
    )
    others = [sheet.header[column] for column in free if column not in found]
    if any(map(hints_at_labels, others)) and reading.columns.get("label") != "":
        return []  # Such as `male` and `female`, beside `diagnosis`.
    return found


def _entries(
    sheet: Sheet,
    columns: Mapping[str, int],
    one_hot: Sequence[int],
    listing: Listing,
    skip_unlabelled: bool,
    are_answers: bool,
) -> list[Entry]:
    """Each row's path as it is written, its label and its domain."""
    if one_hot:
        row_labels = labels.from_one_hot(sheet, one_hot)
    else:
        column = sheet.column(columns["label"])
        row_labels = labels.from_column(column)
        if are_answers:  # Rows without one are gone by now, so `null` is a class.
            row_labels = [own or [cell] for own, cell in zip(row_labels, column, strict=True)]
    entries, faults, unlabelled = [], [], []
    for (line, cells), found in zip(sheet.rows, row_labels, strict=True):
        row = {role: cells[i] for role, i in columns.items()}
        if found is None:
            faults.append(f"row {line} has an object as its label ({row['label'][:60]})")
        elif skip_unlabelled and not found:
            unlabelled.append(row["path"])
        elif fault := _fault(row, found):
            faults.append(f"row {line} {fault}")
        else:
            domain = row.get("domain", sheet.file.stem)
            entries.append(Entry(row["path"], found[0], domain, line=line))
    if faults:
        message = [f"In '{sheet.file}', {first_faults(faults)}."]
        message.append("Correct the cells, or delete the rows.")
        for cause, advice in _ADVICE.items():
            if any(cause in fault for fault in faults):
                message.append(advice)
        raise InputError(" ".join(message))
    if unlabelled:
        remark = f"Left out {count(len(unlabelled))} whose label is missing: {some(unlabelled)}."
        listing.report("unlabelled", unlabelled[0], remark)
    if joined := labels.perhaps_joined({entry.label for entry in entries}):
        remark = f"{some(joined)} are each read as one class. If they are lists, keep one label."
        listing.report("perhaps_several", sheet.file.name, remark)
    return entries


def _fault(row: Mapping[str, str], found: list[str]) -> str | None:
    """What is wrong with a row whose labels are `found`."""
    for role in ("path", "label", "domain", "group"):
        if row.get(role) in labels.SPREADSHEET_ERRORS:
            return f"has the formula error {row[role]} as its {role}"
    if labels.is_missing(row["path"]):
        return _lacks("path", row)
    if not found:
        return _lacks("label", row)
    if "domain" in row and labels.is_missing(row["domain"]):
        return _lacks("domain", row)
    if len(found) > 1:
        return f"has several labels ({some(found)})"
    return None


def _lacks(role: str, row: Mapping[str, str]) -> str:
    if row.get(role):
        return f"has no {role} ({row[role]!r} is a missing value)"
    # What the row does hold shows a total, or a line of units, for what it is.
    return f"has no {role} (it has {max(row.values())[:60]!r})"


def _require_images(table: Path, listing: Listing) -> None:
    if listing.entries:
        return
    message = f"'{table}' lists no images below its header"
    if kinds := sorted({kind for _, kind in listing.unsupported}):
        message += f" that can be read: convert {some(kinds)} files to PNG or JPEG"
    raise InputError(f"{message}.")


def _taken(
    sheet: Sheet, columns: Mapping[str, int], one_hot: Sequence[int], groups: Groups, splits: Splits
) -> str:
    domains = "There is one domain"
    if "domain" in columns:
        domains = f"Domains are the column '{sheet.header[columns['domain']]}'"
    if one_hot:
        classes = f"the one-hot columns {some(sheet.header[i] for i in one_hot)}"
    else:
        classes = f"the column '{sheet.header[columns['label']]}'"
    roles = group_and_split_in_words(sheet, groups, splits)
    return " ".join([f"{domains}, and classes are {classes} of {sheet.file.name}.", *roles])


def group_and_split_in_words(sheet: Sheet, groups: Groups, splits: Splits) -> list[str]:
    """A sentence for each of the two that the table has."""
    sentences = []
    for role, used in (("group", groups.columns), ("split", splits.columns)):
        if used:
            noun = "column" if len(used) == 1 else "columns"
            sentences.append(f"The {role} is the {noun} {some(sheet.header[i] for i in used)}.")
    return sentences


def _remark_on_unused(
    sheet: Sheet, columns: Mapping[str, int], reading: Reading, listing: Listing
) -> None:
    if sheet.remark:
        listing.report("unused_sheet", sheet.file.name, sheet.remark)
    if "domain" in columns or "domain" in reading.columns:
        return
    # Never assumed: `site` is as often a part of the body.
    for column in free_columns(sheet, columns.values()):
        title = sheet.header[column]
        if hints_at_domains(title):
            message = (
                f"The column '{title}' is ignored. To use it, add {flag('domain', title)} or "
                "rename it to 'domain'."
            )
            listing.report("unused_column", sheet.file.name, message, "note")
