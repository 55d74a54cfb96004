"""A chart of stacked bars, which the page draws as SVG from `bars.html`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Series(NamedTuple):
    name: str
    colour: str
    values: Sequence[float]
    """One for each bar."""


@dataclass(frozen=True, kw_only=True)
class Bars:
    title: str
    names: Sequence[str]
    """Of the bars."""
    series: Sequence[Series]
    """From the bottom up."""
    unit: str | None = ""
    """What follows a value. With None there is no scale, and only the colours tell."""
    marks: Mapping[int, str] = field(default_factory=dict)
    """What changes at the start of a bar."""

    @property
    def top(self) -> float:
        """A round number that the highest bar does not pass."""
        highest = max(map(sum, zip(*(each.values for each in self.series), strict=True)))
        if self.unit is None or highest <= 0:
            return 1
        power = 10 ** max(math.floor(math.log10(highest)), 0)
        return next(n * power for n in (1, 2, 4, 6, 8, 10) if n * power >= highest - 1e-6)
