"""The one table that every verb consumes, and what the user says about how to fill it."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tailmean._core.errors import InputError, unknown
from tailmean._core.manifest import TRAIN, Problem, Severity
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.usual import ROLES

SAMPLED, AUDIT, TO_LABEL, OWN_CHOICE, FOR_GROUP = range(5)
"""Why an image has a label: it is in ordinary labelled data, tailmean drew it at random, tailmean
chose it to learn from, a person picked it out of a predictions file, or it decided about its group,
whose label this is."""


class Entry(NamedTuple):
    """One image, with its names as the user spelt them."""

    path: str
    labels: tuple[str, ...] = ()
    domain: str = ""
    group: str = ""
    split: int = TRAIN
    line: int = 0
    """Its row in a table, for messages."""
    reason: int = SAMPLED

    @property
    def label(self) -> str:
        """Its class, or "" if it has none."""
        return self.labels[0] if self.labels else ""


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

    def __post_init__(self) -> None:
        for role in self.columns:
            if role not in ROLES:
                raise unknown("role in --column:", role, ROLES)
        if self.group_pattern is not None:
            _check_pattern(self.group_pattern)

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
        for name in ("root", "layout", "group_pattern"):
            if value := getattr(self, name):
                words.append(f"--{name.replace('_', '-')} {shlex.quote(value)}")
        if self.skip_unreadable:
            words.append("--skip-unreadable")
        return words


def flag(role: str, title: str) -> str:
    return f"--column {role}={shlex.quote(title) if title else ''}"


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

    @property
    def is_split(self) -> bool:
        return any(entry.split != TRAIN for entry in self.entries)

    def set_groups(self, names: Iterable[str]) -> None:
        pairs = zip(self.entries, names, strict=True)
        self.entries = [e if e.group == name else e._replace(group=name) for e, name in pairs]

    def report(self, kind: str, path: str, message: str, severity: Severity = "warning") -> None:
        self.problems.append(Problem(kind, path, message, severity))
