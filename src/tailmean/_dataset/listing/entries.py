"""What a folder, a table or an array file says it holds, before any image is opened."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tailmean._core.errors import InputError, unknown
from tailmean._core.manifest import TRAIN, Problem, Severity

ROLES = ("path", "label", "domain", "group", "split")

SAMPLED, AUDIT, TO_LABEL, OWN_CHOICE = range(4)
"""Why an image has a label: it is in ordinary labelled data, tailmean drew it at random, tailmean
chose it to learn from, or a person picked it out of a predictions file."""


class Entry(NamedTuple):
    """One labelled image, with its names as the user spelt them."""

    path: str
    label: str
    domain: str
    group: str = ""
    line: int = 0
    """Its row in a table, for messages."""
    split: int = TRAIN
    group_folders: tuple[str, ...] = ()
    """The folders on its path that may be a patient or an object. The reader fills them in."""
    reason: int = SAMPLED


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


@dataclass
class Listing:
    """The one form in which every layout reaches the checks."""

    root: Path
    taken: str = ""
    """What was taken as domains and as classes, in words."""
    doubt: str = ""
    """The layout's other reading, which stands if no class turns out to be in two domains."""
    entries: list[Entry] = field(default_factory=list)
    declared: set[tuple[str, str]] = field(default_factory=set)
    """(domain, class) pairs that exist by name, with or without images."""
    unsupported: list[tuple[str, str]] = field(default_factory=list)
    """(path, type) of images that we cannot read."""
    problems: list[Problem] = field(default_factory=list)
    held: Mapping[int, Any] = field(default_factory=dict)
    """As in `Manifest`."""

    def report(self, kind: str, path: str, message: str, severity: Severity = "warning") -> None:
        self.problems.append(Problem(kind, path, message, severity))
