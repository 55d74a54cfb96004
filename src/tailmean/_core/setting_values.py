"""One setting's value, from what a user typed to its type and within its limits."""

import ast
import functools
import json
import numbers
import os
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from tailmean._core.arguments import as_mapping
from tailmean._core.durations import as_seconds
from tailmean._core.errors import InputError, unknown

_MOST_ITEMS = 64
"""Each item of a list adds jobs or averages, so a longer one is a mistake."""
_OF_CLASSES = ("drop_classes", "grades")
"""These lists name classes, which may be numbers and may be many."""
_TAKES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def convert(key: str, value: Any, kind: Any) -> Any:
    """`kind` is the annotation of the setting's field. Lists and tables may be typed as text."""
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays.
        value = value.tolist()
    if key in _OF_CLASSES and isinstance(value, int | float):
        value = str(value)
    if get_origin(kind) is tuple:
        return _convert_list(key, value, get_args(kind)[0])
    if key == "time":
        value = as_seconds(value)
    if key == "arguments":
        return _convert_arguments(value)
    if get_origin(kind) is dict:
        return _convert_table(key, value)
    if key == "objectives" and not isinstance(value, str | os.PathLike):
        return value  # A class or an instance, which is checked where objectives are known.
    return _convert_one(key, value, kind)


def _convert_one(key: str, value: Any, kind: Any) -> Any:
    plain, *limits = get_args(kind) if get_origin(kind) is Annotated else (kind,)
    spelt = os.fspath(value) if isinstance(value, os.PathLike) else value
    if plain in (int, float) and isinstance(value, str | numbers.Real):
        with suppress(ValueError, OverflowError):  # 1e3 is a whole number, and True is no number.
            spelt = None if isinstance(value, bool) else float(value)
    try:
        return _validator(kind)(spelt)
    except ValidationError as error:
        if plain not in _TAKES:
            raise unknown(f"value of '{key}':", value, get_args(kind)) from None
        if not error.errors()[0]["type"].endswith("_than_equal"):
            raise InputError(f"The setting '{key}' takes {_TAKES[plain]}, not {value!r}.") from None
        allowed = f"at least {limits[0].ge}"
        if getattr(limits[0], "le", None) is not None:
            allowed += f" and at most {limits[0].le}"
        raise InputError(f"The setting '{key}' must be {allowed}, not {value}.") from None


@functools.cache
def _validator(kind: Any) -> Any:
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python


def _convert_list(key: str, value: Any, kind: Any) -> tuple[Any, ...]:
    if isinstance(value, str):
        value = [part.strip(" '\"") for part in value.strip("[]").split(",") if part.strip()]
    items = list(value) if isinstance(value, list | tuple | range) else [value]
    if len(items) > _MOST_ITEMS and key not in _OF_CLASSES:
        raise InputError(f"The setting '{key}' takes at most {_MOST_ITEMS} values.")
    converted = tuple(convert(key, item, kind) for item in items)
    if key == "objectives" and not all(isinstance(item, Hashable) for item in converted):
        return converted
    if key.endswith("member_augment"):  # Members take them in turn, so a repeat means something.
        return converted
    # A repeated grade is refused with the data at hand, where its other spellings show too.
    return converted if key == "grades" else tuple(dict.fromkeys(converted))


def _convert_arguments(value: Any) -> dict[str, Any]:
    """Text that spells a number, true, false or a list is that value."""
    if not isinstance(value, Mapping):
        raise InputError("Give each of 'arguments' by its name, such as --set arguments.weight=0.1")
    converted = {}
    for name, each in value.items():
        if isinstance(each, str):
            with suppress(ValueError, SyntaxError, MemoryError, RecursionError):
                each = ast.literal_eval({"true": "True", "false": "False"}.get(each, each))
        try:
            text = json.dumps(each.tolist() if hasattr(each, "tolist") else each, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"'arguments.{name}' takes a number, text or a list, since the run stores it. For "
                "anything else, pass an instance of the objective."
            ) from error
        converted[str(name)] = json.loads(text)
    return converted


def _convert_table(key: str, value: Any) -> dict[str, str]:
    if isinstance(value, str):
        pairs = [part.partition("=") for part in value.strip("{}").split(",") if part.strip()]
        value = {old.strip(" '\""): new.strip(" '\"") for old, _, new in pairs}
    if isinstance(value, Mapping) and "" not in as_mapping(value, key).values():
        return as_mapping(value, key)
    what, example = "text", "n02='a red fox'"
    if key == "aliases":
        what, example = "class names", "automobile=car"
    raise InputError(
        f"The setting '{key}' maps class names to {what}, such as --set {key}.{example}."
    )
