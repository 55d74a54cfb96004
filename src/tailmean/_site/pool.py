"""The images of a site that a person could be asked about, and the choice among them."""

import hashlib
import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress

import numpy as np
from PIL import Image

from tailmean._core.arguments import Per
from tailmean._core.errors import InputError
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows, short_digests
from tailmean._core.progress import warn
from tailmean._dataset.groups.links import merge_groups
from tailmean._dataset.inputs import Input
from tailmean._dataset.likeness import sketch, version_numbers
from tailmean._dataset.listing.predictions_file import Mark
from tailmean._dataset.names import name_key
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.pictures.sources import Unopened
from tailmean._model.ensemble import Ensemble
from tailmean._model.flagging import NO_GROUPS
from tailmean._model.known_groups import known_by_id
from tailmean._model.labelled import Mask
from tailmean._model.runner import Answer
from tailmean._scoring.adaptation import from_labels
from tailmean._scoring.asking import draw_audit, draw_groups, round_for
from tailmean._site.columns import columns_of
from tailmean._site.origin import Origin
from tailmean._site.reservoir import Reservoir
from tailmean._task.positive import Positive

MAX_ASKED = 2000
"""Of each kind."""
_CANDIDATES = 4000
"""How many images' features are kept, to choose those that teach from."""
_MANY = 0.1
"""A share of a site that an audit cannot pass over without a word."""

Look = tuple[Floats, Floats]
"""An image's logits before any lesson, and its features."""


@dataclass(frozen=True, kw_only=True)
class Aim:
    """The rule that the labels are for, as far as it is known."""

    per: Per = "image"
    positives: tuple[Positive, ...] = ()
    sensitivity: float | None = None


class Pool:
    """It fills as the images go through the model: `watch` the inputs, and `add` each answer."""

    def __init__(self, ensemble: Ensemble, origin: Origin, aim: Aim | None = None) -> None:
        self.aim = aim or Aim()
        self._has_warned = False
        self._ensemble = ensemble
        self._origin = origin
        self._asked = {row for row, mark in enumerate(origin.marks) if mark.to_label or mark.answer}
        self._digests = array("q")
        self._readable = array("b")
        self._seed = hashlib.sha256()
        self._candidates = Reservoir[Look](_CANDIDATES)
        self._of_asked: dict[int, Look] = {}
        self._patients: list[str] = []
        self._sketches: list[bytes] = []

    def watch(self, inputs: Iterable[Input]) -> Iterator[Input]:
        for shown, opener in inputs:
            digest = 0
            if isinstance(opener, Unopened):
                with suppress(UnreadableImage):
                    digest = int(short_digests([opener.source.digest(opener.path)])[0])
            self._digests.append(digest)
            self._seed.update(digest.to_bytes(8, signed=True))
            yield shown, opener

    def add(self, answer: Answer | UnreadableImage) -> None:
        row = len(self._readable)
        self._readable.append(isinstance(answer, Answer))
        if not isinstance(answer, Answer):
            self._patients.append("")
            return
        self._patients.append(answer.picture.group)
        self._sketches.append(sketch(Image.fromarray(answer.picture.pixels)))
        if row in self._asked:
            self._of_asked[row] = self._look(answer)
        else:
            self._candidates.offer(row, partial(self._look, answer))

    def _look(self, answer: Answer) -> Look:
        features = answer.outputs.features
        logits = self._ensemble.before_lesson(answer.outputs.unadapted, features)
        return logits.copy(), features.astype(np.float16)  # A view would keep its whole batch.

    @property
    def readable(self) -> int:
        return sum(self._readable)

    def audit(self, marks: Sequence[Mark], count: int, among: Mask | bool = True) -> Rows:
        """Up to `count` more rows at random, of groups that teach nothing. The files seed it.

        Whole groups are as many as have that number on average. To stop at the number itself would
        favour large groups.
        """
        in_audit = _in_audit(marks)
        if self.aim.per == "group" and count:
            size = len(marks) / len(np.unique(self.groups))
            wanted = math.ceil((count + in_audit.sum()) / size - 1e-9)
            return self.whole_groups(marks, wanted - len(np.unique(self.groups[in_audit])), among)
        free = self._free_to_draw(marks, count) & among
        # An audit that grows takes another half of the groups.
        return draw_audit(self.groups, free, count, self._seed_number + int(in_audit.sum()))

    def whole_groups(self, marks: Sequence[Mark], count: int, among: Mask | bool = True) -> Rows:
        """The rows of up to `count` more groups at random, all of whose images are `among`."""
        in_audit = _in_audit(marks)
        free = self._free_to_draw(marks, count)
        free &= ~self._with_their_groups(in_audit | np.logical_not(among))
        seed = self._seed_number + int(in_audit.sum())
        return draw_groups(self.groups, free, max(count, 0), seed)

    def one_more(self, marks: Sequence[Mark]) -> Rows:
        """The rows of the audit's next case. Images come from half of the groups at first."""
        if self.aim.per == "group":
            return self.whole_groups(marks, 1)
        in_audit = _in_audit(marks)
        free = self._free_to_draw(marks, 1) | in_audit
        rows = draw_audit(self.groups, free, int(in_audit.sum()) + 1, self._seed_number)
        return rows[~in_audit[rows]][:1]

    def free_for_audit(self, marks: Sequence[Mark]) -> Mask:
        return np.array(self._readable, bool) & ~_in_audit(marks) & ~self._teaching(marks)

    def lacking(self, marks: Sequence[Mark]) -> Mask:
        """The rows that the audit's groups have outside it."""
        in_audit = _in_audit(marks)
        return np.array(self._readable, bool) & self._with_their_groups(in_audit) & ~in_audit

    def _teaching(self, marks: Sequence[Mark]) -> Mask:
        return self._with_their_groups(_was_asked(marks) & ~_in_audit(marks) | self._has_taught)

    def _free_to_draw(self, marks: Sequence[Mark], count: int) -> Mask:
        teaching = self._teaching(marks)
        if count > 0 and teaching.mean() > _MANY and not self._has_warned:
            self._has_warned = True
            warn(
                f"{teaching.sum():,} images teach, or share a group with those, and so cannot be "
                "drawn. They tend to be hard, so a new audit may be too kind. Draw it first, or "
                "among later images."
            )
        return self.free_for_audit(marks)

    @property
    def _seed_number(self) -> int:
        return int.from_bytes(self._seed.digest()[:8])

    def to_label(self, marks: Sequence[Mark], count: int) -> Rows:
        """Up to `count` more rows that teach most after the answers so far, and the model's own."""
        looks = self._candidates.by_row() | self._of_asked
        free, digests = self._free_to_teach(marks), self._digests
        one_of_each_copy = {digests[row]: row for row in looks if free[row]}
        rows = np.array(sorted(one_of_each_copy.values()), np.int64)
        if not count or not len(rows):
            return rows[:0]
        logits, features = _stacked([looks[row] for row in rows])

        learned = self._learned
        answered = [row for row in looks if marks[row].has_label and not marks[row].audit]
        answered = [row for row in answered if not learned[row]]  # The model has the others.
        taught_logits, taught, labels = self._taught(
            [looks[row] for row in answered], [marks[row] for row in answered]
        )
        if len(labels):
            logits = from_labels(taught_logits, taught, labels).applied(logits, features)
        margins = self._ensemble.card.calibration.margins(logits)
        return rows[round_for(self.aim.positives, margins, features, taught, labels, count)]

    def _free_to_teach(self, marks: Sequence[Mark]) -> Mask:
        """No image that has been asked about, is for testing, or is of any audit's groups."""
        learned, digests = self._learned, np.asarray(self._digests)
        audited_before = np.isin(digests, self._ensemble.parts.files.audited) & ~learned
        audited = _in_audit(marks) | audited_before
        free = ~np.isin(digests, digests[_was_asked(marks) | learned])
        free &= ~self._with_their_groups(audited)
        return free & ~np.array(self._origin.tests or False)

    @cached_property
    def _has_taught(self) -> Mask:
        """The model has learned from that file, or from an image of that named group."""
        return self._learned | known_by_id(self._ensemble.parts.groups, self.names)

    def _with_their_groups(self, rows: Mask) -> Mask:
        return np.isin(self.groups, self.groups[rows])

    def _taught(self, looks: list[Look], marks: list[Mark]) -> tuple[Floats, Floats, Rows]:
        """The logits, features and labels of these answers and of the model's earlier rounds."""
        labels = columns_of(self._ensemble.card).labels(marks)
        known = self._ensemble.task.known(labels)
        looks, labels = list(compress(looks, known)), labels[known]
        if earlier := self._ensemble.parts.taught:
            logits = self._ensemble.before_lesson(earlier.logits, earlier.features)
            looks += zip(logits, earlier.features, strict=True)
            labels = np.concatenate([labels, earlier.labels])
        return *_stacked(looks), labels

    @cached_property
    def names(self) -> list[str]:
        """Of a full pool: each image's group, declared or evident, or an empty name."""
        return self._origin.names(self._patients)

    @cached_property
    def groups(self) -> Rows:
        """Of a full pool: named groups, copies and near-duplicates, merged."""
        if self.aim.per == "group" and not any(self.names):
            raise InputError(NO_GROUPS)
        versions = np.zeros(len(self.names), np.int64)
        versions[np.array(self._readable, bool)] = version_numbers(self._sketches)
        names = map(name_key, self.names)
        return merge_groups(len(versions), names, self._digests, versions.tolist())

    @property
    def _learned(self) -> Mask:
        return np.isin(self._digests, self._ensemble.parts.files.learned)


def _in_audit(marks: Sequence[Mark]) -> Mask:
    return np.array([mark.audit for mark in marks])


def _was_asked(marks: Sequence[Mark]) -> Mask:
    return np.array([mark.to_label or bool(mark.answer) for mark in marks])


def _stacked(looks: Sequence[Look]) -> tuple[Floats, Floats]:
    logits = np.array([logits for logits, _ in looks], np.float32)
    return logits, np.array([features for _, features in looks], np.float32)
