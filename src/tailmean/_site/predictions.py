"""Write the predictions table for a stream of images."""

import csv
import math
import tempfile
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tailmean._core.errors import InputError
from tailmean._core.logits import Floats
from tailmean._core.progress import Advance, warn
from tailmean._core.text import spreadsheet_safe, spreadsheet_text, write_row
from tailmean._dataset.formats import held_number
from tailmean._dataset.inputs import Input
from tailmean._dataset.listing.predictions_file import (
    ANSWER,
    DIGEST,
    GROUP_COLUMNS,
    RELATIVE_TO,
    Mark,
    answer_columns,
)
from tailmean._dataset.names import bare
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._model.baseline import measures_of
from tailmean._model.card import NO_SUMMARY
from tailmean._model.decision import Decision, Rule
from tailmean._model.ensemble import Ensemble
from tailmean._model.flagging import NO_GROUPS, Flag, GroupDecision, group_decisions
from tailmean._model.runner import Answer, Runner
from tailmean._site.columns import Columns, columns_of, truth
from tailmean._site.origin import Origin, picture_digest
from tailmean._site.pool import Pool
from tailmean._site.reservoir import Reservoir
from tailmean._site.watching import verdict
from tailmean._task.positive import Positive

_NAMED = 20
"""How many unreadable images get a warning of their own."""
_MEASURED = 1000
"""Drift is judged on a sample of so many images."""


@dataclass(frozen=True, kw_only=True)
class Asked:
    """What the table is to hold, beyond each image's label."""

    probabilities: bool = False
    review: float | None = None
    """The share to mark for a person. None leaves it to the model's own rule."""
    rule: Rule | None = None
    """In place of the model's own."""
    to_label: int = 0
    audit: int = 0
    """How many more rows of each kind to ask a person about."""
    flags: Sequence[Positive] = ()
    """With any, the table has a row for each group, which such a label or a review flags."""


class _Tally:
    """What stays in memory of the rows so far: a few numbers each, and NaN for those unknown."""

    def __init__(self, ensemble: Ensemble, origin: Origin, flags: Sequence[Positive]) -> None:
        self.per_class = dict.fromkeys(ensemble.card.classes, 0)
        self.without_label = 0
        self.unreadable = 0
        self.unfamiliar = 0
        self.confidence = array("d")
        self.review = array("b")
        self.misfit = array("b")
        self._measured = Reservoir[tuple[Floats, str]](_MEASURED)
        self._ensemble = ensemble
        self._origin = origin
        self._positives = flags
        self._for_groups: list[tuple[str, bool, float]] = []
        """Where groups are flagged: each image's patient, and if and how surely it is positive."""

    def __len__(self) -> int:
        return len(self.review)

    def add(self, answer: Answer) -> None:
        decision = answer.decision
        self._measured.offer(len(self), partial(self._for_drift, answer))
        for name in decision.labels:
            self.per_class[name] += 1
        self.without_label += not decision.labels
        if decision.unfamiliar:
            self.unfamiliar += 1
        self.confidence.append(decision.confidence)
        self.review.append(decision.review)
        self.misfit.append(bool(decision.misfit))
        if self._positives:
            flag = Flag.of(replace(decision, review=False), self._positives)
            self._for_groups.append((answer.picture.group, *flag))

    def _for_drift(self, answer: Answer) -> tuple[Floats, str]:
        return measures_of(self._ensemble.card, answer), self._origin.group_of(len(self), answer)

    def verdict(self, *, own_labels: bool) -> dict[str, Any]:
        kept = list(self._measured.by_row().values())
        measures, names = [each for each, _ in kept], [name for _, name in kept]
        return verdict(self._ensemble, measures, names, own_labels=own_labels)

    def add_unreadable(self) -> None:
        self.unreadable += 1
        self.confidence.append(math.nan)
        self.review.append(True)
        self.misfit.append(False)
        if self._positives:
            self._for_groups.append(("", *Flag.of(None, self._positives)))

    def groups(self, review: NDArray[np.bool_]) -> list[GroupDecision]:
        patients, called, probabilities = zip(*self._for_groups, strict=True)
        names = self._origin.names(patients)
        if not any(names):
            raise InputError(NO_GROUPS)
        flagged = (review | np.array(called)).tolist()
        return group_decisions(names, list(map(Flag, flagged, probabilities)))

    def answered(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.confidence)

    def to_review(self, share: float | None) -> NDArray[np.bool_]:
        """The model's own choice, or else that share and the images that it could not judge."""
        if share is None:
            return np.array(self.review, dtype=bool)
        answered = self.answered()
        review = ~answered | np.array(self.misfit, dtype=bool)
        count = math.ceil(share * answered.sum() - 1e-9)  # In floats, 0.07 * 100 is above 7.
        review[np.argsort(self.confidence, kind="stable")[:count]] = True
        return review


def write_predictions(
    runner: Runner,
    inputs: Iterable[Input],
    origin: Origin,
    file: IO[str],
    asked: Asked,
    pool: Pool | None,
    advance: Advance,
) -> dict[str, Any]:
    """Rows wait on disk until it is known which to mark. Returns the summary.

    With an empty `pool`, which is filled on the way, the table is a file of labels.
    """
    card = runner.card
    if not card.familiar:
        warn(NO_SUMMARY.format("which images are unfamiliar"))
    columns = columns_of(card)
    if origin.table and not asked.flags and any(mark.answer for mark in origin.marks):
        columns.require_form(origin.table)
    own = _model_columns(columns, asked)
    tally = _Tally(runner.ensemble, origin, asked.flags)
    digests: deque[str] = deque()
    inputs = _noting_digests(inputs, digests)
    with tempfile.TemporaryFile(
        "w+", encoding="utf-8", errors="backslashreplace", newline=""
    ) as spool:
        waiting = csv.DictWriter(spool, [*own, DIGEST], extrasaction="ignore")
        for path, answer in runner.stream(pool.watch(inputs) if pool else inputs, asked.rule):
            if isinstance(answer, UnreadableImage):
                tally.add_unreadable()
                if tally.unreadable <= _NAMED:
                    warn(str(answer))
                cells = {"error": str(answer)}
            else:
                tally.add(answer)
                cells = columns.guess(answer.decision) | _cells(answer.decision)
            if pool:
                pool.add(answer)
            waiting.writerow({"path": spreadsheet_safe(path), DIGEST: digests.popleft(), **cells})
            advance(len(tally))

        review = tally.to_review(asked.review)
        if card.promise:  # A share may add to the rule's images, and takes none away.
            review |= tally.to_review(None)
        spool.seek(0)
        waited = csv.DictReader(spool, list(waiting.fieldnames))
        if asked.flags:
            written = _write_groups(file, waited, tally.groups(review), origin)
        else:
            written = _write_images(file, waited, review, origin, columns, asked, pool)

    if runner.ensemble.task.several:
        written["without_label"] = tally.without_label
    answered = len(tally) - tally.unreadable
    return {
        "images": len(tally),
        "unreadable": tally.unreadable,
        "per_class": tally.per_class,
        "review": None if asked.review is None else int(review.sum()),
        "to_review": int(review.sum()),
        "unfamiliar": tally.unfamiliar / answered if card.familiar and answered else None,
        **tally.verdict(own_labels=asked.rule is None),
        **written,
    }


def _write_images(
    file: IO[str],
    waited: Iterable[dict[str, str]],
    review: NDArray[np.bool_],
    origin: Origin,
    columns: Columns,
    asked: Asked,
    pool: Pool | None,
) -> dict[str, Any]:
    """Returns the paths that wait for an answer."""
    marks = list(origin.marks) or [Mark()] * len(review)
    groups = origin.groups
    if pool:
        _ask(pool, marks, asked)
        groups = pool.names if any(pool.names) else []
    is_for_labels = bool(pool) or any(mark.to_label or mark.audit for mark in marks)
    own = _model_columns(columns, asked)
    header = _header(own, columns.answers, is_for_labels, bool(groups), bool(origin.folder))
    titles, theirs = _carried(origin, header, columns)
    write_row(file, [*header, *titles])
    open_rows: dict[str, list[str]] = {"to_label": [], "audit": []}
    for row, (cells, given) in enumerate(zip(waited, theirs, strict=False)):
        mark = marks[row]
        cells |= columns.cells(mark)
        cells["review"] = truth(review[row])
        cells[RELATIVE_TO] = spreadsheet_safe(str(origin.folder))
        if groups:
            cells["group"] = spreadsheet_safe(groups[row] or "NA")
        write_row(file, [*(cells[name] for name in header), *given])
        if (mark.to_label or mark.audit) and not mark.answer:
            kind = "to_label" if mark.to_label else "audit"
            open_rows[kind].append(spreadsheet_text(cells["path"]))
    return open_rows


def _write_groups(
    file: IO[str], waited: Iterable[dict[str, str]], groups: list[GroupDecision], origin: Origin
) -> dict[str, Any]:
    deciding = {group.row for group in groups}
    paths = {row: cells["path"] for row, cells in enumerate(waited) if row in deciding}
    header, folder = list(GROUP_COLUMNS), []
    if origin.folder:
        header.append(RELATIVE_TO)
        folder.append(spreadsheet_safe(str(origin.folder)))
    write_row(file, header)
    for name, images, flagged, row in groups:
        name = spreadsheet_safe(name or "NA")
        write_row(file, [name, str(images), truth(flagged), paths[row], *folder])
    flagged_groups = sum(group.flagged for group in groups)
    return {"to_label": [], "audit": [], "groups": len(groups), "flagged": flagged_groups}


def _noting_digests(inputs: Iterable[Input], digests: deque[str]) -> Iterator[Input]:
    for shown, opener in inputs:
        digests.append(picture_digest(opener))
        yield shown, opener


def _ask(pool: Pool, marks: list[Mark], asked: Asked) -> None:
    """Mark further rows. The audit is drawn first, so that every image has its chance."""
    audit = pool.audit(marks, asked.audit)
    for row in audit:
        marks[row] = marks[row]._replace(audit=True)
    is_short = len(audit) < asked.audit and not pool.free_for_audit(marks).any()
    to_label = pool.to_label(marks, asked.to_label)
    for row in to_label:
        marks[row] = marks[row]._replace(to_label=True)
    if is_short or len(to_label) < asked.to_label:
        warn(
            f"There are only {len(audit):,} images for the audit and {len(to_label):,} to learn "
            "from. The two share no group, and none has been labelled before."
        )


def _model_columns(columns: Columns, asked: Asked) -> list[str]:
    return [*columns.of_model(asked.probabilities), "error", "novelty", "unfamiliar"]


def _header(
    own: list[str], answers: list[str], is_for_labels: bool, has_groups: bool, has_folder: bool
) -> list[str]:
    if is_for_labels:
        header = [*own, "to_label", "review", "audit", *answers]
    else:
        header = [*own, "review", *answers]
    if has_groups:
        header.append("group")
    if has_folder:
        header.append(RELATIVE_TO)
    return [*header, DIGEST]


def _cells(decision: Decision) -> dict[str, str]:
    """By column, but for the guess and for those that may depend on the other rows."""
    cells = {
        "confidence": f"{decision.confidence:.6f}",
        "agreement": f"{decision.agreement:.6f}",
    }
    for name, probability in decision.probabilities.items():
        cells[f"p_{name}"] = f"{probability:.6f}"
    if decision.novelty is not None:
        cells["novelty"] = f"{decision.novelty:.6f}"
        cells["unfamiliar"] = truth(decision.unfamiliar)
    return cells


def _is_held(path: str) -> bool:
    return held_number(path) is not None


def _carried(
    origin: Origin, ours: Sequence[str], columns: Columns
) -> tuple[list[str], Iterable[list[str]]]:
    """The titles and rows of the user's own columns. A title that is one of ours is changed."""
    given = origin.table
    if given is None:
        return [], repeat([])
    taken = {*map(bare, ours), "tolabel", "audit"}
    # Our own columns are written anew. In a file without `answer`, `label` may be a person's.
    renewed: set[str] = set()
    answers = answer_columns(given) if origin.marks else {}
    if origin.marks and (answers or ANSWER in map(bare, given.header)):
        renewed = {*taken, bare(RELATIVE_TO), *map(bare, columns.of_probabilities)}
    places = set(columns.places(given).values()) if answers else set()
    titles = {}
    for i, title in enumerate(given.header):
        if i in answers and i not in places:  # The answers for a label that this model lacks.
            titles[i] = title
            continue
        if i in places or bare(title) in renewed:
            continue
        is_ours = i == given.paths and (title == "path" or all(map(_is_held, given.column(i))))
        if not is_ours and (title or any(given.column(i))):
            while bare(title) in taken or columns.would_mislead(title):
                title = f"given_{title}"
            titles[i] = spreadsheet_safe(title)
            taken |= {bare(title)} - {""}
    return [*titles.values()], ([spreadsheet_safe(row[i]) for i in titles] for _, row in given.rows)
