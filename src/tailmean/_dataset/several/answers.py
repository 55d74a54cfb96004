"""Several labels as a person has answered them in a predictions file."""

from dataclasses import replace

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset.listing import predictions_file
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.listing.sheets.sheet import ANSWER_PREFIX, Sheet
from tailmean._dataset.several.label_set import NOTHING_KNOWN
from tailmean._dataset.several.tables import Several, in_columns


def read_answers(
    sheet: Sheet, reading: Reading, listing: Listing
) -> tuple[Several, dict[int, int]]:
    """Also, by line, why each row has labels. Of all other rows nothing is known."""
    named = predictions_file.answer_columns(sheet)
    if not named:
        titles = [ANSWER_PREFIX + name for name in reading.labels or reading.expected or ["<name>"]]
        raise InputError(
            f"'{sheet.file}' is a predictions file. For several labels it needs a column of "
            f"answers for each ({some(titles, 3)}), and no column 'answer' or 'label'."
        )
    marks = predictions_file.marks_of(sheet)
    reasons = predictions_file.reasons_of(sheet, marks, has_answers=True)
    predictions_file.remark(sheet, marks, True, listing)
    answered = [(line, cells) for line, cells in sheet.rows if line in reasons]
    found = in_columns(replace(sheet, rows=answered), named, reading)
    by_line = dict(zip(reasons, found.label_sets, strict=True))
    label_sets = [by_line.get(line, NOTHING_KNOWN) for line, _ in sheet.rows]
    return replace(found, label_sets=label_sets), reasons
