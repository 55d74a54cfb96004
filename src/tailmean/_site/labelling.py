"""One person's way through a file of labels: the audit, and then rounds of images that teach."""

import math
import threading
from typing import Any

import numpy as np
from PIL import Image

from tailmean._core.errors import InputError
from tailmean._core.progress import warn
from tailmean._core.scale import EACH_IMAGE
from tailmean._dataset.listing.predictions_file import UNSURE
from tailmean._model.ensemble import Card
from tailmean._site.labels_file import LabelsFile
from tailmean._site.pool import Pool

_ROUND = 10
_MOST_ROUNDS = 20


class Labelling:
    """`to_label` and `audit` are how many rows of each kind the file is to have in the end.

    `pool` holds the file's images. It may be None where all those rows are marked already.
    """

    def __init__(
        self, file: LabelsFile, card: Card, pool: Pool | None, to_label: int, audit: int
    ) -> None:
        self._file = file
        self._card = card
        self._pool = pool
        self._to_label = to_label
        self._lock = threading.Lock()
        self._undoable: list[int] = []  # The file does not say in which order it was answered.

        missing = audit - sum(mark.audit for mark in file.marks)
        if pool and missing > 0:
            rows = pool.audit(file.marks, missing).tolist()
            file.change({row: file.marks[row]._replace(audit=True) for row in rows})
            if len(rows) < missing:
                warn(f"The audit has {missing - len(rows):,} images too few: no others are free.")
        # In random order, so that an unfinished audit is a random sample too.
        order = np.random.default_rng(0).permutation(len(file.marks)).tolist()
        marks = file.marks
        # The page knows an image by its place in this list, which gives nothing away.
        self._asked = [row for row in order if marks[row].audit or marks[row].to_label]
        self._asked.sort(key=lambda row: (not marks[row].answer, marks[row].to_label))
        self._start_a_round_if_due()

    def state(self) -> dict[str, Any]:
        """What the page shows. It holds neither the model's guess nor a file's name."""
        with self._lock:
            return self._state()

    def answer(self, place: int, label: int | None) -> dict[str, Any]:
        """Give the open image the class of that index. None is "unsure"."""
        with self._lock:
            if place != self._open():
                raise InputError("That image has been answered, perhaps in another tab.")
            if label is not None and not 0 <= label < len(self._card.classes):
                raise InputError(f"There is no class number {label}.")
            self._set(place, UNSURE if label is None else self._card.classes[label])
            self._undoable.append(place)
            self._start_a_round_if_due()
            return self._state()

    def undo(self, place: int) -> dict[str, Any]:
        """Take back the latest answer, which must be that image's."""
        with self._lock:
            if place != self._latest():
                raise InputError("That is not the latest answer, perhaps because of another tab.")
            self._set(place, "")
            self._undoable.pop()
            return self._state()

    def picture(self, place: int) -> Image.Image | None:
        """As the model sees it, but at its own size. None for any image that was not asked for."""
        if not 0 <= place < len(self._asked):
            return None
        _, opener = self._file.inputs[self._asked[place]]
        picture = opener(self._card.scale)
        return opener(EACH_IMAGE) if picture.info.get("misfit") else picture

    def _answers(self) -> list[str]:
        return [self._file.marks[row].answer for row in self._asked]

    def _open(self) -> int | None:
        return next((place for place, answer in enumerate(self._answers()) if not answer), None)

    def _latest(self) -> int | None:
        return self._undoable[-1] if self._undoable else None

    def _set(self, place: int, answer: str) -> None:
        row = self._asked[place]
        self._file.change({row: self._file.marks[row]._replace(answer=answer)})

    def _still_to_choose(self) -> int:
        return max(0, self._to_label - sum(mark.to_label for mark in self._file.marks))

    def _start_a_round_if_due(self) -> None:
        if self._open() is not None or not self._still_to_choose() or not self._pool:
            return
        marks = self._file.marks
        size = min(max(_ROUND, math.ceil(self._to_label / _MOST_ROUNDS)), self._still_to_choose())
        rows = self._pool.to_label(marks, size).tolist()
        if rows:
            self._file.change({row: marks[row]._replace(to_label=True) for row in rows})
            self._asked += rows
        if len(rows) < size:
            warn("No more images are free to learn from: the others are in the audit's groups.")
            self._to_label = 0

    def _state(self) -> dict[str, Any]:
        answers, latest = self._answers(), self._latest()
        return {
            "classes": list(self._card.classes),
            "open": self._open(),
            "latest": None if latest is None else {"image": latest, "answer": answers[latest]},
            "answered": sum(map(bool, answers)),
            "unsure": answers.count(UNSURE),
            "total": len(answers) + self._still_to_choose(),
        }
