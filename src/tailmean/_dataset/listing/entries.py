"""What a folder, a table or an array file says it holds, before any image is opened."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tailmean._core.errors import unknown
from tailmean._core.manifest import TRAIN, Problem, Severity

ROLES = ("path", "label", "domain", "group", "split")


class Entry(NamedTuple):
    """One labelled image, with its names as the user spelt them."""

    path: str
    label: str
    domain: str
    group: str = ""
    line: int = 0
    """Its row in a table, for messages."""
    split: int = TRAIN


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the user says about how their data is to be read."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """A table's column for any of `ROLES`. An empty name means that it has none."""
    root: str | None = None
    """Where a table's images are."""
    layout: str | None = None
    """What each level of a folder is, such as `class/group`."""
    group_pattern: str | None = None
    """Searched for in each file's name. Its first bracket is the file's group."""
    skip_unreadable: bool = False
    marked: bool = False
    """Of a predictions file, only the rows whose `to_label` is true."""

    def __post_init__(self) -> None:
        for role in self.columns:
            if role not in ROLES:
                raise unknown("role in --column:", role, ROLES)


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

    def report(self, kind: str, path: str, message: str, severity: Severity = "warning") -> None:
        self.problems.append(Problem(kind, path, message, severity))
