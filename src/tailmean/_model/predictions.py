"""Write the predictions table for a stream of images."""

import csv
import math
import tempfile
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import IO, Any

import numpy as np

from tailmean._core.progress import Advance, warn
from tailmean._core.text import spreadsheet_safe, spreadsheet_text
from tailmean._dataset.inputs import Input
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import bare
from tailmean._model.model import NO_SUMMARY, Model
from tailmean._scoring.adaptation import representatives

COLUMNS = ("path", "label", "confidence", "agreement")
MAX_TO_LABEL = 2000
_NAMED, _TO_FIND_OUT, _CANDIDATES = 20, 20, 4000


@dataclass(frozen=True, kw_only=True)
class Asked:
    """What the table is to hold, beyond each image's label."""

    probabilities: bool
    review: float | None
    """The share to mark for a person. None leaves it to the model's own threshold."""
    to_label: int
    cut_off: tuple[int, float] | None
    """Of two classes, one and the probability from which it is the answer."""


class _Reservoir:
    """The features of a uniform sample of the rows so far."""

    def __init__(self, size: int) -> None:
        self._size, self._seen, self._rng = size, 0, np.random.default_rng(0)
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
        return {rows[i] for i in representatives(np.stack(features), count)}


def write_predictions(
    model: Model,
    inputs: Iterable[Input],
    given: Sheet | None,
    file: IO[str],
    asked: Asked,
    advance: Advance,
) -> dict[str, Any]:
    """Rows wait on disk until it is known which to mark; memory holds three numbers an image.

    `given` is the user's table, whose other columns follow ours.
    """
    card, counts = model._card, dict.fromkeys(model.classes, 0)
    extra = [f"p_{name}" for name in card.classes] if asked.probabilities else []
    figures, reservoir, unreadable = array("d"), _Reservoir(_CANDIDATES), 0
    with tempfile.TemporaryFile(
        "w+", encoding="utf-8", errors="backslashreplace", newline=""
    ) as spool:
        waiting = csv.writer(spool)
        for row, (path, outputs, error) in enumerate(model._answers(inputs)):
            if outputs is None:
                unreadable += 1
                if unreadable <= _NAMED:
                    warn(str(error))
                figures.extend([math.nan] * 3)
                waiting.writerow([spreadsheet_safe(path), *[""] * (3 + len(extra)), str(error)])
            else:
                p = outputs.logits.softmax(-1).numpy()
                label = int(p.argmax())
                if asked.cut_off:
                    positive, threshold = asked.cut_off
                    label = positive if p[positive] >= threshold else 1 - positive
                counts[card.classes[label]] += 1
                figures.extend([p[label], p.max(), float(outputs.novelty)])
                reservoir.add(row, outputs.features.numpy())
                # With two classes, the members that disagree with one answer give the other.
                agreement = abs((label != p.argmax()) - float(outputs.agreement))
                numbers = [f"{v:.6f}" for v in (p[label], agreement, *p[: len(extra)])]
                waiting.writerow(
                    [*map(spreadsheet_safe, (path, card.classes[label])), *numbers, ""]
                )
            advance(row + 1)

        confidence, highest, novelty = np.asarray(figures).reshape(-1, 3).T
        read = ~np.isnan(confidence)
        unfamiliar = novelty > (card.familiar.limit if card.familiar else math.inf)
        review = ~read
        if asked.review is None:
            review |= unfamiliar | (confidence < card.threshold)
        else:
            share = math.ceil(asked.review * read.sum() - 1e-9)
            review[np.argsort(confidence, kind="stable")[:share]] = True
        doubt = _doubt(model, novelty[read], asked)
        chosen = reservoir.most_telling(asked.to_label or _TO_FIND_OUT * bool(doubt))

        # Released columns keep their places, so `review` is among them only when it is asked for.
        first = [*COLUMNS, *extra, *["review"] * (asked.review is not None), "error"]
        header = [*first, "novelty", "unfamiliar", *["to_label"] * bool(asked.to_label)]
        header += ["review"] * (asked.review is None)
        titles, theirs = _carried(given, header)
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*header, *titles])
        spool.seek(0)
        to_label = []
        for row, (cells, own) in enumerate(zip(csv.reader(spool), theirs, strict=False)):
            known = not np.isnan(novelty[row])
            marks = {
                "review": review[row],
                "to_label": row in chosen,
                "unfamiliar": unfamiliar[row],
            }
            late = {name: str(mark).lower() for name, mark in marks.items()} | {"error": cells[-1]}
            late |= (
                {"novelty": f"{novelty[row]:.6f}"} if known else {"novelty": "", "unfamiliar": ""}
            )
            writer.writerow([*cells[:-1], *(late[name] for name in header[len(cells) - 1 :]), *own])
            to_label += [spreadsheet_text(cells[0])] * (row in chosen)

    return {
        "images": len(read),
        "unreadable": unreadable,
        "per_class": counts,
        "review": None if asked.review is None else int(review.sum()),
        "to_review": int(review.sum()),
        "estimated_accuracy": float((highest[read] >= card.threshold).mean())
        if read.any()
        else None,
        "unfamiliar": float(unfamiliar[read].mean()) if card.familiar and read.any() else None,
        "estimate_reliable": not doubt,
        "doubt": doubt,
        "to_label": to_label,
    }


def _doubt(model: Model, novelties: np.ndarray, asked: Asked) -> str | None:
    """Why the estimate is not to be believed, if it is not."""
    if not model._card.familiar:
        warn(NO_SUMMARY.format("which images are unfamiliar, or when its estimate holds"))
        return "the model is of format 1"
    if asked.cut_off:
        return "it knows nothing of --threshold"
    return model._card.familiar.doubt(novelties)


def _carried(given: Sheet | None, ours: Sequence[str]) -> tuple[list[str], Iterable[list[str]]]:
    """The titles and rows of the user's own columns. A title that is one of ours is changed."""
    if given is None:
        return [], repeat([])
    taken, titles = {*map(bare, ours), "tolabel"}, {}
    for i, title in enumerate(given.header):
        if (title, i) != ("path", given.paths) and (title or any(given.column(i))):
            while bare(title) in taken:
                title = f"given_{title}"
            titles[i] = spreadsheet_safe(title)
            taken |= {bare(title)} - {""}
    return [*titles.values()], ([spreadsheet_safe(row[i]) for i in titles] for _, row in given.rows)
