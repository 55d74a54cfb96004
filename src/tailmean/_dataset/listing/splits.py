"""Each image's split: from a table's columns, from its folders, or from its domain's name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tailmean._core.errors import InputError
from tailmean._core.manifest import TEST, TRAIN, VALIDATION, Problem
from tailmean._core.text import some
from tailmean._dataset.listing.entries import Entry, Listing, flag
from tailmean._dataset.listing.labels import is_missing, truth_of
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import bare, words_of
from tailmean._dataset.usual import split_of, splits_in

_MOST_VALUES = 11
"""A column with more different values holds something other than splits."""
WITHOUT_SPLIT = "'--column split=' trains on every row."

Marks = list[int | None]
"""One column's split for each row, or None where it does not say."""


@dataclass
class Splits:
    """The user's own split of a table, and what they are to be told about it."""

    of_rows: list[int]
    columns: list[int] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def read_splits(
    sheet: Sheet, own: int | None, free: Iterable[int], named: Mapping[str, str]
) -> Splits:
    """From the column `own` that has this role, and from those of `free` that hold a split.

    Raises InputError where rows are unclear.
    """
    splits = Splits([TRAIN] * len(sheet.rows))
    free = [] if "split" in named else list(free)
    asking = [i for i in free if _is_yes_or_no(sheet, i)]
    columns = [i for i in free if _holds_splits(sheet, i)] if own is None else [own]
    marks = {}
    for column in dict.fromkeys([*columns, *asking]):
        values = set(sheet.column(column))
        if _is_yes_or_no(sheet, column):
            marks[column] = _from_yes_or_no(sheet, column, chosen="split" in named)
        elif "split" in named or not any(values) or set(map(split_of, values)) != {None}:
            marks[column] = _from_names(sheet, column)
        else:
            splits.problems.append(_without_names(sheet, column))
    if not marks:
        return splits

    # What `is_train` leaves out, and no other column claims, is the test set.
    asked = [asked_split(sheet.header[i]) for i in marks if _is_yes_or_no(sheet, i)]
    said = [set(row) - {None} for row in zip(*marks.values(), strict=True)]
    of_rows = [max(row, default=TEST if TRAIN in asked else TRAIN) for row in said]
    unclear = [line for (line, _), row in zip(sheet.rows, said, strict=True) if len(row) > 1]
    if not unclear:
        return Splits(of_rows, list(marks), splits.problems)

    titles = [sheet.header[column] for column in marks]
    choose = f"Choose one, such as with {flag('split', titles[0])}."
    if TEST in of_rows:
        raise InputError(
            f"In '{sheet.file}', the columns {some(titles)} give row {unclear[0]} different "
            f"splits. {choose} {WITHOUT_SPLIT}"
        )
    # These are the folds of a cross-validation, which keep no row from training for good.
    message = f"The columns {some(titles)} hold different splits, so none is used. {choose}"
    splits.problems.append(Problem("unexplained", sheet.file.name, message))
    return splits


def asked_split(title: str) -> int | None:
    """The split that a title such as `is_test` asks about."""
    return split_of(" ".join(w for w in words_of(title) if w not in ("is", "in", "for", "img")))


def may_be_a_class(title: str) -> bool:
    """`is_test` is no class, but `train` may be."""
    return asked_split(title) is None or bare(title) == "train"


def split_by_folders(entries: list[Entry]) -> list[Entry]:
    """An image in a test folder is test. Other splits count where every image lies in one.

    A folder that is merely the image's class, or one of several domains, is no split.
    """
    has_domains = len({entry.domain for entry in entries}) > 1
    splits = []
    for entry in entries:
        own = {entry.label, entry.domain} if has_domains else {entry.label}
        folders = reversed(entry.path.split("/")[:-1])
        named = (split_of(name) for name in folders if name not in own)
        splits.append(next((split for split in named if split is not None), None))
    if TEST not in splits and (None in splits or len(set(splits)) < 2):
        return entries
    pairs = zip(entries, splits, strict=True)
    return [entry._replace(split=split) if split else entry for entry, split in pairs]


def split_by_domains(listing: Listing) -> None:
    """Mark each domain that is named like a test set, and refuse one named for validation."""
    domains = {entry.domain for entry in listing.entries if entry.domain}
    if len(domains) < 2:  # A lone domain is named after the data, which the user chose.
        return
    marked = {entry.domain for entry in listing.entries if entry.split != TRAIN}
    unmarked = {domain: splits_in(domain) for domain in domains - marked}
    validating = sorted(domain for domain, splits in unmarked.items() if splits == {VALIDATION})
    if validating and any(TRAIN in splits_in(domain) for domain in domains):
        message = (
            f"Named like a validation split, but read as a domain to train on: {some(validating)}. "
            "Name the folders train and val, or put the split in a table's column 'split'. "
            "'--column split=' trains on every image."
        )
        listing.report("cannot_split", validating[0], message, "error")
    if tests := {name for name, found in unmarked.items() if TEST in found and TRAIN not in found}:
        listing.entries = [
            entry._replace(split=TEST) if entry.domain in tests else entry
            for entry in listing.entries
        ]
        message = (
            f"Taken for test data by its name, and so never trained on: {some(sorted(tests))}. "
            "'--column split=' turns that off."
        )
        listing.report("own_split", min(tests), message, "note")


def _holds_splits(sheet: Sheet, column: int) -> bool:
    """Whether its title or its values speak of splits. Its other cells are then refused."""
    values = {cell for cell in set(sheet.column(column)) if not is_missing(cell)}
    if not 0 < len(values) <= _MOST_VALUES:
        return False
    title = sheet.header[column]
    if {"split", "partition"}.intersection(words_of(title)) or len(splits_in(title)) > 1:
        return len(values) > 1 or split_of(min(values)) is not None
    # `train` alone may be the vehicle, and `valid` beside `invalid` is no split.
    splits = set(map(split_of, values))
    return TEST in splits or splits == {VALIDATION} or {TRAIN, VALIDATION} <= splits


def _is_yes_or_no(sheet: Sheet, column: int) -> bool:
    title = sheet.header[column]
    if asked_split(title) is None or _holds_splits(sheet, column):
        return False
    values = set(sheet.column(column))
    return any(values) and ("is" in words_of(title) or None not in map(truth_of, values))


def _from_yes_or_no(sheet: Sheet, column: int, *, chosen: bool) -> Marks:
    title = sheet.header[column]
    split = asked_split(title)
    marks: Marks = []
    for line, cells in sheet.rows:
        truth = truth_of(cells[column])
        if truth is None:
            raise InputError(
                f"In '{sheet.file}', row {line} has {cells[column]!r} under '{title}', which "
                f"takes true or false. Correct the cell. {WITHOUT_SPLIT}"
            )
        marks.append(split if truth else None)

    held_out = marks.count(None if split == TRAIN else split)
    if split == VALIDATION and held_out == len(marks) and not chosen:
        return [None] * len(marks)
    # `test` may be a test's result, `train` the vehicle, and `is_valid` may mean sound.
    is_clear = "is" in words_of(title) and (split != VALIDATION or 2 * held_out <= len(marks))
    if held_out and not (chosen or is_clear):
        raise InputError(
            f"In '{sheet.file}', the column '{title}' would keep {held_out:,} of {len(marks):,} "
            f"rows from training. If it is your split, add {flag('split', title)}. {WITHOUT_SPLIT}"
        )
    return marks


def _from_names(sheet: Sheet, column: int) -> Marks:
    cells = sheet.column(column)
    marks = [split_of(cell) for cell in cells]
    # Where only the rows to hold out are marked, the empty ones are for training.
    empty_is_train = TRAIN not in marks
    faults = [
        f"row {line} has {cell!r} as its split"
        for (line, _), cell, mark in zip(sheet.rows, cells, marks, strict=True)
        if mark is None and not (empty_is_train and is_missing(cell))
    ]
    if faults:
        raise InputError(
            f"In '{sheet.file}', {first_faults(faults)}. The column '{sheet.header[column]}' takes "
            f"train, validation or test. Correct the cells, or delete the rows. {WITHOUT_SPLIT}"
        )
    return marks


def _without_names(sheet: Sheet, column: int) -> Problem:
    """The warning for a column of folds. Codes are refused: 0 is test here, and train there."""
    values = sorted(set(sheet.column(column)))
    are_folds = len(values) > 3 and all(any(map(str.isdigit, value)) for value in values if value)
    if len(values) > 1 and not (are_folds or "fold" in bare(values[-1])):
        raise InputError(
            f"In '{sheet.file}', the column '{sheet.header[column]}' holds {some(values)}, which "
            "does not say which rows are for testing. Write train, validation or test in it. "
            f"{WITHOUT_SPLIT}"
        )
    message = (
        f"The column '{sheet.header[column]}' holds {some(values)}, so it is ignored and train "
        "uses every row. To keep rows out, mark them as 'test'."
    )
    return Problem("unexplained", sheet.file.name, message)


def first_faults(faults: Sequence[str], most: int = 10) -> str:
    """The first few of a table's faulty rows, for a message."""
    if len(faults) <= most:
        return "; ".join(faults)
    return f"{'; '.join(faults[:most])}; and {len(faults) - most:,} more"
