"""In which order more time is spent. docs/performance.md has the measurements behind that order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple


@dataclass(frozen=True, kw_only=True)
class Effort:
    """How much of its preset a run gets, and what beyond it. The defaults are the preset itself."""

    steps: float = 1.0
    """A share of each family's."""
    side: float = 1.0
    """A share of the lead's pixels a side."""
    images: float = math.inf
    """At most so many in a fold's sources."""
    other_families: bool = True
    views: bool = True
    rehearsals: bool = True
    members: float = 1.0
    """A share of each family's."""
    detail: bool = True
    """Whether large pictures add their family."""
    whole_networks: bool = False
    """Whether it adds the family `whole`."""


LEAST = Effort(
    steps=0.25,
    side=0.5,
    images=100,
    other_families=False,
    views=False,
    rehearsals=False,
    members=0,
    detail=False,
)
_STRIDE = 1.15


def _between(first: float, last: float) -> list[float]:
    count = math.ceil(math.log(last / first, _STRIDE))
    return [first * (last / first) ** (i / count) for i in range(1, count)] + [last]


Stage = tuple[str, Sequence[Any]]
"""A field of `Effort`, and its values in rising order."""

STAGES: list[Stage] = [
    ("side", [0.75, 1.0]),
    ("images", _between(100, 300)),
    ("steps", _between(0.25, 1)),
    ("images", _between(300, 1500)),
    ("other_families", [True]),
    ("views", [True]),
    ("rehearsals", [True]),
    ("images", [*_between(1500, 100_000), math.inf]),
    ("members", [1 / 3, 1 / 2, 2 / 3, 5 / 6, 1.0]),
    ("detail", [True]),
]
"""From `LEAST` to the preset. On a CPU nothing beyond that was found to pay."""
ON_A_GPU: Stage = ("whole_networks", [True])


class Rung(NamedTuple):
    effort: Effort
    later: Sequence[Stage]
    """The stages after the one that led to it."""


def ladder(effort: Effort, stages: Sequence[Stage]) -> list[Rung]:
    """From that effort up. Each rung keeps what those below it have bought."""
    rungs = [Rung(effort, stages)]
    for number, (name, values) in enumerate(stages, 1):
        for value in values:
            rungs.append(Rung(replace(rungs[-1].effort, **{name: value}), stages[number:]))
    return rungs
