"""The ranges that a random search draws settings from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.job import derive_seed
from tailmean._core.settings import SETTINGS, Settings, typed

_KINDS = ("uniform", "log")


@dataclass(frozen=True)
class Range:
    """`values` are its choices, or else its two ends."""

    key: str
    kind: str
    values: Sequence[Any]

    def draw(self, trial: int, draw: int) -> Any:
        # A seed for each name, as in DomainBed, so that a further range changes no other.
        rng = np.random.default_rng(derive_seed(trial, draw, self.key))
        if self.kind == "choice":
            return self.values[int(rng.integers(len(self.values)))]
        low, high = self.values
        if self.kind == "log":
            value = math.exp(rng.uniform(math.log(low), math.log(high)))
        else:
            value = rng.uniform(low, high)
        return round(value) if _is_whole(self.key) else float(f"{value:.4g}")


def parse_ranges(given: Mapping[str, Any]) -> list[Range]:
    """Each is `log:LOW:HIGH`, `uniform:LOW:HIGH`, choices between commas, or a list of choices."""
    if not isinstance(given, Mapping) or not given:
        raise InputError("A search needs a range, such as --range lr=log:1e-5:1e-3")
    ranges = [_parsed(str(key), value) for key, value in given.items()]
    for each in ranges:
        for value in each.values:  # So that no draw is refused after hours.
            typed(
                {each.key: round(value) if each.kind in _KINDS and _is_whole(each.key) else value}
            )
    return ranges


def drawn(ranges: Sequence[Range], trial: int, draw: int) -> Settings:
    """The first draw leaves every setting as it is, as in DomainBed."""
    return typed({each.key: each.draw(trial, draw) for each in ranges}) if draw else {}


def _parsed(key: str, value: Any) -> Range:
    if isinstance(value, str):
        is_interval = value.partition(":")[0].strip().lower() in _KINDS
        value = [part.strip() for part in value.split(":" if is_interval else ",")]
    usage = (
        f"Give the range of '{key}' as log:LOW:HIGH, uniform:LOW:HIGH, or choices such as 1,2,5."
    )
    if not isinstance(value, list | tuple | range | np.ndarray) or len(value) < 2:
        raise InputError(usage)
    kind = str(value[0]).lower()
    if kind not in _KINDS:
        return Range(key, "choice", list(value))
    try:
        low, high = map(float, value[1:])
    except (TypeError, ValueError):
        raise InputError(usage) from None
    if not -math.inf < low < high < math.inf or (kind == "log" and low <= 0):
        raise InputError(f"The range of '{key}' must rise, and on a log scale start above 0.")
    return Range(key, kind, (low, high))


def _is_whole(key: str) -> bool:
    kind = SETTINGS.get(key.replace("-", "_"))
    return (get_args(kind)[0] if get_origin(kind) is Annotated else kind) is int
