"""Periods of the calendar, in UTC, that suit a log's span and its volume."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, pairwise

_MOST_PERIODS = 45
_WELL_FILLED = 30
"""Images in the average period. With fewer, few periods would have enough for a verdict."""


@dataclass(frozen=True)
class Unit:
    name: str
    start_of: Callable[[datetime], datetime]
    """From the start of an hour."""
    longest: timedelta
    pattern: str
    """How to write a period's start."""

    def starts(self, first: datetime, last: datetime) -> Iterator[datetime]:
        """Of every period from the one hour to the other."""
        start = self.start_of(first)
        yield start
        while start < self.start_of(last):
            start = self.start_of(start + self.longest)
            yield start


_UNITS = (
    Unit("hour", lambda hour: hour, timedelta(hours=1), "%Y-%m-%d %H:00"),
    Unit("day", lambda hour: hour.replace(hour=0), timedelta(1), "%Y-%m-%d"),
    Unit(
        "week",
        lambda hour: hour.replace(hour=0) - timedelta(hour.weekday()),
        timedelta(7),
        "%Y-%m-%d",
    ),
    Unit("month", lambda hour: hour.replace(day=1, hour=0), timedelta(31), "%Y-%m"),
    Unit("year", lambda hour: hour.replace(month=1, day=1, hour=0), timedelta(366), "%Y"),
)


def fitting_unit(per_hour: Mapping[datetime, int]) -> Unit:
    """The shortest that fits on a page, and is well filled unless periods would get too few."""
    first, last, images = min(per_hour), max(per_hour), sum(per_hour.values())
    for unit, longer in pairwise(_UNITS):
        periods = len(list(islice(unit.starts(first, last), _MOST_PERIODS + 1)))
        are_few = periods <= 2 or longer.start_of(first) == longer.start_of(last)
        if periods <= _MOST_PERIODS and (images >= _WELL_FILLED * periods or are_few):
            return unit
    return _UNITS[-1]
