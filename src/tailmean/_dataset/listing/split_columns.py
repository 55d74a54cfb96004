"""Each row's split: from a column of names, from columns such as `is_test`, or from its folder."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tailmean._core.errors import InputError
from tailmean._core.manifest import TEST, TRAIN, VALIDATION, Problem
from tailmean._core.text import some
from tailmean._dataset.listing.columns import flag, free_columns
from tailmean._dataset.listing.entries import Entry
from tailmean._dataset.listing.labels import is_missing, truth_of
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import bare, split_of, words_of

_EXTERNAL = frozenset({"external", "ext", "independent"})
_QUALIFIERS = _EXTERNAL | {"internal", "int", "final", "hidden", "public", "private", "ood"}
_QUALIFIERS |= {"set", "split", "data", "cohort"}
_ASKING = frozenset({"is", "in", "for", "use", "used", "as", "flag"})
"""The words that make a title a question, as in `is_test`."""
_SPLIT_TITLES = frozenset({"set", "subset", "dataset", "partition", "usage", "fold", "cohort"})
_MOST_VALUES = 11
"""A column with more different values holds something other than splits."""
WITHOUT_SPLIT = "'--column split=' trains on every row."

Marks = list[int | None]
"""One column's split for each row, or None where it does not say."""


@dataclass
class Splits:
    """The user's own split of a table, and what they are to be told about it."""

    by_line: dict[int, int] = field(default_factory=dict)
    columns: list[int] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


@lru_cache(4096)
def split_named(name: str) -> int | None:
    """As `split_of`, and also with a word beside it, as in `external_test` or `test2`."""
    if (split := split_of(name)) is not None:
        return split
    words = words_of(name)
    rest = [word for word in words if word not in _QUALIFIERS and not word.isdigit()]
    split = split_of("".join(rest))
    # In medicine, external validation is the final test.
    if split == VALIDATION and _EXTERNAL.intersection(words):
        return TEST
    return split


def read_splits(
    sheet: Sheet, columns: Mapping[str, int], named: Mapping[str, str], taken: Collection[int]
) -> Splits:
    """`taken` holds the columns that have another use. Raises InputError where rows are unclear."""
    splits = Splits()
    marks = {}
    for column in _candidates(sheet, columns, named, taken):
        cells = sheet.column(column)
        if _is_yes_or_no(sheet, column):
            marks[column] = _from_yes_or_no(sheet, column, chosen="split" in named)
        elif "split" in named or any(split_named(cell) is not None for cell in set(cells)):
            marks[column] = _from_names(sheet, column)
        else:
            splits.problems.append(_without_names(sheet, column))
    if not marks:
        return splits

    # What `is_train` leaves out, and no other column claims, is the test set.
    asks_for_train = any(
        _is_yes_or_no(sheet, column) and _asked_split(sheet.header[column]) == TRAIN
        for column in marks
    )
    otherwise = TEST if asks_for_train else TRAIN
    unclear = {}
    for (line, _), row in zip(sheet.rows, zip(*marks.values(), strict=True), strict=True):
        said = {split for split in row if split is not None}
        splits.by_line[line] = max(said, default=otherwise)
        if len(said) > 1:
            unclear[line] = said
    if not unclear:
        splits.columns = list(marks)
        return splits

    titles = [sheet.header[column] for column in marks]
    choose = f"Choose one, such as with {flag('split', titles[0])}."
    if TEST in splits.by_line.values():
        raise InputError(
            f"In '{sheet.file}', the columns {some(titles)} give row {min(unclear)} different "
            f"splits. {choose} {WITHOUT_SPLIT}"
        )
    # These are the folds of a cross-validation, which keep no row from training for good.
    message = f"The columns {some(titles)} hold different splits, so none is used. {choose}"
    return Splits(problems=[Problem("unused_split", sheet.file.name, message)])


def asks_about_a_split(title: str) -> bool:
    """Whether a column of zeros and ones is a split, and no class. `train` is also a vehicle."""
    return _asked_split(title) is not None and bare(title) not in ("train", "valid")


def split_by_folder(entries: list[Entry]) -> list[Entry]:
    """An image in a test folder is test. Other splits count where every image lies in one.

    A folder that is merely the image's class, or one of several domains, is no split.
    """
    has_domains = len({entry.domain for entry in entries}) > 1
    splits = []
    for entry in entries:
        own = {entry.label, entry.domain} if has_domains else {entry.label}
        folders = reversed(entry.path.split("/")[:-1])
        named = (split_named(name) for name in folders if name not in own)
        splits.append(next((split for split in named if split is not None), None))
    if TEST not in splits and (None in splits or len(set(splits)) < 2):
        return entries
    pairs = zip(entries, splits, strict=True)
    return [entry._replace(split=TRAIN if split is None else split) for entry, split in pairs]


def _candidates(
    sheet: Sheet, columns: Mapping[str, int], named: Mapping[str, str], taken: Collection[int]
) -> list[int]:
    own = [columns["split"]] if "split" in columns else []
    if "split" in named:
        return own
    free = free_columns(sheet, {*taken, *columns.values()})
    if own and _holds_names(sheet, own[0]):
        # Other columns of names are then other splits to choose from.
        return own + [column for column in free if _is_yes_or_no(sheet, column)]
    found = [i for i in free if _is_yes_or_no(sheet, i) or _holds_names(sheet, i)]
    if not found:
        found = [i for i in free if _is_titled_split(sheet.header[i]) and _holds_codes(sheet, i)]
    return own + found


def _is_titled_split(title: str) -> bool:
    return "split" in words_of(title) or bare(title) in ("partition", "traintest", "trainvaltest")


def _holds_codes(sheet: Sheet, column: int) -> bool:
    """Whether its values may stand for splits. Folds are called so, or are over three numbers."""
    values = set(sheet.column(column))
    if any("fold" in bare(value) for value in values):
        return False
    are_numbers = all(bare(value).isdigit() or is_missing(value) for value in values)
    most = 3 if are_numbers else _MOST_VALUES
    return 2 <= len(values) <= most


def _holds_names(sheet: Sheet, column: int) -> bool:
    """Whether it holds splits by name. Its other cells are then refused."""
    values = {cell for cell in set(sheet.column(column)) if not is_missing(cell)}
    title = sheet.header[column]
    if len(values) > _MOST_VALUES and bare(title) != "split":
        return False
    found = [split_named(value) for value in values]
    splits = set(found) - {None}
    if len(splits) > 1:
        return True
    if bare(title) in _SPLIT_TITLES or "split" in words_of(title):
        return bool(splits)
    # `train` alone may be the vehicle.
    return None not in found and bool(splits - {TRAIN})


def _asked_split(title: str) -> int | None:
    """The split that a title such as `is_test` asks about."""
    ignored = _ASKING | {"img", "image", "sample"}
    return split_named(" ".join(word for word in words_of(title) if word not in ignored))


def _is_yes_or_no(sheet: Sheet, column: int) -> bool:
    title = sheet.header[column]
    if _asked_split(title) is None or _holds_names(sheet, column):
        return False
    values = set(sheet.column(column))
    if not any(values):
        return False
    words = words_of(title)
    if "is" in words:
        return True  # Whatever it holds. `test` alone may be the name or the result of one.
    if (_ASKING | _EXTERNAL).intersection(words):
        return any(truth_of(cell) is not None for cell in values if cell)
    return all(truth_of(cell) is not None for cell in values)


def _from_yes_or_no(sheet: Sheet, column: int, *, chosen: bool) -> Marks:
    title = sheet.header[column]
    split = _asked_split(title)
    marks: Marks = []
    for line, cells in sheet.rows:
        truth = truth_of(cells[column])
        if truth is None:
            raise InputError(
                f"In '{sheet.file}', row {line} has {cells[column]!r} under '{title}', which "
                f"takes true or false. Correct the cell. {WITHOUT_SPLIT}"
            )
        marks.append(split if truth else None)

    # `valid` may mean sound, `test` a test's result, and `train` the vehicle.
    words = words_of(title)
    says_more = sum(not word.isdigit() for word in words) > 1
    if chosen or (says_more and "valid" not in words):
        return marks
    held_out = marks.count(None if split == TRAIN else split)
    if split == VALIDATION and held_out == len(marks):
        return [None] * len(marks)
    is_numbered_test = split == TEST and len(words) > 1
    if 2 * held_out > len(marks) or (held_out and is_numbered_test):
        raise InputError(
            f"In '{sheet.file}', the column '{title}' would keep {held_out:,} of {len(marks):,} "
            f"rows from training. If it is your split, add {flag('split', title)}. {WITHOUT_SPLIT}"
        )
    return marks


def _from_names(sheet: Sheet, column: int) -> Marks:
    cells = sheet.column(column)
    marks = [split_named(cell) for cell in cells]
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
    if _holds_codes(sheet, column):
        raise InputError(
            f"In '{sheet.file}', the column '{sheet.header[column]}' holds {some(values)}, which "
            "does not say which rows are for testing. Write train, validation or test in it. "
            f"{WITHOUT_SPLIT}"
        )
    message = (
        f"The column '{sheet.header[column]}' holds {some(values)}, so it is ignored and train "
        "uses every row. To keep rows out, mark them as 'test'."
    )
    return Problem("unused_split", sheet.file.name, message)


def first_faults(faults: Sequence[str], most: int = 10) -> str:
    """The first few of a table's faulty rows, for a message."""
    if len(faults) <= most:
        return "; ".join(faults)
    return f"{'; '.join(faults[:most])}; and {len(faults) - most:,} more"
