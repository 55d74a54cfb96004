"""The entries of any table: its columns' roles, its cells' faults, and its files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.listing import labels, predictions_file
from tailmean._dataset.listing.columns import (
    could_be_labels,
    find_columns,
    free_columns,
    likely_labels,
    missing_columns,
)
from tailmean._dataset.listing.contradictions import refuse_contradictions
from tailmean._dataset.listing.entries import (
    SAMPLED,
    Entry,
    ImageTable,
    Listing,
    Reading,
    flag,
    labels_flag,
)
from tailmean._dataset.listing.frames import Frame
from tailmean._dataset.listing.locate import Located, locate, locate_predicted
from tailmean._dataset.listing.sheets.records import read_records
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet
from tailmean._dataset.listing.sheets.text import read_text
from tailmean._dataset.listing.sheets.workbook import read_workbook
from tailmean._dataset.listing.splits import first_faults, may_be_a_class, read_splits
from tailmean._dataset.names import bare
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._dataset.several.answers import read_answers
from tailmean._dataset.several.columns import asked_columns, written_columns
from tailmean._dataset.several.label_set import stand_ins
from tailmean._dataset.several.tables import Several, read_several, truth_columns
from tailmean._dataset.usual import ROLES, names_a_circumstance, names_classes, split_of

READERS: dict[str, Callable[[Path, ColumnRequest], Sheet]] = {
    **dict.fromkeys(("xlsx", "xlsm"), read_workbook),
    **dict.fromkeys(("json", "jsonl", "ndjson"), read_records),
}
"""By suffix. Any other file is read as delimited text."""

_ADVICE = {
    "has no label": "--skip-unreadable leaves out rows without a label.",
    "has an object": "An object's label is read from a key such as 'label' or 'name'.",
}
Labels = Sequence[Sequence[str] | None]
"""Each row's labels, or None for an object in which none can be told."""


def read_sheet(table: Path, request: ColumnRequest) -> Sheet:
    suffix = formats.suffix_of(table.name)
    if suffix in formats.OTHER_TABLE_SUFFIXES:
        raise InputError(f"A .{suffix} file is not read. Save '{table}' as .xlsx or 'CSV UTF-8'.")
    try:
        return READERS.get(suffix, read_text)(table, request)
    except OSError as error:
        raise InputError(f"Cannot read '{table}': {error.strerror}.") from error


def list_table(table: Path | Frame, reading: Reading, *, labelled: bool) -> Listing:
    """One entry for each row. Raises InputError, with the rows, where the table is ambiguous.

    Unless it must be `labelled`, its labels and domains only help to tell its groups.
    """
    required = ("path", "label") if labelled else ("path",)
    if isinstance(table, Frame):
        sheet, request = table.sheet, table.request(required, reading)
        listing = Listing(Path(), held=table.held, file_names=table.file_names)
    else:
        wanted = frozenset(map(bare, reading.labels or reading.expected)) - {""}
        request = ColumnRequest(required, reading.columns, wanted)
        sheet, listing = read_sheet(table, request), Listing(Path())
    is_predictions = predictions_file.is_predictions(sheet)
    written: dict[int, str] = {}
    named: dict[int, str] = {}
    if not (is_predictions or reading.separator or reading.columns.get("label")):
        written = written_columns(sheet)
        named = written or (asked_columns(sheet, reading) if labelled else {})
    # One of several labels may be called `photo` or `group`.
    header = ["" if i in named else title for i, title in enumerate(sheet.header)]
    roles = [
        role
        for role in ROLES
        if labelled or role not in ("label", "domain") or len(request.matches(role, header)) == 1
    ]
    has_answers_of_several = is_predictions and _answers_several(sheet, reading)
    if has_answers_of_several:
        roles = [role for role in roles if role != "label"]
    columns = find_columns(replace(sheet, header=header), request, roles)
    # As `check --write` writes it, the table says all that there is to say.
    titles = [bare(title) for title in sheet.header if title]
    is_complete = len(columns) == len(ROLES) and sorted(titles) == sorted(ROLES)
    is_complete |= bool(written)
    if "domain" in columns and not any(sheet.column(columns["domain"])):
        del columns["domain"]
    answers = predictions_file.column_of(sheet, predictions_file.ANSWER) if is_predictions else None
    if labelled and answers is not None and not has_answers_of_several:
        # A file of groups has no column of guesses.
        columns.setdefault("label", answers)
    if is_complete:
        listing.stated = set(ROLES)
    if is_complete or is_predictions:
        sheet = predictions_file.unescaped(sheet)
    free = free_columns(sheet, {*columns.values(), *named})
    if is_predictions:
        free = sorted(set(free) - predictions_file.our_columns(sheet))

    several, one_hot = None, []
    reasons: dict[int, int] = {}
    if labelled and has_answers_of_several:
        several, reasons = read_answers(sheet, reading, listing)
    elif labelled and (reading.asks_for_several or not is_predictions):
        several = read_several(sheet, columns, named, free, reading, is_complete)
    if labelled and not (several or reading.asks_for_several or "label" in columns):
        one_hot = _one_hot(sheet, free, reading)
    present = {*columns, "label"} if one_hot or several else set(columns)
    if absent := [role for role in required if role not in present]:
        raise missing_columns(sheet, absent, columns, reading.root)

    row_labels: Labels
    if labelled and not named and _holds_guesses(sheet, columns, reading):
        row_labels, reasons = _answers(sheet, columns, listing)
    elif several:
        row_labels = stand_ins(several.label_sets)
    elif one_hot:
        row_labels = labels.from_one_hot(sheet, one_hot)
    elif "label" in columns and (labelled or not is_predictions):
        own = sheet.column(columns["label"])
        row_labels = labels.from_column(own, literal=is_complete, whole=reading.separator == "")
    else:
        row_labels = [()] * len(sheet.rows)
    needs_labels = not (reasons or several or is_complete or reading.skip_unreadable)
    advice = _if_none_is_a_label(sheet, free) if one_hot and not all(row_labels) else ""
    _refuse_faults(sheet, columns, row_labels, labelled, needs_labels, advice)

    used = set(several.columns if several else one_hot)
    free = [i for i in free if i not in used]
    splits = read_splits(sheet, columns.get("split"), free, reading.columns)
    if splits.columns:
        listing.stated.add("split")
    listing.spare = {sheet.header[i]: sheet.column(i) for i in free if i not in splits.columns}

    def cells(role: str, default: str) -> list[str]:
        return sheet.column(columns[role]) if role in columns else [default] * len(sheet.rows)

    paths, lines = cells("path", ""), [line for line, _ in sheet.rows]
    located = _locate(sheet, list(zip(lines, paths, strict=True)), reading)
    listing.root = located.root
    listing.entries = list(
        map(
            Entry,
            located.paths,
            (tuple(found or ()) for found in row_labels),
            cells("domain", sheet.file.stem),
            labels.as_ids(cells("group", "")),
            splits.of_rows,
            lines,
            (reasons.get(line, SAMPLED) for line in lines),
        )
    )
    listing.table = ImageTable(
        **vars(sheet), root=located.root, files=located.paths, held=listing.held
    )
    listing.table.paths = columns["path"]
    if located.by_name_alone and not (reading.root or is_predictions):
        refuse_contradictions(listing, paths)
    if reasons:
        answered = [(entry.line, entry.path) for entry in listing.entries if entry.labels]
        source = ImageSource(located.root, held=listing.held)
        predictions_file.require_same_pictures(sheet, source, answered)

    listing.problems += splits.problems
    if located.remark:
        listing.report("reading", sheet.file.name, located.remark, "note")
    if sheet.remark:
        listing.report("left_out", sheet.file.name, sheet.remark)
    if labelled:
        listing.taken = _taken(sheet, columns, one_hot, several, splits.columns)
    if several:
        several.give_to(listing)
    return listing


def _answers_several(sheet: Sheet, reading: Reading) -> bool:
    """Of a predictions file: whether its labels are to be several answers, and no other column."""
    if bare(reading.columns.get("label", "")) not in ("", "label", predictions_file.ANSWER):
        return False
    return reading.asks_for_several or bool(predictions_file.answer_columns(sheet))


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


def _answers(
    sheet: Sheet, columns: dict[str, int], listing: Listing
) -> tuple[Labels, dict[int, int]]:
    """What a person has answered in a predictions file and, by line, why each row has a label."""
    answered, reasons = predictions_file.answered_rows(sheet, columns["label"], listing)
    found = labels.from_column(answered.column(columns["label"]), literal=True)
    by_line = dict(zip((line for line, _ in answered.rows), found, strict=True))
    if (column := predictions_file.column_of(sheet, predictions_file.ANSWER)) is not None:
        columns["label"] = column
    return [by_line.get(line, ()) for line, _ in sheet.rows], reasons


def _locate(sheet: Sheet, cells: Sequence[tuple[int, str]], reading: Reading) -> Located:
    """`cells` holds each path with its line. That of an image in memory stays as it is."""
    on_disk = [(line, path) for line, path in cells if formats.held_number(path) is None]
    written = [path for _, path in on_disk]
    if not written:
        located = Located(sheet.file.parent, [])
    elif reading.root or not predictions_file.is_predictions(sheet):
        located = locate(sheet.file, reading.root, written)
    else:
        folders = predictions_file.start_folders(sheet)
        starts = [folders.get(line, "") for line, _ in on_disk]
        located = locate_predicted(sheet.file, starts, written)
    files = iter(located.paths)
    paths = [next(files) if formats.held_number(path) is None else path for _, path in cells]
    return located._replace(root=located.root.absolute(), paths=paths)


def _one_hot(sheet: Sheet, free: Sequence[int], reading: Reading) -> list[int]:
    """The columns that are the classes, in a table without a column of labels."""
    may_be_classes = [i for i in free if may_be_a_class(sheet.header[i])]
    found = labels.one_hot_columns(sheet, may_be_classes)
    if not found or reading.switches_off("label"):
        return found
    classes = [tuple(row or ()) for row in labels.from_one_hot(sheet, found)]
    for column in likely_labels(sheet, [i for i in may_be_classes if i not in found]):
        title, cells = sheet.header[column], sheet.column(column)
        agrees = len(set(zip(cells, classes, strict=True))) == len(set(cells)) == len(set(classes))
        is_other = names_a_circumstance(title) or None not in map(split_of, cells)
        if (could_be_labels(cells) or names_classes(title)) and not (agrees or is_other):
            raise InputError(
                f"'{sheet.file}' has two candidates for the label. For the column '{title}', add "
                f"{flag('label', title)}. For the one-hot columns "
                f"{some(sheet.header[i] for i in found)}, add '--column label='."
            )
    return found


def _if_none_is_a_label(sheet: Sheet, free: Sequence[int]) -> str:
    titles = [sheet.header[i] for i in truth_columns(sheet, free)]
    return f"If an image may have no label, or several, add {labels_flag(titles)}"


def _refuse_faults(
    sheet: Sheet,
    columns: Mapping[str, int],
    row_labels: Labels,
    labelled: bool,
    needs_labels: bool,
    or_else: str,
) -> None:
    faults = []
    for (line, cells), found in zip(sheet.rows, row_labels, strict=True):
        row = {role: cells[i] for role, i in columns.items()}
        if not labelled:
            fault = None if row["path"] else "has no path"
        elif found is None:
            fault = f"has an object as its label ({row['label'][:60]})"
        else:
            fault = _fault(row, found) if found or needs_labels else None
        if fault:
            faults.append(f"row {line} {fault}")
    several = sum(len(found or ()) > 1 for found in row_labels) if labelled else 0
    if several:
        line, found = next(
            (line, found)
            for (line, _), found in zip(sheet.rows, row_labels, strict=True)
            if found and len(found) > 1
        )
        raise InputError(
            f"In '{sheet.file}', row {line} has several labels ({some(found)}), as {several:,} of "
            f"its {len(sheet.rows):,} rows have. Each image is to have one class here."
        )
    if faults:
        advice = [text for cause, text in _ADVICE.items() if any(cause in f for f in faults)]
        where = f"In '{sheet.file}', {first_faults(faults)}."
        raise InputError(
            " ".join([where, "Correct the cells, or delete the rows.", *advice, or_else]).strip()
        )


def _fault(row: Mapping[str, str], found: Sequence[str]) -> str | None:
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
    return None


def _lacks(role: str, row: Mapping[str, str]) -> str:
    if row.get(role):
        return f"has no {role} ({row[role]!r} is a missing value)"
    # What the row does hold shows a total, or a line of units, for what it is.
    held = max(row.values())
    return f"has no {role} (it has {held[:60]!r})" if held else f"has no {role}"


def _taken(
    sheet: Sheet,
    columns: Mapping[str, int],
    one_hot: Sequence[int],
    several: Several | None,
    splits: Sequence[int],
) -> str:
    domains = "There is one domain"
    if "domain" in columns:
        domains = f"Domains are the column '{sheet.header[columns['domain']]}'"
    if several:
        classes = f"an image may have several labels, which are {several.where}"
    elif one_hot:
        classes = f"classes are the one-hot columns {some(sheet.header[i] for i in one_hot)}"
    else:
        classes = f"classes are the column '{sheet.header[columns['label']]}'"
    sentences = [f"{domains}, and {classes} of {sheet.file.name}."]
    if "group" in columns:
        sentences.append(f"The group is the column '{sheet.header[columns['group']]}'.")
    if splits:
        sentences.append(f"The split is in {some(sheet.header[i] for i in splits)}.")
    return " ".join(sentences)
