"""The one table that every verb consumes, and what the user says about how to fill it."""

import csv
import io
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tailmean._core.errors import InputError, unknown
from tailmean._core.manifest import TRAIN, Problem, Severity
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.several.label_set import NOTHING_KNOWN, LabelSet, stand_ins
from tailmean._dataset.usual import ROLES

SAMPLED, AUDIT, TO_LABEL, OWN_CHOICE, FOR_GROUP = range(5)
"""Why an image has a label: it is in ordinary labelled data, tailmean drew it at random, tailmean
chose it to learn from, a person picked it out of a predictions file, or it decided about its group,
whose label this is."""
BLANKS = ("absent", "unknown")
_ALWAYS_STORED = ("columns", "root", "layout", "group_pattern", "skip_unreadable")


class Entry(NamedTuple):
    """One image, with its names as the user spelt them."""

    path: str
    labels: tuple[str, ...] = ()
    """Its class. Where images have several labels, one that stands in for its `label_set`."""
    domain: str = ""
    group: str = ""
    split: int = TRAIN
    line: int = 0
    """Its row in a table, for messages."""
    reason: int = SAMPLED
    label_set: LabelSet = NOTHING_KNOWN

    @property
    def label(self) -> str:
        """Its class, or "" if it has none."""
        return self.labels[0] if self.labels else ""


def with_label_sets(entries: Iterable[Entry], label_sets: Sequence[LabelSet]) -> list[Entry]:
    rows = zip(entries, stand_ins(label_sets), label_sets, strict=True)
    return [entry._replace(labels=labels, label_set=own) for entry, labels, own in rows]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the user says about how their data is to be read."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """A table's column for any of `ROLES`. An empty name means that the data has none."""
    root: str | None = None
    """Where a table's images are."""
    layout: str | None = None
    """What each level of a folder is, such as `class/group`."""
    group_pattern: str | None = None
    """Searched for in each file's name. Its first bracket is the file's group."""
    skip_unreadable: bool = False
    labels: list[str] = field(default_factory=list)
    """Those of which an image may have several: the titles of columns, or names in the cells."""
    separator: str | None = None
    """What stands between the labels in a cell. An empty one says that each image has one class."""
    blank: str | None = None
    """Which of `BLANKS` an empty cell among several labels means."""
    expected: list[str] = field(default_factory=list)
    """The labels of the model that the data is for. They become the manifest's, in this order."""

    def __post_init__(self) -> None:
        for role in self.columns:
            if role not in ROLES:
                raise unknown("role in --column:", role, ROLES)
        if self.group_pattern is not None:
            _check_pattern(self.group_pattern)
        if self.blank not in (None, *BLANKS):
            raise InputError(f"--blank takes absent or unknown, not {self.blank!r}.")

    @property
    def asks_for_several(self) -> bool:
        return bool(self.labels or self.separator or self.expected)

    def stored(self) -> dict[str, Any]:
        """For a run's head. What only several labels need is left out where it was not given."""
        unset = vars(Reading())
        return {k: v for k, v in vars(self).items() if k in _ALWAYS_STORED or v != unset[k]}

    def switches_off(self, role: str) -> bool:
        """Whether the user gave `--column ROLE=`, which also holds for folders and arrays."""
        return self.columns.get(role) == ""

    def without(self, role: str) -> "Reading":
        return replace(self, columns={**self.columns, role: ""})

    @property
    def is_for_a_table(self) -> bool:
        """A group or a split may also come from a table beside the images."""
        named = any(title for role, title in self.columns.items() if role not in ("group", "split"))
        return named or bool(self.root) or self.switches_off("label")

    def flags(self) -> list[str]:
        """As they are typed on the command line."""
        words = [flag(role, title) for role, title in self.columns.items()]
        if self.labels:
            words.append(labels_flag(self.labels))
        if self.separator is not None:
            words.append(separator_flag(self.separator))
        for name in ("blank", "root", "layout", "group_pattern"):
            if value := getattr(self, name):
                words.append(f"--{name.replace('_', '-')} {shlex.quote(value)}")
        if self.skip_unreadable:
            words.append("--skip-unreadable")
        return words


def flag(role: str, title: str) -> str:
    return f"--column {role}={shlex.quote(title) if title else ''}"


def labels_flag(names: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(names)
    return f"--labels {shlex.quote(text.getvalue().rstrip())}"


def separator_flag(sign: str) -> str:
    return f"--separator {shlex.quote(sign)}"


def _check_pattern(pattern: str) -> None:
    try:
        brackets = re.compile(pattern).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"--group-pattern '{pattern}' is not a regular expression: {error}."
        ) from error
    if not brackets:
        raise InputError(
            f"--group-pattern '{pattern}' has no bracket. Put ( ) around the part of the name "
            "that is the group, as in '^([A-Z]+)_'."
        )


class Doubt(NamedTuple):
    """Why a listing is only one reading of the data, and the flags for each that it may have."""

    evidence: str
    readings: Mapping[str, str]


@dataclass(kw_only=True)
class ImageTable(Sheet):
    """A table as the user wrote it, with each row's file."""

    root: Path
    files: list[str]
    """Each row's image, below `root`."""
    held: Mapping[int, Any]


@dataclass
class Listing:
    """One entry for each image, before any is opened, and what else was seen on the way."""

    root: Path
    taken: str = ""
    """What was taken as domains and as classes, in words."""
    entries: list[Entry] = field(default_factory=list)
    declared: set[tuple[str, str]] = field(default_factory=set)
    """(domain, class) pairs that exist by name, with or without images."""
    unsupported: list[tuple[str, str]] = field(default_factory=list)
    """(path, type) of images that we cannot read."""
    problems: list[Problem] = field(default_factory=list)
    held: Mapping[int, Any] = field(default_factory=dict)
    """As in `Manifest`."""
    file_names: Mapping[str, str] = field(default_factory=dict)
    """By path, the names that images in memory had as files."""
    faults: dict[str, str] = field(default_factory=dict)
    """By path, why an entry without a label cannot be opened."""
    table: ImageTable | None = None
    """The user's table, if each entry is one of its rows."""
    spare: dict[str, list[str]] = field(default_factory=dict)
    """By title, each entry's cell in the columns that have no role."""
    beside: list[str] = field(default_factory=list)
    """The files among the images that were not read, and may say something about them."""
    has_class_folders: bool = False
    """Whether the folders gave the labels."""
    stated: set[str] = field(default_factory=set)
    """The roles about which the user has said everything, so that nothing is added to them."""
    label_names: list[str] | None = None
    """All that the entries' `label_set` may name. None where each image has one class."""
    doubt: Doubt | None = None

    @property
    def is_split(self) -> bool:
        return any(entry.split != TRAIN for entry in self.entries)

    def set_groups(self, names: Iterable[str]) -> None:
        pairs = zip(self.entries, names, strict=True)
        self.entries = [e if e.group == name else e._replace(group=name) for e, name in pairs]

    def report(self, kind: str, path: str, message: str, severity: Severity = "warning") -> None:
        self.problems.append(Problem(kind, path, message, severity))
