"""Write the predictions table for a stream of images."""

import csv
import math
import tempfile
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tailmean._core.progress import Advance, warn
from tailmean._core.text import spreadsheet_safe, spreadsheet_text
from tailmean._dataset.inputs import Input
from tailmean._dataset.listing.predictions_file import RELATIVE_TO
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import bare
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._model.decision import CutOff, Decision
from tailmean._model.ensemble import Card
from tailmean._model.model import NO_SUMMARY
from tailmean._model.runner import Answer, Runner
from tailmean._scoring.adaptation import representatives

COLUMNS = ("path", "label", "confidence", "agreement")
MAX_TO_LABEL = 2000
_NAMED = 20
"""How many unreadable images get a warning of their own."""
_TO_FIND_OUT = 20
"""How many images are suggested for labelling where the estimate of accuracy is in doubt."""
_CANDIDATES = 4000
"""How many images' features are kept, to choose those to label from."""


@dataclass(frozen=True, kw_only=True)
class Asked:
    """What the table is to hold, beyond each image's label."""

    probabilities: bool
    review: float | None
    """The share to mark for a person. None leaves it to the model's own threshold."""
    to_label: int
    cut_off: CutOff | None


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What is known of the images before any is opened."""

    table: Sheet | None
    """The user's table, whose other columns follow ours."""
    folder: Path | None
    """Where their paths start, if a reader of the file could not tell."""
    groups: Sequence[str]
    """Each image's, or none at all."""


class _Reservoir:
    """The features of a uniform sample of the rows so far."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._seen = 0
        self._rng = np.random.default_rng(0)
        self.kept: dict[int, tuple[int, np.ndarray]] = {}

    def add(self, row: int, features: np.ndarray) -> None:
        place = self._seen if self._seen < self._size else int(self._rng.integers(self._seen + 1))
        self._seen += 1
        if place < self._size:
            self.kept[place] = row, features.astype(np.float16)

    def most_telling(self, count: int) -> set[int]:
        if not count or not self.kept:
            return set()
        rows, features = zip(*self.kept.values(), strict=True)
        if count >= len(rows):  # Nothing to choose, which spares a second for importing sklearn.
            return set(rows)
        return {rows[i] for i in representatives(np.stack(features), count)}


class _Tally:
    """What stays in memory of the rows so far: a few numbers each, and NaN for those unknown."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.per_class = dict.fromkeys(classes, 0)
        self.unreadable = 0
        self.unfamiliar = 0
        self.confidence = array("d")
        self.highest_probability = array("d")
        self.novelty = array("d")
        self.review = array("b")
        self.misfit = array("b")
        self.features = _Reservoir(_CANDIDATES)

    def __len__(self) -> int:
        return len(self.review)

    def add(self, answer: Answer) -> None:
        decision = answer.decision
        self.features.add(len(self), answer.outputs.features.numpy())
        self.per_class[decision.label] += 1
        if decision.unfamiliar:
            self.unfamiliar += 1
        self.confidence.append(decision.confidence)
        self.highest_probability.append(max(decision.probabilities.values()))
        self.novelty.append(math.nan if decision.novelty is None else decision.novelty)
        self.review.append(decision.review)
        self.misfit.append(bool(decision.misfit))

    def add_unreadable(self) -> None:
        self.unreadable += 1
        for figures in (self.confidence, self.highest_probability, self.novelty):
            figures.append(math.nan)
        self.review.append(True)
        self.misfit.append(False)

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
    advance: Advance,
) -> dict[str, Any]:
    """Rows wait on disk until it is known which to mark. Returns the summary."""
    card = runner.card
    rule = replace(runner.rule, cut_off=asked.cut_off)
    header = _header(card.classes, asked, origin)
    tally = _Tally(card.classes)
    with tempfile.TemporaryFile(
        "w+", encoding="utf-8", errors="backslashreplace", newline=""
    ) as spool:
        waiting = csv.DictWriter(spool, header, extrasaction="ignore")
        for path, answer in runner.stream(inputs, rule):
            if isinstance(answer, UnreadableImage):
                tally.add_unreadable()
                if tally.unreadable <= _NAMED:
                    warn(str(answer))
                cells = {"error": str(answer)}
            else:
                tally.add(answer)
                cells = _cells(answer.decision)
            waiting.writerow({"path": spreadsheet_safe(path), **cells})
            advance(len(tally))

        review = tally.to_review(asked.review)
        doubt = _doubt(card, np.asarray(tally.novelty)[tally.answered()], asked)
        suggested = _TO_FIND_OUT if doubt else 0
        chosen = tally.features.most_telling(asked.to_label or suggested)

        titles, theirs = _carried(origin.table, header)
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*header, *titles])
        spool.seek(0)
        to_label = []
        for row, (cells, own) in enumerate(
            zip(csv.DictReader(spool, header), theirs, strict=False)
        ):
            cells["review"] = _truth(review[row])
            cells["to_label"] = _truth(row in chosen)
            cells[RELATIVE_TO] = spreadsheet_safe(str(origin.folder))
            if origin.groups:
                cells["group"] = spreadsheet_safe(origin.groups[row])
            writer.writerow([*(cells[name] for name in header), *own])
            if row in chosen:
                to_label.append(spreadsheet_text(cells["path"]))

    highest = np.asarray(tally.highest_probability)[tally.answered()]
    return {
        "images": len(tally),
        "unreadable": tally.unreadable,
        "per_class": tally.per_class,
        "review": None if asked.review is None else int(review.sum()),
        "to_review": int(review.sum()),
        "estimated_accuracy": float((highest >= card.threshold).mean()) if len(highest) else None,
        "unfamiliar": tally.unfamiliar / len(highest) if card.familiar and len(highest) else None,
        "estimate_reliable": not doubt,
        "doubt": doubt,
        "to_label": to_label,
    }


def _header(classes: Sequence[str], asked: Asked, origin: Origin) -> list[str]:
    header = list(COLUMNS)
    if asked.probabilities:
        header += [f"p_{name}" for name in classes]
    header += ["error", "novelty", "unfamiliar"]
    if asked.to_label:
        header.append("to_label")
    header.append("review")
    if origin.groups:
        header.append("group")
    if origin.folder:
        header.append(RELATIVE_TO)
    return header


def _cells(decision: Decision) -> dict[str, str]:
    """By column, but for those that may depend on the other rows."""
    cells = {
        "label": spreadsheet_safe(decision.label),
        "confidence": f"{decision.confidence:.6f}",
        "agreement": f"{decision.agreement:.6f}",
    }
    for name, probability in decision.probabilities.items():
        cells[f"p_{name}"] = f"{probability:.6f}"
    if decision.novelty is not None:
        cells["novelty"] = f"{decision.novelty:.6f}"
        cells["unfamiliar"] = _truth(decision.unfamiliar)
    return cells


def _truth(value: object) -> str:
    return "true" if value else "false"


def _doubt(card: Card, novelties: np.ndarray, asked: Asked) -> str | None:
    """Why the estimate is not to be believed, if it is not."""
    if not card.familiar:
        warn(NO_SUMMARY.format("which images are unfamiliar, or when its estimate holds"))
        return "the model is of format 1"
    if asked.cut_off:
        return "it knows nothing of --threshold"
    return card.familiar.doubt(novelties)


def _carried(given: Sheet | None, ours: Sequence[str]) -> tuple[list[str], Iterable[list[str]]]:
    """The titles and rows of the user's own columns. A title that is one of ours is changed."""
    if given is None:
        return [], repeat([])
    taken = {*map(bare, ours), "tolabel"}
    titles = {}
    for i, title in enumerate(given.header):
        if (title, i) != ("path", given.paths) and (title or any(given.column(i))):
            while bare(title) in taken:
                title = f"given_{title}"
            titles[i] = spreadsheet_safe(title)
            taken |= {bare(title)} - {""}
    return [*titles.values()], ([spreadsheet_safe(row[i]) for i in titles] for _, row in given.rows)
