"""Whether a table gives its images several labels, and in which of their forms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tailmean._core.errors import InputError
from tailmean._core.manifest import ABSENT, PRESENT, UNKNOWN
from tailmean._core.text import count, some
from tailmean._dataset.listing import labels
from tailmean._dataset.listing.columns import could_be_labels, likely_labels
from tailmean._dataset.listing.entries import (
    Doubt,
    Listing,
    Reading,
    flag,
    labels_flag,
    separator_flag,
)
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.listing.splits import may_be_a_class
from tailmean._dataset.names import name_key
from tailmean._dataset.several import cells as in_cells
from tailmean._dataset.several.columns import from_columns, holds_truths, no_such_columns, truth_in
from tailmean._dataset.several.label_set import LabelSet
from tailmean._dataset.several.rows import join_rows, repeated_paths
from tailmean._dataset.usual import names_a_circumstance


@dataclass(frozen=True, kw_only=True)
class Several:
    """What a table says of its images' labels."""

    names: list[str]
    label_sets: list[LabelSet]
    """One for each row."""
    columns: Sequence[int]
    """Those that they were read from."""
    where: str
    """The same, in words."""
    one_to_a_row: bool = False
    """Whether an image may have further labels on further rows."""
    doubt: Doubt | None = None

    def give_to(self, listing: Listing) -> None:
        """It has an entry for each row."""
        pairs = zip(listing.entries, self.label_sets, strict=True)
        listing.entries = [entry._replace(label_set=own) for entry, own in pairs]
        listing.label_names, listing.doubt = self.names, self.doubt
        # The same labels in another form would repeat as ids do.
        listing.spare = {t: cells for t, cells in listing.spare.items() if not _are_lists(cells)}
        if self.one_to_a_row:
            join_rows(listing)
        unread = [title for title, cells in listing.spare.items() if holds_truths(cells)]
        if unread and len(self.columns) > 1:
            message = f"Not read as labels, although they hold zeros and ones: {some(unread)}."
            listing.report("unexplained", ".", message, "note")
            listing.spare = {t: cells for t, cells in listing.spare.items() if t not in unread}


def _are_lists(cells: Sequence[str]) -> bool:
    return in_cells.has_lists(cells) or bool(in_cells.evident_separator(cells, "|;"))


def read_several(
    sheet: Sheet,
    columns: Mapping[str, int],
    named: Mapping[int, str],
    free: Sequence[int],
    reading: Reading,
    is_complete: bool,
) -> Several | None:
    """None where each image has one class. `named` are the labels' own columns, if any.

    Where the user has not said so and it is evident all the same, the result has a doubt.
    """
    if named:
        return in_columns(sheet, named, reading)
    if "label" not in columns:
        if not reading.asks_for_several:
            return _evident_in_columns(sheet, free, reading)
        if reading.separator:
            return None
        raise no_such_columns(sheet, reading.labels or reading.expected)
    column = columns["label"]
    if reading.asks_for_several:
        return _in_cells(sheet, column, _separator(sheet, column, reading), reading)
    if reading.separator == "":
        return None
    if in_cells.has_lists(sheet.column(column)):
        return _in_cells(sheet, column, "", reading)
    return _evident_in_cells(sheet, columns, reading, is_complete)


def _separator(sheet: Sheet, column: int, reading: Reading) -> str:
    cells = sheet.column(column)
    if reading.separator is None:
        return in_cells.separator_for(reading.labels or reading.expected, cells)
    is_used = any(reading.separator in cell for cell in cells)
    if not is_used and (other := in_cells.evident_separator(cells)):
        raise InputError(
            f"No cell under '{sheet.header[column]}' in '{sheet.file}' has the separator "
            f"'{reading.separator}'. They seem to need {separator_flag(other)}."
        )
    return reading.separator


def in_columns(sheet: Sheet, named: Mapping[int, str], reading: Reading) -> Several:
    blank = ABSENT if reading.blank == "absent" else UNKNOWN
    label_sets, blanks = from_columns(sheet, named, blank)
    return Several(
        names=list(named.values()),
        label_sets=label_sets,
        columns=list(named),
        where=f"the columns {some(sheet.header[i] for i in named)}",
        doubt=_about_blanks(sheet, blanks, reading),
    )


def _in_cells(sheet: Sheet, column: int, sign: str, reading: Reading) -> Several:
    where = f"the column '{sheet.header[column]}'"
    if places := in_cells.as_columns(sheet, column):
        found = in_columns(places, dict(enumerate(places.header)), reading)
        return replace(found, columns=[column], where=f"the places in the lists in {where}")
    # Names that are joined leave an empty cell for none. Lists leave `[]`.
    are_lists = not sign and any(map(labels.is_list, sheet.column(column)))
    blank = reading.blank or ("unknown" if are_lists else "absent")
    truth = ABSENT if blank == "absent" else UNKNOWN
    label_sets, blanks = in_cells.from_cells(sheet, column, sign, truth)
    return Several(
        names=sorted({name for each in label_sets for name in each.present}, key=_in_any_case),
        label_sets=label_sets,
        columns=[column],
        where=f"the names between '{sign}' in {where}" if sign else f"the names in {where}",
        one_to_a_row=all(len(each.present) < 2 for each in label_sets),
        doubt=_about_blanks(sheet, blanks, reading) if are_lists else None,
    )


def _in_any_case(name: str) -> tuple[str, str]:
    return name_key(name), name


def _about_blanks(
    sheet: Sheet, blanks: Sequence[tuple[int, str]], reading: Reading
) -> Doubt | None:
    if reading.blank or not blanks:
        return None
    line, title = blanks[0]
    evidence = (
        f"'{sheet.file}' has a blank among the labels of {count(len(blanks), 'row')}, as row "
        f"{line} has under '{title}'. Some data sets mean 'absent' by that, and others 'unknown'. "
        "Where both occur, write 0 or ? in those cells."
    )
    readings = {
        "a blank means that the image does not have the label": "--blank absent",
        "it means that nobody has looked": "--blank unknown",
    }
    return Doubt(evidence, readings)


def truth_columns(sheet: Sheet, free: Sequence[int]) -> list[int]:
    """Those that could each be a label."""
    return [
        i
        for i in free
        if may_be_a_class(sheet.header[i])
        and not names_a_circumstance(sheet.header[i])
        and holds_truths(sheet.column(i))
    ]


def several_in_columns(sheet: Sheet, free: Sequence[int]) -> list[int]:
    """The same, if some row has a one in several of them."""
    columns = truth_columns(sheet, free)
    ones = (sum(truth_in(cells[i]) == PRESENT for i in columns) for _, cells in sheet.rows)
    return columns if any(number > 1 for number in ones) else []


def _evident_in_columns(sheet: Sheet, free: Sequence[int], reading: Reading) -> Several | None:
    """Columns of zeros and ones that are not one-hot."""
    one_hot = labels.one_hot_columns(sheet, [i for i in free if may_be_a_class(sheet.header[i])])
    if one_hot and all(len(row or ()) < 2 for row in labels.from_one_hot(sheet, one_hot)):
        return None
    columns = truth_columns(sheet, free)
    if len(columns) < 2:
        return None
    found = in_columns(sheet, {i: sheet.header[i] for i in columns}, reading)
    evidence = _about_rows(sheet, found) or (
        f"'{sheet.file}' has no column for the label, but zeros and ones under {some(found.names)}."
    )
    readings = {"each of those columns is a label": labels_flag(found.names)}
    others = likely_labels(sheet, [i for i in free if i not in columns])
    if others and could_be_labels(sheet.column(others[0])):
        title = sheet.header[others[0]]
        readings[f"each image has one class, under '{title}'"] = flag("label", title)
    return replace(found, doubt=Doubt(evidence, readings))


def _evident_in_cells(
    sheet: Sheet, columns: Mapping[str, int], reading: Reading, is_complete: bool
) -> Several | None:
    """Cells that join other cells' names, or images that are listed under several."""
    column = columns["label"]
    cells = sheet.column(column)
    pairs = zip(cells, labels.from_column(cells), strict=True)
    if joined := "".join(cell for cell, found in pairs if len(found or ()) > 1):
        sign = max("|;", key=joined.count)
    else:  # A table that was written from folders has their names, whatever those are.
        sign = "" if is_complete else in_cells.evident_separator(cells)
    if sign:
        found = _in_cells(sheet, column, sign, reading)
        readings = {
            "an image may have several labels": separator_flag(sign),
            "each cell is the name of one class": separator_flag(""),
        }
        return replace(found, doubt=Doubt(_about_rows(sheet, found), readings))
    repeated = repeated_paths(sheet.column(columns["path"]), cells) if "path" in columns else []
    if not repeated:
        return None
    found = _in_cells(sheet, column, "", reading)
    evidence = (
        f"'{sheet.file}' lists {count(len(repeated))} on several rows with different labels, as "
        f"it does '{repeated[0]}'."
    )
    readings = {
        "an image has the labels of all its rows": labels_flag(found.names),
        "it has one class, on which its rows disagree": separator_flag(""),
    }
    return replace(found, doubt=Doubt(evidence, readings))


def _about_rows(sheet: Sheet, found: Several) -> str:
    """The evidence, if some rows have several labels."""
    pairs = zip(sheet.rows, found.label_sets, strict=True)
    rows = [(line, each.present) for (line, _), each in pairs if len(each.present) > 1]
    if not rows:
        return ""
    line, names = rows[0]
    return (
        f"In '{sheet.file}', row {line} has several labels ({some(names)}), as {len(rows):,} of "
        f"its {len(sheet.rows):,} rows have."
    )
