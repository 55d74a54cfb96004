"""Arguments as Python programs pass them. A wrong type is an InputError that names the argument."""

import csv
import numbers
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from tailmean._core.errors import InputError

PathLike = str | os.PathLike[str]
Per = Literal["image", "group"]
"""What one decision is about."""


def as_path(value: Any, name: str) -> Path:
    """With `~` expanded."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"'{name}' takes a path, not {type(value).__name__}.")
    text = os.fsdecode(value)
    if not text or "\0" in text:
        raise InputError(
            f"The path is empty or holds a zero byte. Give '{name}' a file or a folder."
        )
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's can raise)


def as_text(value: Any, what: str) -> str:
    """A number is a name too, as of the domain `0`."""
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral):
        raise InputError(f"{what} is given by its name, and {value!r} is none.")
    return str(value)


def as_names(value: Any, what: str) -> list[str]:
    """One name, several or none."""
    if value is None:
        return []
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [as_text(each, what) for each in value]
    return [as_text(value, what)]


def as_listed_names(value: Any, flag: str) -> list[str]:
    """A list, or a text with commas between the names, in which quotes may enclose one."""
    if isinstance(value, str):
        value = next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True)) or [""]
    names = [name.strip() for name in as_names(value, f"Each of {flag}")]
    if "" in names:
        raise InputError(f"{flag} takes names with commas between them, and one is empty.")
    return list(dict.fromkeys(names))


def as_mapping(value: Any, name: str) -> dict[str, str]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"'{name}' takes a dictionary of names, not {type(value).__name__}.")
    what = f"An entry of '{name}'"
    return {as_text(key, what): as_text(each, what) for key, each in (value or {}).items()}


def as_fraction(value: Any, flag: str) -> float | None:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if value is not None and not (real and 0 <= value <= 1):
        raise InputError(f"{flag} takes a fraction from 0 to 1, such as 0.1, not {value!r}.")
    return None if value is None else float(str(value))  # float32's 0.1 is meant as 0.1.


def as_level(value: Any, flag: str) -> float | None:
    """A share that is to be promised."""
    level = as_fraction(value, flag)
    if level in (0, 1):
        raise InputError(f"{flag} lies between 0 and 1, as 0.95 does. No sample can promise 100%.")
    return level


def as_per(value: Any) -> Per:
    if not isinstance(value, str) or value not in ("image", "group"):
        raise InputError(f"--per takes image or group, not {value!r}.")
    return "group" if value == "group" else "image"


def as_count(value: Any, flag: str, most: int) -> int:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and 0 <= value <= most):
        raise InputError(f"{flag} takes a whole number from 0 to {most:,}, not {value!r}.")
    return int(value)
