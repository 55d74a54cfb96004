"""The columns in which a predictions file has the model's guess and a person's answer.

One class has `label` and `answer`. Each of several labels has `label_<name>` and `answer_<name>`.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.manifest import ABSENT, PRESENT, UNKNOWN, Rows
from tailmean._core.text import spreadsheet_safe
from tailmean._dataset.listing import predictions_file
from tailmean._dataset.listing.predictions_file import ANSWER, UNSURE, Mark
from tailmean._dataset.listing.sheets.sheet import ANSWER_PREFIX, LABEL_PREFIX, Sheet
from tailmean._dataset.names import match_classes, name_key
from tailmean._dataset.rewritten import possible_classes
from tailmean._dataset.several.columns import BLANK, finder
from tailmean._model.card import Card
from tailmean._model.decision import Decision
from tailmean._site.audit import OTHER_CLASS, UNANSWERED
from tailmean._task.table import TASKS

STARTS = ("path,label,confidence,agreement", "path,confidence,agreement")
"""Of the header of each form."""
_CELLS = {PRESENT: "true", ABSENT: "false", UNKNOWN: UNSURE, BLANK: ""}


def truth(value: object) -> str:
    return "true" if value else "false"


class Columns:
    """Of a model that gives an image one class."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.answers = [ANSWER]

    def of_model(self, probabilities: bool) -> list[str]:
        """The first titles."""
        return [*STARTS[0].split(","), *(self.of_probabilities if probabilities else ())]

    @property
    def of_probabilities(self) -> list[str]:
        return [f"p_{name}" for name in self.card.classes]

    def guess(self, decision: Decision) -> dict[str, str]:
        return {"label": spreadsheet_safe(decision.label)}

    def cells(self, mark: Mark) -> dict[str, str]:
        """By title."""
        return {"to_label": truth(mark.to_label), "audit": truth(mark.audit), **self._answer(mark)}

    def _answer(self, mark: Mark) -> dict[str, str]:
        return {ANSWER: spreadsheet_safe(mark.answer)}

    def labels(self, marks: Sequence[Mark]) -> Rows:
        """The answers, as a `Sample` has them."""
        card = self.card
        names = list(dict.fromkeys(mark.answer for mark in marks if mark.has_label))
        matches = match_classes(names, card.classes, card.aliases)
        possible = zip(names, possible_classes(names, matches, card.classes), strict=True)
        known = {name: found[0] if found else OTHER_CLASS for name, found in possible}
        return np.array([known.get(mark.answer, UNANSWERED) for mark in marks], np.int64)

    def places(self, table: Sheet) -> dict[str, int]:
        """Of those of `answers` that a predictions file has."""
        column = predictions_file.column_of(table, ANSWER)
        return {} if column is None else {ANSWER: column}

    def would_mislead(self, title: str) -> bool:
        """Whether a user's column of that title would be read as a guess or an answer."""
        return False

    def require_form(self, table: Sheet) -> None:
        """Refuse a predictions file whose answers this model has no place for."""
        several = TASKS[self.card.task].several
        if bool(predictions_file.answer_columns(table)) != several:
            forms = ("one class", "several labels")
            raise InputError(
                f"'{table.file}' has answers of {forms[not several]} for each image, and this "
                f"model gives {forms[several]}. Use the model that wrote it, or begin another file."
            )


class _OfLabels(Columns):
    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self.answers = [ANSWER_PREFIX + name for name in card.classes]
        self._find = cache(finder(card.classes))

    def of_model(self, probabilities: bool) -> list[str]:
        guesses = [LABEL_PREFIX + name for name in self.card.classes]
        return [*STARTS[1].split(","), *guesses, *self.of_probabilities]

    def guess(self, decision: Decision) -> dict[str, str]:
        given = set(decision.labels)
        return {LABEL_PREFIX + name: truth(name in given) for name in self.card.classes}

    def _answer(self, mark: Mark) -> dict[str, str]:
        return {t: _CELLS[said] for t, said in zip(self.answers, self._truths(mark), strict=True)}

    def _truths(self, mark: Mark) -> list[int]:
        """[label] A blank stays one, since only the user can say what it means."""
        truths = [UNKNOWN if mark.answer else BLANK] * len(self.answers)
        for name, said in (mark.truths or {}).items():
            if len(places := self._find(name)) == 1:
                truths[places[0]] = said
        return truths

    def labels(self, marks: Sequence[Mark]) -> Rows:
        truths = np.array(list(map(self._truths, marks)), np.int64).reshape(-1, len(self.answers))
        return np.where(truths == BLANK, UNKNOWN, truths)

    def places(self, table: Sheet) -> dict[str, int]:
        found = (
            (i, self._find(name)) for i, name in predictions_file.answer_columns(table).items()
        )
        return {self.answers[places[0]]: i for i, places in found if len(places) == 1}

    def would_mislead(self, title: str) -> bool:
        return name_key(title) in ("label", ANSWER) or predictions_file.is_of_a_label(title)


def columns_of(card: Card) -> Columns:
    return (_OfLabels if TASKS[card.task].several else Columns)(card)
