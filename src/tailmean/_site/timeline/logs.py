"""The periods of a server's logs, which are read twice and never held."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tailmean._core.errors import InputError
from tailmean._core.progress import progress
from tailmean._core.text import some
from tailmean._site.record import About, Line, read_lines
from tailmean._site.timeline.calendar import fitting_unit
from tailmean._site.timeline.period import Measured, Period

_LINES_A_STEP = 10_000


class Logged(NamedTuple):
    unit: str
    periods: list[Period]
    """In order. One in which the model changed comes once for each, and an empty one has none."""
    abouts: dict[str, About]
    """By fingerprint. A model lacks one where its first line was cut away."""
    skipped: int
    """Lines that were cut short, or are damaged."""


def read_logs(files: Sequence[Path]) -> Logged:
    per_hour, abouts, lengths = Counter[datetime](), {}, Counter[Path]()
    for file, line in _lines(files, "Reading"):
        lengths[file] += 1
        if line is not None:
            per_hour[_hour(line)] += 1
            if line.about:
                abouts[line.model] = line.about
    if not per_hour:
        raise InputError(f"There is no answer in {some(map(str, files))} yet.")

    unit = fitting_unit(per_hour)
    tallies: dict[tuple[datetime, str], _Tally] = {}
    for _, line in _lines(files, "Counting", lengths):
        if line is not None:
            start = unit.start_of(_hour(line))
            if (key := (start, line.model)) not in tallies:
                tallies[key] = _Tally(Period(start.strftime(unit.pattern), line.model), line.time)
            tallies[key].add(line)

    placed = [(start, tally.began, tally.period) for (start, _), tally in tallies.items()]
    empty = set(unit.starts(min(per_hour), max(per_hour))) - {start for start, _ in tallies}
    placed += [(start, start, Period(start.strftime(unit.pattern))) for start in empty]
    periods = [period for *_, period in sorted(placed, key=lambda each: each[:2])]
    return Logged(unit.name, periods, abouts, lengths.total() - per_hour.total())


def _lines(
    files: Sequence[Path], text: str, lengths: Counter[Path] | None = None
) -> Iterator[tuple[Path, Line | None]]:
    """With `lengths`, no more than those, since a server may be adding to a file."""
    with progress(text, lengths.total() if lengths else None) as advance:
        each = (
            (file, line)
            for file in files
            for line in islice(read_lines(file), lengths[file] if lengths else None)
        )
        for done, found in enumerate(each):
            if done % _LINES_A_STEP == 0:
                advance(done)
            yield found


def _hour(line: Line) -> datetime:
    return line.time.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


class _Tally:
    """Images of one group that follow each other are one case, as those of a request are."""

    def __init__(self, period: Period, began: datetime) -> None:
        self.period, self.began = period, began
        self._group, self._is_flagged = "", False

    def add(self, line: Line) -> None:
        self.began = min(self.began, line.time)
        group, counts = line.group or line.patient or "", self.period.counts
        labels = [line.label] if isinstance(line.label, str) else line.label
        if isinstance(line.label, list):
            self.period.labels = list(line.probabilities or line.label)
        measured = Measured(line.measures, group, line.picture_digest) if line.measures else None
        self.period.add(labels, line.review, line.unfamiliar, measured)
        counts["flagged"] += line.flagged
        if not group:
            return
        if group != self._group:
            self._group, self._is_flagged = group, False
            counts["groups"] += 1
        if line.flagged and not self._is_flagged:
            self._is_flagged = True
            counts["flagged_groups"] += 1
