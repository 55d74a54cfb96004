"""One person's way through a file of labels: the audit, and then rounds of images that teach."""

import hashlib
import math
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import compress
from typing import Any

import numpy as np
from PIL import Image

from tailmean._core.errors import InputError
from tailmean._core.manifest import ABSENT, PRESENT, UNKNOWN
from tailmean._core.progress import say, warn
from tailmean._core.scale import EACH_IMAGE
from tailmean._core.text import count
from tailmean._dataset.listing.labels import is_missing
from tailmean._dataset.listing.predictions_file import UNSURE, Mark
from tailmean._dataset.names import match_classes
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.usual import sounds_unlabelled
from tailmean._model.card import Card
from tailmean._model.flagging import named_groups
from tailmean._scoring.metrics import in_any
from tailmean._site import planning
from tailmean._site.audit import OTHER_CLASS, Sample
from tailmean._site.labels_file import LabelsFile
from tailmean._site.origin import picture_digest
from tailmean._site.pool import Aim, Pool
from tailmean._task.table import TASKS

_ROUND = 10
_MOST_ROUNDS = 20
_LONGEST_CLASS = 100


class Labelling:
    """`to_label` and `audit` are how many rows of each kind the file is to have in the end.

    Where the pool's aim has a sensitivity, the audit grows beyond that until it has enough.
    `pool` holds the file's images. It may be None where all rows are marked and there is no aim.
    """

    def __init__(
        self, file: LabelsFile, card: Card, pool: Pool | None, to_label: int, audit: int
    ) -> None:
        self._file = file
        self._card = card
        self._task = TASKS[card.task]
        self._pool = pool
        self._aim = pool.aim if pool else Aim()
        self._to_label = to_label
        self._lock = threading.Lock()
        self._undoable: list[tuple[str, list[int]]] = []
        """Each answer's key and the rows that it led to. The file does not keep their order."""
        is_other = in_any(file.columns.labels(file.marks) == OTHER_CLASS)
        self._added = list(dict.fromkeys(mark.answer for mark in compress(file.marks, is_other)))

        # In random order, so that an unfinished audit is a random sample too.
        self._turns = np.argsort(np.random.default_rng(0).permutation(len(file.marks)))
        self._cases = np.arange(len(file.marks))
        """[row] the first of the rows that are shown together."""
        if pool and self._aim.per == "group":
            self._cases = named_groups(pool.names)
            _require_whole_groups(file, pool)
        if (plan := self._plan()) and not plan.possible:
            raise InputError(plan.message)
        if pool:
            self._draw_audit(pool, audit)
        marks = file.marks
        self._asked: dict[str, int] = {}
        """Each row under its key, in the order of asking."""
        asked = self._in_turn(r for r, mark in enumerate(marks) if mark.audit or mark.to_label)
        self._ask(sorted(asked, key=lambda row: (not marks[row].answer, marks[row].to_label)))
        self._ask_more_if_due()

    def _draw_audit(self, pool: Pool, audit: int) -> None:
        file, to_label = self._file, self._to_label
        if audit and to_label and pool.readable < audit + to_label:
            audit = round(pool.readable * audit / (audit + to_label))
            self._to_label = pool.readable - audit
            say(f"Note: The site has only {count(pool.readable)}, so {audit:,} are for the audit.")
        missing = audit - sum(mark.audit for mark in file.marks)
        if missing > 0:
            rows = pool.audit(file.marks, missing).tolist()
            file.change({row: file.marks[row]._replace(audit=True) for row in rows})
            if len(rows) < missing and not pool.free_for_audit(file.marks).any():
                warn(f"The audit has {missing - len(rows):,} images too few: no others are free.")

    def state(self) -> dict[str, Any]:
        """What the page shows. It holds neither the model's guess nor a file's name."""
        with self._lock:
            return self._state()

    def answer(
        self, key: str, label: str | Sequence[str] | None, unknown: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Give that image its class, or the list of all its labels. None is "unsure".

        Of several labels, some may be left `unknown`.
        """
        with self._lock:
            if key not in self._asked:
                raise InputError("That answer was not saved: its image is no longer asked about.")
            if self._answer_to(key):
                raise InputError("That answer was not saved: its image has one, from another tab.")
            row, answer = self._asked[key], UNSURE if label is None else self._said(label, unknown)
            self._file.change({row: self._file.marks[row].saying(answer)})
            led_to: list[int] = []
            self._undoable.append((key, led_to))
            led_to += self._ask_more_if_due()
            return self._state()

    def _said(self, label: str | Sequence[str], unknown: Sequence[str]) -> str | dict[str, int]:
        classes = self._card.classes
        if isinstance(label, str) == self._task.several:
            raise InputError("That answer was not saved: it is for another model. Reload the page.")
        for name in [label] if isinstance(label, str) else [*label, *unknown]:
            if name not in (*classes, *self._added):
                raise InputError(f"That answer was not saved: there is no class '{name}'.")
        if isinstance(label, str):
            return label
        truths = dict.fromkeys(classes, ABSENT) | dict.fromkeys(label, PRESENT)
        return truths | dict.fromkeys(unknown, UNKNOWN)

    def add_class(self, name: str) -> dict[str, Any]:
        """Offer a class that the model lacks. The file keeps it once an image has that answer."""
        name, card = " ".join(name.split()), self._card
        if self._task.ordered:
            raise InputError(f"'{name}' has no place among this model's grades.")
        if self._task.several:
            raise InputError("A model of several labels gains none at a site. Train it again.")
        if not name.isprintable() or len(name) > _LONGEST_CLASS:
            raise InputError(f"A class's name is plain text of up to {_LONGEST_CLASS} characters.")
        if not name.strip("?？") or is_missing(name) or sounds_unlabelled(name):
            raise InputError(f"'{name}' would be read as no label. Give the class another name.")
        with self._lock:
            known = [*card.classes, *self._added]
            if (same := match_classes([name], known, card.aliases)[0]) >= 0:
                raise InputError(f"There is such a class already: '{known[same]}'.")
            self._added.append(name)
            return self._state()

    def undo(self, key: str) -> dict[str, Any]:
        """Take back the latest answer, which must be that image's, and the rows it led to."""
        with self._lock:
            if key != self._latest():
                raise InputError(
                    "That is not the latest answer: another tab or a restart came since."
                )
            row, (_, led_to) = self._asked[key], self._undoable[-1]
            withdrawn = dict.fromkeys(led_to, Mark())
            self._file.change(withdrawn | {row: self._file.marks[row].saying("")})
            self._asked = {key: row for key, row in self._asked.items() if row not in withdrawn}
            self._undoable.pop()
            return self._state()

    def finish(self) -> None:
        """Raises unless every image is answered, and the file holds those answers."""
        with self._lock:
            self._file.require_saved()
            if self._open() is not None:
                raise InputError("This is not finished: an image still waits for its answer.")

    def summary(self) -> dict[str, Any]:
        """The counts of `state`, how many rows of each kind have a label, and any plan."""
        state, plan = self.state(), self._plan()
        labelled = [mark for mark in self._file.marks if mark.has_label]
        audited = sum(mark.audit for mark in labelled)
        counts = {key: state[key] for key in ("answered", "unsure", "total")}
        return counts | {
            "to_learn": len(labelled) - audited,
            "audited": audited,
            "plan": plan and asdict(plan),
        }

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

    def _in_turn(self, rows: Iterable[int]) -> list[int]:
        """In random order, but each group's together where those are the cases."""
        return sorted(rows, key=lambda row: (self._turns[self._cases[row]], self._turns[row]))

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
        return self._undoable[-1][0] if self._undoable else None

    def _still_to_choose(self) -> int:
        return max(0, self._to_label - sum(mark.to_label for mark in self._file.marks))

    def _plan(self) -> planning.Plan | None:
        pool, aim, marks = self._pool, self._aim, self._file.marks
        if pool is None or not aim.positives or aim.sensitivity is None:
            return None
        in_audit = np.array([mark.audit for mark in marks])
        is_open = in_audit & [not mark.answer for mark in marks]
        done = in_audit & ~np.isin(self._cases, self._cases[is_open])
        labels = self._file.columns.labels(marks)
        sample = Sample(labels[done], pool.groups[done], self._cases[done])
        site = in_audit | pool.free_for_audit(marks)
        groups, waiting = pool.groups[site], pool.groups[site & ~done]
        return planning.plan_for_all(
            sample, aim.positives, aim.sensitivity, aim.per, groups, waiting
        )

    def _ask_more_if_due(self) -> list[int]:
        """Mark and ask about the audit's next case, or else a round. Returns those rows."""
        if self._open() is not None or not self._pool:
            return []
        marks, plan = self._file.marks, self._plan()
        if plan and not plan.possible:  # Rounds would take groups from the audit of a lower aim.
            return []
        if plan and not plan.enough:
            rows, mark = self._pool.one_more(marks).tolist(), Mark(audit=True)
        else:
            rows, mark = self._round(self._pool), Mark(to_label=True)
        if rows:
            self._file.change(dict.fromkeys(rows, mark))
            self._ask(self._in_turn(rows))
        return rows

    def _round(self, pool: Pool) -> list[int]:
        size = min(max(_ROUND, math.ceil(self._to_label / _MOST_ROUNDS)), self._still_to_choose())
        rows = pool.to_label(self._file.marks, size).tolist() if size else []
        if len(rows) < size:
            warn("No more images are free to learn from: the others are in the audit's groups.")
            self._to_label -= self._still_to_choose() - len(rows)
        return rows

    def _state(self) -> dict[str, Any]:
        answers, latest = list(map(self._answer_to, self._asked)), self._latest()
        first, plan = self._open(), self._plan()
        to_choose = self._still_to_choose() if plan is None or plan.possible else 0
        state: dict[str, Any] = {
            "classes": list(self._card.classes),
            "open": first,
            "latest": latest and {"image": latest, "answer": self._answer_to(latest)},
            "answered": sum(map(bool, answers)),
            "unsure": answers.count(UNSURE),
            "total": len(answers) + to_choose,
        }
        if self._task.ordered:
            state["ordered"] = True
        if self._task.several:
            state["several"] = True
        if self._added:
            state["added"] = list(self._added)
        if plan:
            state["plan"] = plan.message
        if first and self._aim.per == "group":
            state["together"] = [
                {"image": key, "answer": self._answer_to(key)}
                for key, row in self._asked.items()
                if self._cases[row] == self._cases[self._asked[first]]
            ]
        return state


def _require_whole_groups(file: LabelsFile, pool: Pool) -> None:
    """To add their other images would not do: a large group was the likelier to be drawn."""
    if lacking := int(pool.lacking(file.marks).sum()):
        raise InputError(
            f"The audit of {file.path} was not drawn in whole groups: it lacks {count(lacking)} of "
            "its groups. Leave out --per group, or give another --out."
        )
