"""A length of time as people type it."""

import math
import re
from datetime import timedelta
from typing import Any

from tailmean._core.errors import InputError

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_PART = re.compile(rf"({_NUMBER}) *([a-z]+) *")


def as_seconds(value: Any) -> Any:
    """From text such as `90s`, `1.5h` or `1h 30m`, or a timedelta. A number is seconds already."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        raise InputError(f"The time is a length such as 90s, 30m or 2h, not {value!r}.")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def as_flag(seconds: float) -> str:
    """What to type for at least so many seconds."""
    if seconds <= 300:
        return f"{5 * math.ceil(seconds / 5)}s"
    return f"{math.ceil(seconds / 60)}m" if seconds <= 18_000 else f"{math.ceil(seconds / 3600)}h"
