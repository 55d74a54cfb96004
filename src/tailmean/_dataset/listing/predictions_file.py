"""A file that `predict` wrote, read back: which rows count, and where its images are."""

from dataclasses import replace

from tailmean._core.errors import InputError
from tailmean._core.text import count, spreadsheet_text
from tailmean._dataset.listing.entries import Listing
from tailmean._dataset.listing.labels import truth_of
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import bare, name_key

RELATIVE_TO = "relative_to"
"""The title of the column that holds the folder from which each row's path starts."""


def is_predictions(sheet: Sheet) -> bool:
    keys = set(map(bare, sheet.header))
    return "tolabel" in keys or {"confidence", "agreement"} <= keys


def unescaped(sheet: Sheet) -> Sheet:
    """Without the apostrophes that keep names from being run as formulas."""
    rows = [(line, [spreadsheet_text(cell) for cell in cells]) for line, cells in sheet.rows]
    return replace(sheet, rows=rows)


def start_folders(sheet: Sheet) -> dict[int, str]:
    """By line, the folder from which a row's path starts. Older files do not say."""
    column = _column(sheet, RELATIVE_TO)
    if column is None:
        return {}
    return {line: cells[column] for line, cells in sheet.rows}


def marked_rows(sheet: Sheet, listing: Listing) -> Sheet:
    """Only the rows that a person has checked. The others hold the model's own guesses."""
    rows = sheet.rows
    if (error := _column(sheet, "error")) is not None:
        rows = [(line, cells) for line, cells in rows if not cells[error]]
    to_label = _column(sheet, "to_label")
    if to_label is None:
        message = (
            "These are predictions with no to_label column, so the model's guesses count as true."
        )
        listing.report("predictions", sheet.file.name, message)
        return replace(sheet, rows=rows)
    for line, cells in rows:
        if truth_of(cells[to_label]) is None:
            raise InputError(
                f"In '{sheet.file}', row {line} has '{name_key(cells[to_label])}' under to_label, "
                "which takes true or false. A corrected class goes under label."
            )
    rows = [(line, cells) for line, cells in rows if truth_of(cells[to_label])]
    if not rows:
        raise InputError(
            f"No row of '{sheet.file}' has to_label true. Mark those that you checked."
        )
    message = (
        f"Only the {count(len(rows), 'row')} marked to_label count as labels. To use "
        "another that you have checked, set its to_label to true."
    )
    listing.report("predictions", sheet.file.name, message, "note")
    return replace(sheet, rows=rows)


def _column(sheet: Sheet, title: str) -> int | None:
    keys = [bare(cell) for cell in sheet.header]
    return keys.index(bare(title)) if bare(title) in keys else None
