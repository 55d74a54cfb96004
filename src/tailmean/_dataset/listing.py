"""What a folder, a table or an array file says it holds, before any image is opened."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tailmean._core.manifest import Problem, Severity


class Entry(NamedTuple):
    """One labelled image, with its names as the user spelt them."""

    path: str
    label: str
    domain: str
    group: str = ""
    line: int = 0
    """Its row in a table, for messages."""


@dataclass
class Listing:
    """The one form in which every layout reaches the checks."""

    root: Path
    entries: list[Entry] = field(default_factory=list)
    declared: set[tuple[str, str]] = field(default_factory=set)
    """(domain, class) pairs that exist by name, with or without images."""
    unsupported: list[tuple[str, str]] = field(default_factory=list)
    """(path, type) of images that we cannot read."""
    problems: list[Problem] = field(default_factory=list)

    def report(self, kind: str, path: str, message: str, severity: Severity = "warning") -> None:
        self.problems.append(Problem(kind, path, message, severity))


def some(names: Iterable[str], most: int = 8) -> str:
    """A list for a message: the first few names, and how many more there are."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + more


def count(number: int, noun: str = "image") -> str:
    """`1 image`, `2,000 images`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
