"""A file that `predict` wrote, read back: what a person has answered, and where its images are."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from tailmean._core.errors import InputError
from tailmean._core.text import count, some, spreadsheet_text
from tailmean._dataset.listing.entries import (
    AUDIT,
    FOR_GROUP,
    OWN_CHOICE,
    SAMPLED,
    TO_LABEL,
    Listing,
)
from tailmean._dataset.listing.labels import is_missing, truth_of
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import bare, name_key
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._store import receipts

RELATIVE_TO = "relative_to"
"""The title of the column that holds the folder from which each row's path starts."""
ANSWER = "answer"
UNSURE = "?"
DIGEST = "picture_digest"
"""The title of the column that ties a row to its picture, whose name may pass to another."""
GROUP_COLUMNS = ("group", "images", "flagged", "path")
"""Of a file with one row for each group."""
_OUR_COLUMNS = frozenset(
    {ANSWER, RELATIVE_TO, DIGEST, "confidence", "agreement", "error", "novelty", "unfamiliar"}
    | {"to_label", "review", "audit", "flagged"}
)


class Mark(NamedTuple):
    """Whether a person was asked about one row, and what they said."""

    to_label: bool = False
    audit: bool = False
    answer: str = ""
    """A class as they spelt it, `UNSURE`, or empty."""

    @property
    def has_label(self) -> bool:
        return self.answer not in ("", UNSURE)


def is_of_groups(sheet: Sheet) -> bool:
    keys = set(map(bare, sheet.header))
    return keys.issuperset(GROUP_COLUMNS) and "confidence" not in keys


def is_predictions(sheet: Sheet) -> bool:
    keys = set(map(bare, sheet.header))
    if "tolabel" in keys or {"confidence", "agreement"} <= keys or is_of_groups(sheet):
        return True
    return ANSWER in keys and not keys.isdisjoint({"audit", "confidence", "review"})


def is_our_column(title: str) -> bool:
    """Whether `predict` writes it, so that it says nothing about whose picture a row is."""
    return title in _OUR_COLUMNS or title.startswith("p_")


def unescaped(sheet: Sheet) -> Sheet:
    """Without the apostrophes that keep names from being run as formulas."""
    rows = [(line, [spreadsheet_text(cell) for cell in cells]) for line, cells in sheet.rows]
    return replace(sheet, rows=rows)


def start_folders(sheet: Sheet) -> dict[int, str]:
    """By line, the folder from which a row's path starts. Older files do not say."""
    column = column_of(sheet, RELATIVE_TO)
    if column is None:
        return {}
    return {line: cells[column] for line, cells in sheet.rows}


def digest_of(source: ImageSource, path: str) -> str:
    """A cell of the column `DIGEST`. Empty for an image that cannot be opened."""
    try:
        return f"#{source.digest(path)[:12]}"  # No spreadsheet takes it for a number.
    except UnreadableImage:
        return ""


def digests_of(sheet: Sheet) -> list[str]:
    """One for each row. Empty where the file does not say."""
    return cells_of(sheet, DIGEST)


def errors_of(sheet: Sheet) -> list[str]:
    """One for each row: why its image could not be read, or nothing."""
    return cells_of(sheet, "error")


def flags_of(sheet: Sheet) -> list[bool]:
    """One for each row of a file of groups."""
    return truths_of(sheet, "flagged")


def require_same_pictures(
    sheet: Sheet, source: ImageSource, answered: Iterable[tuple[int, str]]
) -> None:
    """Refuse answers that were given for other pictures. `answered` holds lines and their paths."""
    recorded = dict(zip((line for line, _ in sheet.rows), digests_of(sheet), strict=True))
    changed = [
        path
        for line, path in answered
        if recorded[line] and digest_of(source, path) not in ("", recorded[line])
    ]
    if changed:
        raise InputError(
            f"'{sheet.file}' has {count(len(changed), 'answer')} for pictures that have since been "
            f"replaced by others of the same name: {some(changed, 3)}. Put them back, or delete "
            "those rows. If they were renamed, repeat tailmean label, which finds them again. If "
            f"they were only saved anew, delete the column {DIGEST}."
        )


def marks_of(sheet: Sheet) -> list[Mark]:
    """One for each row. A file without `answer` has the corrections in its marked rows' `label`."""
    to_label, audit = truths_of(sheet, "to_label"), truths_of(sheet, "audit")
    if column_of(sheet, ANSWER) is not None:
        answers = cells_of(sheet, ANSWER)
    elif receipts.is_untouched(sheet.file):
        answers = [""] * len(sheet.rows)
    else:
        labels = zip(cells_of(sheet, "label"), to_label, strict=True)
        answers = [label if marked else "" for label, marked in labels]
    asked = [any(pair) for pair in zip(to_label, audit, strict=True)]
    return list(map(Mark, to_label, audit, _answers(sheet, answers, asked)))


def _answers(sheet: Sheet, cells: list[str], asked: list[bool]) -> list[str]:
    """`nan` or `null` is a class, unless a program has written it for the column's empty cells.

    Then none is left empty, and that word stands where nothing was asked, or under `error` too.
    """
    blanks = {""}
    if "" not in cells:
        errors = cells_of(sheet, "error")
        guesses = zip(cells_of(sheet, "label"), errors, strict=True)
        classes = {guess for guess, error in guesses if not error}
        unasked = {cell for cell, was in zip(cells, asked, strict=True) if not was}
        blanks |= set(filter(is_missing, unasked.union(errors) - classes))
    return ["" if cell in blanks else cell if cell.strip("?？") else UNSURE for cell in cells]


def answered_rows(sheet: Sheet, label: int, listing: Listing) -> tuple[Sheet, dict[int, int]]:
    """The rows that a person has labelled, with that label in the column `label`.

    Also, by line, why each has one. All other rows hold nothing but the model's own guess.
    """
    marks = marks_of(sheet)
    has_answers = column_of(sheet, ANSWER) is not None
    is_unmarked = not has_answers and column_of(sheet, "to_label") is None
    if is_unmarked and not receipts.is_untouched(sheet.file):
        answers = _answers(sheet, sheet.column(label), [False] * len(marks))
        marks = [Mark(answer=answer) for answer in answers]
        message = "These are predictions without an answer column, so every label counts as true."
        listing.report("unconfirmed", sheet.file.name, message)
    if not any(mark.has_label for mark in marks):
        raise _without_labels(sheet, marks)

    # Where no image was passed over, nobody has picked any.
    errors = cells_of(sheet, "error")
    is_whole = all(mark.answer or error for mark, error in zip(marks, errors, strict=True))
    if all(map(truth_of, cells_of(sheet, "review"))):  # The others have been filtered out.
        is_whole = False
    rows, reasons, of_groups = [], {}, is_of_groups(sheet)
    for (line, cells), mark in zip(sheet.rows, marks, strict=True):
        if not mark.has_label:
            continue
        rows.append((line, [*cells[:label], mark.answer, *cells[label + 1 :]]))
        if of_groups:
            reasons[line] = FOR_GROUP
        elif mark.to_label:  # In a file without `answer`, people marked further rows themselves.
            reasons[line] = TO_LABEL if has_answers else OWN_CHOICE
        elif mark.audit:
            reasons[line] = AUDIT
        else:
            reasons[line] = SAMPLED if is_whole else OWN_CHOICE
    if not is_unmarked:
        _remark(sheet, marks, has_answers, listing)
    return replace(sheet, rows=rows), reasons


def _without_labels(sheet: Sheet, marks: list[Mark]) -> InputError:
    if any(mark.answer for mark in marks):
        return InputError(f"Every answer in '{sheet.file}' is '{UNSURE}', which is no label.")
    where = "its column 'answer'" if column_of(sheet, ANSWER) is not None else "a column 'answer'"
    return InputError(
        f"No row of '{sheet.file}' has an answer. Its column 'label' holds the model's own "
        f"guesses, which never count. Type the true classes into {where}, or use tailmean label."
    )


def _remark(sheet: Sheet, marks: list[Mark], has_answers: bool, listing: Listing) -> None:
    labelled = count(sum(mark.has_label for mark in marks), "row")
    message = f"Only the {labelled} with an answer count as labels."
    if not has_answers:
        message = f"It has no column 'answer', so the labels are those of the {labelled} marked."
    listing.report("predictions", sheet.file.name, message, "note")
    audit = [mark for mark in marks if mark.audit]
    skipped = sum(not mark.has_label for mark in audit)
    if 0 < skipped < len(audit):
        message = (
            f"{skipped:,} of the audit's {count(len(audit))} have no answer, or '{UNSURE}'. They "
            "count against the model."
        )
        listing.report("audit_unfinished", sheet.file.name, message)


def truths_of(sheet: Sheet, title: str) -> list[bool]:
    truths = []
    for (line, _), cell in zip(sheet.rows, cells_of(sheet, title), strict=True):
        if (truth := truth_of(cell)) is None:
            raise InputError(
                f"In '{sheet.file}', row {line} has '{name_key(cell)}' under {title}, which takes "
                "true or false. If a spreadsheet has translated those two words, put them back. "
                "An image's true class goes under answer."
            )
        truths.append(truth)
    return truths


def cells_of(sheet: Sheet, title: str) -> list[str]:
    """Empty ones, if there is no such column."""
    column = column_of(sheet, title)
    return [""] * len(sheet.rows) if column is None else sheet.column(column)


def column_of(sheet: Sheet, title: str) -> int | None:
    found = [i for i, cell in enumerate(sheet.header) if bare(cell) == bare(title)]
    if len(found) > 1:
        raise InputError(f"'{sheet.file}' has {len(found)} columns named '{title}'. Keep one.")
    return found[0] if found else None
