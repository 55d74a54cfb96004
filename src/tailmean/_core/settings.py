"""Turn flags, a settings file and keyword arguments into one checked recipe."""

import functools
import numbers
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from tailmean._core.errors import InputError, unknown
from tailmean._core.presets import PRESETS
from tailmean._core.recipe import SETTINGS, Recipe

_MAX_FILE_BYTES = 1 << 20
_TAKES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def read_settings_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keys and values of a TOML file."""
    try:
        with Path(path).open("rb") as file:
            raw = file.read(_MAX_FILE_BYTES + 1)
        if len(raw) > _MAX_FILE_BYTES:
            raise InputError(f"The settings file {path} is over 1 MB. Is it the right file?")
        utf16 = raw[:2] in (b"\xff\xfe", b"\xfe\xff")
        return tomllib.loads(raw.decode("utf-16" if utf16 else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the settings file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The settings file {path} is not UTF-8. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The settings file {path} is not valid TOML: {error}.") from error


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` texts as settings. `aliases.old=new` adds one alias."""
    settings: dict[str, Any] = {}
    for text in assignments:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--set takes key=value, such as lr=1e-4, but got '{text}'.")
        if key.startswith("aliases."):
            settings.setdefault("aliases", {})[key.removeprefix("aliases.")] = value
        else:
            settings[key] = value
    return settings


def typed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings under their proper keys, each converted to its type and within its range."""
    result = {}
    for spelling, value in settings.items():
        key = spelling.replace("-", "_")
        if key not in SETTINGS:
            raise unknown("setting", spelling, SETTINGS)
        if value is not None:
            result[key] = _convert(key, value, SETTINGS[key])
    return result


def resolve(settings: Mapping[str, Any]) -> Recipe:
    """The preset that `settings` names, with the rest of them on top."""
    given = typed(settings)
    preset = given.get("preset", "default")
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    recipe = Recipe.of(**{**PRESETS[preset], **given})
    if "checkpoints" in given and "checkpoint_every" not in given:
        recipe = recipe.but(checkpoint_every=0)
    if not recipe.losses.objectives:
        raise InputError("The setting 'objectives' is empty. Name at least one, such as erm.")
    family = recipe.family
    if 0 < family.image_size < 8:
        raise InputError(f"An image size of {family.image_size} is too small. Use 8 or more.")
    frozen = family.tuned_blocks != -1 or recipe.training.batchnorm == "frozen"
    if frozen and not family.pretrained:
        raise InputError(
            "The backbone small-cnn is not pretrained, so no part of it can be frozen. "
            "Use --preset small-cnn."
        )
    return recipe


def left_to_preset(given: Collection[str]) -> list[str]:
    """The settings that `given` does not decide."""
    decided = {*given, *(["checkpoint_every"] if "checkpoints" in given else [])}
    return [key for key in SETTINGS if key not in decided]


def _convert(key: str, value: Any, kind: Any) -> Any:
    """pydantic checks one value. Lists and tables may also be typed as text."""
    if get_origin(kind) is tuple:
        if isinstance(value, str):
            value = [part.strip(" '\"") for part in value.strip("[]").split(",") if part.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        converted = tuple(_convert(key, item, get_args(kind)[0]) for item in items)
        return converted if key == "member_augment" else tuple(dict.fromkeys(converted))
    if key == "objectives" and not isinstance(value, str | os.PathLike):
        if not isinstance(value, type):
            raise InputError(f"'objectives' takes names or classes, not a {type(value).__name__}.")
        return value
    if get_origin(kind) is dict:
        return _convert_aliases(value)
    plain, *limits = get_args(kind) if get_origin(kind) is Annotated else (kind,)
    spelt = os.fspath(value) if isinstance(value, os.PathLike) else value
    if plain in (int, float) and isinstance(value, str | numbers.Real):
        with suppress(ValueError):  # 1e3 is a whole number, and True is no number.
            spelt = None if isinstance(value, bool) else float(value)
    try:
        return _validator(kind)(spelt)
    except ValidationError as error:
        if plain not in _TAKES:
            raise unknown(f"value of '{key}':", value, get_args(kind)) from None
        if not error.errors()[0]["type"].endswith("_than_equal"):
            raise InputError(f"The setting '{key}' takes {_TAKES[plain]}, not {value!r}.") from None
        low, high = limits[0].ge, getattr(limits[0], "le", None)
        allowed = f"at least {low}" if high is None else f"from {low} to {high}"
        raise InputError(f"The setting '{key}' must be {allowed}, not {value}.") from None


@functools.cache
def _validator(kind: Any) -> Any:
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python


def _convert_aliases(value: Any) -> dict[str, str]:
    if isinstance(value, str):
        pairs = [part.partition("=") for part in value.strip("{}").split(",") if part.strip()]
        value = {old.strip(" '\""): new.strip(" '\"") for old, _, new in pairs}
    if not isinstance(value, Mapping) or not all(isinstance(v, str) and v for v in value.values()):
        raise InputError(
            "The setting 'aliases' maps class names to class names, such as "
            "--set aliases.automobile=car."
        )
    return dict(value)
