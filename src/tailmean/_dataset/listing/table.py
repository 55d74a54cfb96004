"""The labelled images of any table: its columns' roles, its cells' faults, and its files."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN
from tailmean._core.text import count, some, spreadsheet_text
from tailmean._dataset import formats
from tailmean._dataset.listing import labels
from tailmean._dataset.listing.columns import (
    find_columns,
    flag,
    hints_at_labels,
    holds_splits,
    lacking,
)
from tailmean._dataset.listing.entries import Entry, Listing, Reading
from tailmean._dataset.listing.locate import Located, locate
from tailmean._dataset.listing.sheets.records import read_records
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet
from tailmean._dataset.listing.sheets.text import read_text
from tailmean._dataset.listing.sheets.workbook import read_workbook
from tailmean._dataset.names import bare, name_key, split_of

READERS: dict[str, Callable[[Path, ColumnRequest], Sheet]] = {
    **dict.fromkeys(("xlsx", "xlsm"), read_workbook),
    **dict.fromkeys(("json", "jsonl", "ndjson"), read_records),
}
"""By suffix. Any other file is read as delimited text."""

# Never assumed, since a wrong guess would change the result.
_LOOKALIKES = {
    "domain": ("domains", "domian", "site", "source", "hospital", "center", "centre", "env", "lab"),
    "group": ("groups", "groupid", "patient", "patientid", "subject", "slide", "slideid"),
}
_split_of = lru_cache(4096)(split_of)
_SPREADSHEET_ERRORS = frozenset(
    {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
)
# Spreadsheets translate true and false as they save.
_TRUE = frozenset({"true", "1", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero", "waar"})
_FALSE = frozenset({"false", "0", "no", "n", "", "falsch", "faux", "falso", "onwaar"})


def read_sheet(table: Path, request: ColumnRequest) -> Sheet:
    suffix = formats.suffix_of(table.name)
    if suffix in formats.OTHER_TABLE_SUFFIXES:
        raise InputError(f"A .{suffix} file is not read. Save '{table}' as .xlsx or 'CSV UTF-8'.")
    try:
        return READERS.get(suffix, read_text)(table, request)
    except OSError as error:
        raise InputError(f"Cannot read '{table}': {error.strerror}.") from error


def list_table(table: Path, reading: Reading) -> Listing:
    """Raises InputError, with the rows, where the table is ambiguous."""
    request = ColumnRequest(("path", "label"), reading.columns)
    sheet = read_sheet(table, request)
    columns, listing = find_columns(sheet, request), Listing(table.parent)
    if "split" in columns and "split" not in reading.columns:
        _ignore_foreign_split(sheet, columns, listing)
    if reading.marked:
        _keep_marked(sheet, listing)
    hot = [] if "label" in columns else labels.one_hot_columns(sheet, columns.values())
    rest = [title for i, title in enumerate(sheet.header) if i not in (*hot, *columns.values())]
    if any(map(hints_at_labels, rest)) and reading.columns.get("label") != "":
        hot = []  # Such as `male` and `female`, beside `diagnosis`.
    if absent := [r for r in request.required if r not in columns and not (hot and r == "label")]:
        raise lacking(sheet, absent, columns)
    each = (
        labels.from_one_hot(sheet, hot)
        if hot
        else labels.from_column(sheet.column(columns["label"]))
    )
    entries = _entries(sheet, columns, each, listing, reading.skip_unreadable)
    if joined := labels.perhaps_joined({found[0] for found in each if found}):
        message = f"{some(joined)} are each read as one class. If they are lists, keep one label."
        listing.report("perhaps_several", table.name, message)
    if entries:
        listing.root, paths, remark = locate(table, reading.root, [entry.path for entry in entries])
        if "split" not in columns.keys() | reading.columns:
            entries = _split_by_folder(entries, paths)
        for entry, path in zip(entries, paths, strict=True):
            if kind := formats.unsupported_type(path):
                listing.unsupported.append((path, kind))
            else:
                listing.entries.append(entry._replace(path=path))
        if remark:
            listing.report("located", table.name, remark, "note")
    if not listing.entries:
        kinds = sorted({kind for _, kind in listing.unsupported})
        only = f" that can be read: convert {some(kinds)} files to PNG or JPEG" if kinds else ""
        raise InputError(f"'{table}' lists no images below its header{only}.")

    named = {role: f"the column '{sheet.header[i]}'" for role, i in columns.items()}
    classes = named.get("label") or f"the one-hot columns {some(sheet.header[i] for i in hot)}"
    others = "".join(f" The {r} is {named[r]}." for r in ("group", "split") if r in named)
    domains = f"Domains are {named['domain']}" if "domain" in named else "There is one domain"
    listing.taken = f"{domains}, and classes are {classes} of {table.name}.{others}"
    _remark_on_unused(sheet, columns, reading, listing)
    return listing


def table_images(table: Path, reading: Reading) -> tuple[Sheet, int, Located]:
    """For a verb that needs no labels: the table, its column of paths, and their files."""
    request = ColumnRequest(("path",), reading.columns)
    sheet = read_sheet(table, request)
    column = find_columns(sheet, request).get("path")
    if column is None:
        raise lacking(sheet, ["path"], {})
    for line in (line for line, cells in sheet.rows if not cells[column]):
        raise InputError(f"In '{table}', row {line} has no path. Fill it in, or delete it.")
    cells, sheet.paths = sheet.column(column), column
    return sheet, column, locate(table, reading.root, cells) if cells else Located(table.parent, [])


def _entries(
    sheet: Sheet, columns: Mapping[str, int], each: list[list[str]], listing: Listing, skip: bool
) -> list[Entry]:
    entries, faults, unlabelled = [], [], []
    for (line, cells), found in zip(sheet.rows, each, strict=True):
        row = {role: cells[i] for role, i in columns.items()}
        if skip and not found:
            unlabelled.append(row["path"])
        elif fault := _fault(row, found):
            faults.append(f"row {line} {fault}")
        else:
            group = row.get("group", "")
            group = "" if labels.is_missing(group) or group == "NA" else group
            split = split_of(row["split"]) if "split" in row else TRAIN
            domain = row.get("domain", sheet.file.stem)
            entries.append(Entry(row["path"], found[0], domain, group, line, split or TRAIN))
    if faults:
        more = f"; and {len(faults) - 10:,} more" if len(faults) > 10 else ""
        advice = {
            "has no label": " --skip-unreadable leaves out rows without a label.",
            "has several labels": " A classifier takes one label an image.",
            "as its split": " A split is train, validation or test. '--column split=' trains on "
            "every row.",
        }
        extra = "".join(text for cause, text in advice.items() if any(cause in f for f in faults))
        raise InputError(
            f"In '{sheet.file}', {'; '.join(faults[:10])}{more}. Correct the cells, or delete the "
            f"rows.{extra}"
        )
    if unlabelled:
        message = f"Left out {count(len(unlabelled))} whose label is missing: {some(unlabelled)}."
        listing.report("unlabelled", unlabelled[0], message)
    return entries


def _ignore_foreign_split(sheet: Sheet, columns: dict[str, int], listing: Listing) -> None:
    """Folds of a cross-validation, or numbers, whose meaning differs between data sets."""
    cells = sorted(set(sheet.column(columns["split"])))
    if all(split_of(cell) is None for cell in cells):
        message = (
            f"The column '{sheet.header[columns.pop('split')]}' holds {some(cells)}, so it is "
            "ignored and train uses every row. To keep rows out, mark them as 'test'."
        )
        listing.report("unused_split", sheet.file.name, message)


def _split_by_folder(entries: list[Entry], paths: list[str]) -> list[Entry]:
    """Where every image lies in a split's folder, which is not merely its class's."""
    splits = []
    for entry, path in zip(entries, paths, strict=True):
        folders = [
            name for name in path.split("/")[-2::-1] if name not in (entry.label, entry.domain)
        ]
        splits.append(next((s for s in map(_split_of, folders) if s is not None), None))
    if None in splits or len(set(splits)) < 2:
        return entries
    return [
        entry._replace(split=split or TRAIN) for entry, split in zip(entries, splits, strict=True)
    ]


def _fault(row: Mapping[str, str], found: list[str]) -> str | None:
    for role in (
        role for role in ("path", "label", "domain", "group") if role in row or role == "label"
    ):
        cell = row.get(role, "")
        if cell in _SPREADSHEET_ERRORS:
            return f"has the formula error {cell} as its {role}"
        if not found if role == "label" else role != "group" and labels.is_missing(cell):
            # What the row does hold shows a total, or a line of units, for what it is.
            held = f"{cell!r} is a missing value" if cell else f"it has {max(row.values())[:60]!r}"
            return f"has no {role} ({held})"
    if len(found) > 1:
        return f"has several labels ({some(found)})"
    if "split" in row and split_of(row["split"]) is None:
        return f"has {row['split']!r} as its split"
    return None


def _keep_marked(sheet: Sheet, listing: Listing) -> None:
    """The other rows of a predictions file hold the model's own guesses."""
    keys = [bare(title) for title in sheet.header]
    if not {"confidence", "agreement"} <= set(keys) and "tolabel" not in keys:
        return
    # Undo the apostrophe that keeps a name from being run as a formula.
    sheet.rows = [(line, [spreadsheet_text(cell) for cell in cells]) for line, cells in sheet.rows]
    if "error" in keys:
        sheet.rows = [row for row in sheet.rows if not row[1][keys.index("error")]]
    if "tolabel" not in keys:
        message = (
            "These are predictions with no to_label column, so the model's guesses count as true."
        )
        listing.report("predictions", sheet.file.name, message)
        return
    marks = [name_key(cell) for cell in sheet.column(keys.index("tolabel"))]
    for (line, _), mark in zip(sheet.rows, marks, strict=True):
        if mark not in _TRUE | _FALSE:
            raise InputError(
                f"In '{sheet.file}', row {line} has '{mark}' under to_label, which takes true or "
                "false. A corrected class goes under label."
            )
    sheet.rows = [row for row, mark in zip(sheet.rows, marks, strict=True) if mark in _TRUE]
    if not sheet.rows:
        raise InputError(
            f"No row of '{sheet.file}' has to_label true. Mark those that you checked."
        )
    message = (
        f"Only the {count(len(sheet.rows), 'row')} marked to_label count as labels. To use "
        "another that you have checked, set its to_label to true."
    )
    listing.report("predictions", sheet.file.name, message, "note")


def _remark_on_unused(
    sheet: Sheet, columns: Mapping[str, int], reading: Reading, listing: Listing
) -> None:
    if sheet.remark:
        listing.report("unused_sheet", sheet.file.name, sheet.remark)
    for i in (i for i in range(len(sheet.header)) if i not in columns.values()):
        if "split" not in {*columns, *reading.columns} and holds_splits(sheet, i):
            message = f"Of several split columns none is used. Add {flag('split', sheet.header[i])}"
            listing.report("unused_split", sheet.file.name, message)
    free = [title for i, title in enumerate(sheet.header) if i not in columns.values()]
    for role in (role for role in _LOOKALIKES if role not in {*columns, *reading.columns}):
        for title in (title for title in free if bare(title) in _LOOKALIKES[role]):
            message = (
                f"The column '{title}' is ignored. To use it, add {flag(role, title)} or rename "
                f"it to '{role}'."
            )
            listing.report("unused_column", sheet.file.name, message, "note")
