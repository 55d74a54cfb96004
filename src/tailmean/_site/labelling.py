"""One person's way through a file of labels: the audit, and then rounds of images that teach."""

import hashlib
import math
import os
import threading
from typing import Any

import numpy as np
from PIL import Image

from tailmean._core.errors import InputError
from tailmean._core.progress import say, warn
from tailmean._core.scale import EACH_IMAGE
from tailmean._core.text import count
from tailmean._dataset.listing.predictions_file import UNSURE
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._model.card import Card
from tailmean._site.labels_file import LabelsFile
from tailmean._site.origin import picture_digest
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
        self._undoable: list[str] = []  # The file does not say in which order it was answered.

        if pool and audit and to_label and pool.readable < audit + to_label:
            audit = round(pool.readable * audit / (audit + to_label))
            self._to_label = pool.readable - audit
            say(f"Note: The site has only {count(pool.readable)}, so {audit:,} are for the audit.")
        missing = audit - sum(mark.audit for mark in file.marks)
        if pool and missing > 0:
            rows = pool.audit(file.marks, missing).tolist()
            file.change({row: file.marks[row]._replace(audit=True) for row in rows})
            if len(rows) < missing:
                warn(f"The audit has {missing - len(rows):,} images too few: no others are free.")
        # In random order, so that an unfinished audit is a random sample too.
        order = np.random.default_rng(0).permutation(len(file.marks)).tolist()
        marks = file.marks
        self._asked: dict[str, int] = {}
        """Each row under its key, in the order of asking."""
        asked = [row for row in order if marks[row].audit or marks[row].to_label]
        self._ask(sorted(asked, key=lambda row: (not marks[row].answer, marks[row].to_label)))
        self._start_a_round_if_due()

    def state(self) -> dict[str, Any]:
        """What the page shows. It holds neither the model's guess nor a file's name."""
        with self._lock:
            return self._state()

    def answer(self, key: str, label: str | None) -> dict[str, Any]:
        """Give that image its class. None is "unsure"."""
        with self._lock:
            if key not in self._asked:
                raise InputError("That answer was not saved: its image is no longer asked about.")
            if self._answer_to(key):
                raise InputError("That answer was not saved: its image has one, from another tab.")
            if label is not None and label not in self._card.classes:
                raise InputError(f"That answer was not saved: there is no class '{label}'.")
            self._set(key, UNSURE if label is None else label)
            self._undoable.append(key)
            self._start_a_round_if_due()
            return self._state()

    def undo(self, key: str) -> dict[str, Any]:
        """Take back the latest answer, which must be that image's."""
        with self._lock:
            if key != self._latest():
                raise InputError(
                    "That is not the latest answer: another tab or a restart came since."
                )
            self._set(key, "")
            self._undoable.pop()
            return self._state()

    def finish(self) -> None:
        """Raises unless every image is answered, and the file holds those answers."""
        with self._lock:
            self._file.require_saved()
            if self._open() is not None:
                raise InputError("This is not finished: an image still waits for its answer.")

    def summary(self) -> dict[str, int]:
        """The counts of `state`, and how many rows of each kind have a label."""
        state = self.state()
        labelled = [mark for mark in self._file.marks if mark.has_label]
        audited = sum(mark.audit for mark in labelled)
        counts = {key: state[key] for key in ("answered", "unsure", "total")}
        return counts | {"to_learn": len(labelled) - audited, "audited": audited}

    def picture(self, key: str) -> Image.Image | None:
        """As the model sees it, but at its own size. None for any image that was not asked for."""
        if (row := self._asked.get(key)) is None:
            return None
        shown, opener = self._file.inputs[row]
        picture = opener(self._card.scale)
        if picture.info.get("misfit"):
            picture = opener(EACH_IMAGE)
        if picture_digest(opener) != self._file.digests[row]:
            raise UnreadableImage(shown, "its file has changed. Start tailmean label again.")
        return picture

    def _ask(self, rows: list[int]) -> None:
        """The page knows an image by a key, which gives nothing away and outlasts a restart.

        No other picture has that key, and neither has the same one in another file of labels.
        """
        file = self._file.path.resolve()
        for row in rows:
            key = f"{file}\0{self._file.inputs[row][0]}\0{self._file.digests[row]}"
            key = hashlib.sha256(os.fsencode(key)).hexdigest()
            while key in self._asked:  # A table may list an image twice.
                key += "0"
            self._asked[key] = row

    def _answer_to(self, key: str) -> str:
        return self._file.marks[self._asked[key]].answer

    def _open(self) -> str | None:
        return next((key for key in self._asked if not self._answer_to(key)), None)

    def _latest(self) -> str | None:
        return self._undoable[-1] if self._undoable else None

    def _set(self, key: str, answer: str) -> None:
        row = self._asked[key]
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
            self._ask(rows)
        if len(rows) < size:
            warn("No more images are free to learn from: the others are in the audit's groups.")
            self._to_label = 0

    def _state(self) -> dict[str, Any]:
        answers, latest = list(map(self._answer_to, self._asked)), self._latest()
        return {
            "classes": list(self._card.classes),
            "open": self._open(),
            "latest": latest and {"image": latest, "answer": self._answer_to(latest)},
            "answered": sum(map(bool, answers)),
            "unsure": answers.count(UNSURE),
            "total": len(answers) + self._still_to_choose(),
        }
