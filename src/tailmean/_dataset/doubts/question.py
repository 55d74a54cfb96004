"""The stop that a doubt ends in: its evidence, and a command for each reading."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.usual import split_of


class Question(InputError):
    """The data has several readings. `case` holds one of them, to be written and corrected."""

    def __init__(self, message: str, case: "Case") -> None:
        super().__init__(message)
        self.case = case


@dataclass(frozen=True)
class Case:
    """A listing, and the request that it came from."""

    listing: Listing
    reading: Reading
    data: Path | None
    """None for a frame, which no command can name."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    grades: Sequence[str] = ()
    """The user has said that these are the classes."""

    def question(self, evidence: str, readings: Mapping[str, str | tuple[Path, str]]) -> Question:
        """`readings` gives the flags for each condition, or other data with its flags."""
        lines = [evidence]
        for condition, how in readings.items():
            if isinstance(how, tuple):
                words = ["tailmean check", shlex.quote(str(how[0])), how[1]]
            elif self.data is None or self.reading.expected:
                words = ["add", how]
            else:
                replaced = "--layout" if how.startswith("--layout") else how.partition("=")[0] + "="
                kept = [flag for flag in self.reading.flags() if not flag.startswith(replaced)]
                kept += [f"--alias {shlex.quote(f'{a}={b}')}" for a, b in self.aliases.items()]
                if self.grades:
                    kept.append(f"--grades {shlex.quote(','.join(self.grades))}")
                words = ["tailmean check", shlex.quote(str(self.data)), *kept, how]
            lines.append(f"  If {condition}: {' '.join(filter(None, words))}")
        lines.append("Or save this reading with check's --write FILE, and correct that table.")
        return Question("\n".join(lines), self)

    def layout(self, outer: str = "domain", inner: str = "class", below: str = "") -> str:
        """The flag that gives these roles to the levels that were read as domain and as class.

        A role of "" ends the layout above that level.
        """
        entries = [entry for entry in self.listing.entries if entry.labels]
        entry = min(entries, key=lambda entry: entry.path.count("/"))
        parts = entry.path.split("/")[:-1]
        is_split = any(each.split != TRAIN for each in entries)
        levels: list[str] = []
        waiting = [(entry.label, inner)]
        if entry.domain in parts and entry.label in parts[parts.index(entry.domain) + 1 :]:
            waiting.insert(0, (entry.domain, outer))
        for part in parts:
            if waiting and part == waiting[0][0]:
                levels.append(waiting.pop(0)[1] or "*")
            elif is_split and split_of(part) is not None and "split" not in levels:
                levels.append("split")
            else:
                levels.append(below if below and not waiting and below not in levels else "*")
        return f"--layout {shlex.quote('/'.join(levels).rstrip('*/'))}"
