"""A file that `predict` wrote, read back: what a person has answered, and where its images are."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from tailmean._core.errors import InputError
from tailmean._core.manifest import ABSENT, PRESENT, UNKNOWN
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
from tailmean._dataset.listing.sheets.sheet import ANSWER_PREFIX, LABEL_PREFIX, Sheet, name_after
from tailmean._dataset.names import bare, name_key
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._dataset.several.columns import truths_in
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
    """A class as they spelt it, `UNSURE`, or empty. Of several labels, `truths` in words."""
    truths: Mapping[str, int] | None = None
    """With several labels, what the cell of each says, as `truth_in` has it."""

    @property
    def has_label(self) -> bool:
        return self.answer not in ("", UNSURE)

    def saying(self, answer: str | Mapping[str, int]) -> Self:
        """With that answer, or with those `truths`. Blanks alone are no answer."""
        if isinstance(answer, str):
            return self._replace(answer=answer, truths=None)
        said = set(answer.values())
        if said.isdisjoint((PRESENT, ABSENT)):
            return self.saying(UNSURE if UNKNOWN in said else "")
        words = ", ".join(name for name in answer if answer[name] == PRESENT) or "no label"
        if unknown := [name for name in answer if answer[name] == UNKNOWN]:
            words += f" (unsure of {', '.join(unknown)})"
        return self._replace(answer=words, truths=answer)


def is_of_groups(sheet: Sheet) -> bool:
    keys = set(map(bare, sheet.header))
    return keys.issuperset(GROUP_COLUMNS) and "confidence" not in keys


def is_predictions(sheet: Sheet) -> bool:
    keys = set(map(bare, sheet.header))
    if "tolabel" in keys or {"confidence", "agreement"} <= keys or is_of_groups(sheet):
        return True
    takes_answers = ANSWER in keys or bool(answer_columns(sheet))
    return takes_answers and not keys.isdisjoint({"audit", "confidence", "review"})


def answer_columns(sheet: Sheet) -> dict[int, str]:
    """The labels by column, in a predictions file of several. Empty in one of classes."""
    if not {ANSWER, "label"}.isdisjoint(map(name_key, sheet.header)):
        return {}
    titles = enumerate(sheet.header)
    return {i: name for i, title in titles if (name := name_after(ANSWER_PREFIX, title))}


def is_of_a_label(title: str) -> bool:
    """Whether a predictions file of several labels takes it for the guess or the answer of one."""
    return any(name_after(prefix, title) for prefix in (LABEL_PREFIX, ANSWER_PREFIX))


def our_columns(sheet: Sheet) -> set[int]:
    """Those that `predict` writes, so that they say nothing about whose picture a row is."""
    several = bool(answer_columns(sheet))
    return {
        i
        for i, title in enumerate(sheet.header)
        if title in _OUR_COLUMNS or title.startswith("p_") or (several and is_of_a_label(title))
    }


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
    if named := answer_columns(sheet):
        _require_distinct(sheet, named.values())
        truths = (dict(zip(named.values(), row, strict=True)) for row in truths_in(sheet, [*named]))
        rows = zip(truths, to_label, audit, strict=True)
        return [Mark(teaches, drawn).saying(said) for said, teaches, drawn in rows]
    if column_of(sheet, ANSWER) is not None:
        answers = cells_of(sheet, ANSWER)
    elif receipts.is_untouched(sheet.file):
        answers = [""] * len(sheet.rows)
    else:
        labels = zip(cells_of(sheet, "label"), to_label, strict=True)
        answers = [label if marked else "" for label, marked in labels]
    asked = [any(pair) for pair in zip(to_label, audit, strict=True)]
    return list(map(Mark, to_label, audit, _answers(sheet, answers, asked)))


def _require_distinct(sheet: Sheet, names: Iterable[str]) -> None:
    ((name, columns),) = Counter(map(name_key, names)).most_common(1)
    if columns > 1:
        raise InputError(f"'{sheet.file}' has {columns} columns of answers for '{name}'. Keep one.")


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
    reasons = reasons_of(sheet, marks, has_answers)
    rows = [
        (line, [*cells[:label], mark.answer, *cells[label + 1 :]])
        for (line, cells), mark in zip(sheet.rows, marks, strict=True)
        if mark.has_label
    ]
    if not is_unmarked:
        remark(sheet, marks, has_answers, listing)
    return replace(sheet, rows=rows), reasons


def reasons_of(sheet: Sheet, marks: list[Mark], has_answers: bool) -> dict[int, int]:
    """By line, why each row that has a label has it. There must be one."""
    if not any(mark.has_label for mark in marks):
        raise _without_labels(sheet, marks)

    # Where no image was passed over, nobody has picked any.
    errors = cells_of(sheet, "error")
    is_whole = all(mark.answer or error for mark, error in zip(marks, errors, strict=True))
    if all(map(truth_of, cells_of(sheet, "review"))):  # The others have been filtered out.
        is_whole = False
    reasons, of_groups = {}, is_of_groups(sheet)
    for (line, _), mark in zip(sheet.rows, marks, strict=True):
        if not mark.has_label:
            continue
        if of_groups:
            reasons[line] = FOR_GROUP
        elif mark.to_label:  # In a file without `answer`, people marked further rows themselves.
            reasons[line] = TO_LABEL if has_answers else OWN_CHOICE
        elif mark.audit:
            reasons[line] = AUDIT
        else:
            reasons[line] = SAMPLED if is_whole else OWN_CHOICE
    return reasons


def _without_labels(sheet: Sheet, marks: list[Mark]) -> InputError:
    if any(mark.answer for mark in marks):
        return InputError(f"Every answer in '{sheet.file}' is '{UNSURE}', which is no label.")
    if named := answer_columns(sheet):
        return InputError(
            f"No row of '{sheet.file}' has an answer. Its columns {LABEL_PREFIX}<name> hold the "
            "model's own guesses, which never count. Type true or false under "
            f"{some(sheet.header[i] for i in named)}, or use tailmean label."
        )
    where = "its column 'answer'" if column_of(sheet, ANSWER) is not None else "a column 'answer'"
    return InputError(
        f"No row of '{sheet.file}' has an answer. Its column 'label' holds the model's own "
        f"guesses, which never count. Type the true classes into {where}, or use tailmean label."
    )


def remark(sheet: Sheet, marks: list[Mark], has_answers: bool, listing: Listing) -> None:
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
    # The signs in `label_HER2+` and `label_HER2-` tell two labels apart.
    found = [i for i in found if name_key(sheet.header[i]) == name_key(title)] or found
    if len(found) > 1:
        raise InputError(f"'{sheet.file}' has {len(found)} columns named '{title}'. Keep one.")
    return found[0] if found else None
