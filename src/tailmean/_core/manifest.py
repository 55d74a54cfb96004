"""A data set as a table of parallel arrays, and what can be wrong with one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tailmean._core.scale import EACH_IMAGE, Scale

Rows = NDArray[np.int64]
"""Indices into a manifest, or one integer per row of it."""
TRAIN, VALIDATION, TEST = range(3)
SPLIT_NAMES = ("train", "validation", "test")
PRESENT, ABSENT, UNKNOWN = 1, 0, -1
"""What is known of one label of an image that may have several."""
Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Manifest:
    """One row per image. Rows are ordered by domain, then class, then path, as DomainBed's are.

    With several labels they are ordered by domain and path.
    """

    root: Path
    """The absolute folder that `paths` are relative to. Not part of the data's identity."""
    paths: tuple[str, ...]
    """With forward slashes. Image 17 of an array file is `usps.npz#17`."""
    digests: tuple[str, ...]
    """32 hex digits that change whenever the image's content does. Caches are keyed on them."""
    labels: Rows
    """[row] indices into `classes`. For the task `labels` it is [row, class]: 1 where the image has
    that label, 0 where it has not, and -1 where that is unknown."""
    domains: Rows
    """Indices into `domain_names`."""
    groups: Rows
    """Rows that share a number stay on one side of a split: a patient, an object or copies."""
    classes: tuple[str, ...]
    domain_names: tuple[str, ...]
    task: str = "class"
    """What a target is: `class`, `grade` or `labels`. Grades stand in their order in `classes`."""
    group_names: tuple[str, ...] = ()
    """Each row's patient or object, or "". Empty if none has one. Not part of the identity."""
    splits: tuple[int, ...] = ()
    """The user's own split: `TRAIN`, `VALIDATION` or `TEST` for each row. Empty without one."""
    gaps: tuple[Sequence[int], ...] = ()
    """The domain and the place in it of each unreadable image, which DomainBed's split counts."""
    scale: Scale = EACH_IMAGE
    """How a run shows the deep images. Not part of the data's identity."""
    source: str = ""
    """A digest of the names and tables that a run read this from. Not part of the identity."""
    held: Mapping[int, Any] = field(default_factory=dict)
    """The images that lie in the caller's memory. Image 17 of them has the path `memory#17`."""

    def __len__(self) -> int:
        return len(self.paths)

    def declared(self, rows: Rows, split: int) -> np.ndarray:
        """Which of `rows` the user put into that split."""
        return (self._splits[rows] if self.splits else np.full(len(rows), TRAIN)) == split

    @cached_property
    def _splits(self) -> Rows:
        return np.array(self.splits)

    def label_in_words(self, row: int) -> str:
        """Its class, or the labels that it has."""
        if self.labels.ndim == 1:
            return self.classes[self.labels[row]]
        present = np.flatnonzero(self.labels[row] == PRESENT)
        return ", ".join(self.classes[i] for i in present) or "no label"

    def disputed(self, rows: list[int] | Rows) -> list[str]:
        """The classes or labels that one of these rows has, and that another is known to lack."""
        labels = self.labels[rows]
        if labels.ndim == 1:
            labels = labels[:, None] == np.arange(len(self.classes))
        differ = (labels == PRESENT).any(0) & (labels == ABSENT).any(0)
        return [self.classes[i] for i in np.flatnonzero(differ)]

    def rows_of(self, *names: str) -> Rows:
        """The rows of the named domains, in order."""
        return np.flatnonzero(np.isin(self.domains, [self.domain_names.index(n) for n in names]))


@dataclass(frozen=True)
class Problem:
    """One finding about the data. Only an `error` stops training."""

    kind: str
    path: str
    message: str
    """The cause and the fix."""
    severity: Severity = "warning"


def short_digests(digests: Iterable[str]) -> Rows:
    """8 bytes of each, which tell a billion images apart."""
    return np.frombuffer(bytes.fromhex("".join(digest[:16] for digest in digests)), "<i8")
