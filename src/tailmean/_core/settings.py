"""Turn flags, a settings file and keyword arguments into one checked recipe."""

import functools
import numbers
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from tailmean._core.arguments import as_mapping, as_path
from tailmean._core.errors import InputError, unknown
from tailmean._core.presets import FAMILIES, PRESETS, SHARED
from tailmean._core.recipe import FAMILY_SETTINGS, SETTINGS, Recipe

TABLES = ("aliases", "descriptions")
_MAX_FILE_BYTES = 1 << 20
_MOST_ITEMS, _MOST_CHECKPOINTS, _MOST_PIXELS = 64, 20_000, 10**8
_OF_FAMILIES = [f"{family}.{key}" for family in FAMILIES for key in FAMILY_SETTINGS]
_TAKES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def read_settings_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keys and values of a TOML file."""
    try:
        with as_path(path, "config").open("rb") as file:
            raw = file.read(_MAX_FILE_BYTES + 1)
        if len(raw) > _MAX_FILE_BYTES:
            raise InputError(f"The settings file {path} is over 1 MB. Is it the right file?")
        return tomllib.loads(raw.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the settings file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The settings file {path} is not UTF-8. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The settings file {path} is not valid TOML: {error}.") from error


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` texts as settings. `aliases.old=new` adds one entry to that table."""
    settings: dict[str, Any] = {}
    for text in assignments:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--set takes key=value, such as lr=1e-4, but got '{text}'.")
        table, dot, entry = key.partition(".")
        if dot and table in TABLES:
            settings.setdefault(table, {})[entry] = value
        else:
            settings[key] = value
    return settings


def typed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings under their proper keys, each converted to its type and within its range."""
    result: dict[str, Any] = {}
    for spelling, value in settings.items():
        key = spelling.replace("-", "_")
        if key in FAMILIES and isinstance(value, Mapping):
            result |= typed({f"{key}.{name}": each for name, each in value.items()})
        elif key not in SETTINGS and key not in _OF_FAMILIES:
            own = [name for name in _OF_FAMILIES if name.startswith(key.partition(".")[0] + ".")]
            raise unknown("setting", spelling, own or SETTINGS)
        elif value is not None:
            result[key] = _convert(key, value, SETTINGS[key.rpartition(".")[2]])
    return result


def resolve(settings: Mapping[str, Any]) -> Recipe:
    """The preset that `settings` names, with the rest of them on top."""
    given = typed(settings)
    preset = given.get("preset", "default")
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    chosen = {**PRESETS[preset], **({"families": ()} if "backbone" in given else {}), **given}
    if "checkpoints" in given and "checkpoint_every" not in given:
        chosen["checkpoint_every"] = 0
    families = chosen.get("families", ())
    for name in {key.partition(".")[0] for key in given if "." in key}.difference(families):
        raise InputError(
            f"There are settings for the family '{name}', which this run does not have. Add it "
            f"with --set families={','.join([*families, name])}."
        )
    own = {
        f"{name}.{key}": given.get(key, value) if key in SHARED else value
        for name in families
        for key, value in FAMILIES[name].items()
    }
    recipe = Recipe.of(**own | chosen)
    if not recipe.losses.objectives:
        raise InputError("The setting 'objectives' is empty. Name at least one, such as erm.")
    for each in recipe.per_family():
        family = each.family
        if 0 < family.image_size < 8:
            raise InputError(f"An image size of {family.image_size} is too small. Use 8 or more.")
        training, images = each.training, each.sampling.batch_size
        if training.steps / (training.checkpoint_every or training.steps) > _MOST_CHECKPOINTS:
            raise InputError(
                f"The limit is {_MOST_CHECKPOINTS:,} checkpoints. Raise checkpoint_every."
            )
        if 2 * images * family.image_size**2 > _MOST_PIXELS:
            raise InputError(
                f"{images} images a domain at {family.image_size} px are past the limit of "
                f"{_MOST_PIXELS // 10**6} megapixels a step. Lower image_size or batch_size."
            )
        frozen = family.tuned_blocks != -1 or each.training.batchnorm == "frozen"
        if frozen and not family.pretrained:
            raise InputError(
                "The backbone small-cnn is not pretrained, so no part of it can be frozen. "
                "Use --preset small-cnn."
            )
    return recipe


def left_to_preset(given: Collection[str]) -> list[str]:
    """The settings that `given` does not decide."""
    decided = {*given, *(["checkpoint_every"] if "checkpoints" in given else [])}
    decided |= {f"{name}.{key}" for name in FAMILIES for key in SHARED if key in given}
    of_families = [f"{name}.{key}" for name, own in FAMILIES.items() for key in own]
    return [key for key in [*SETTINGS, *of_families] if key not in decided]


def _convert(key: str, value: Any, kind: Any) -> Any:
    """pydantic checks one value. Lists and tables may also be typed as text."""
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's scalars and arrays.
    if key == "drop_classes" and type(value) is int:
        value = str(value)
    if get_origin(kind) is tuple:
        if isinstance(value, str):
            value = [part.strip(" '\"") for part in value.strip("[]").split(",") if part.strip()]
        items = list(value) if isinstance(value, list | tuple | range) else [value]
        if len(items) > _MOST_ITEMS and key != "drop_classes":
            raise InputError(f"The setting '{key}' takes at most {_MOST_ITEMS} values.")
        converted = tuple(_convert(key, item, get_args(kind)[0]) for item in items)
        return converted if key.endswith("member_augment") else tuple(dict.fromkeys(converted))
    if key == "objectives" and not isinstance(value, str | os.PathLike):
        if not isinstance(value, type):
            raise InputError(f"'objectives' takes names or classes, not a {type(value).__name__}.")
        return value
    if get_origin(kind) is dict:
        return _convert_table(key, value)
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
        low, high = limits[0].ge, getattr(limits[0], "le", None)
        allowed = f"at least {low}" + ("" if high is None else f" and at most {high}")
        raise InputError(f"The setting '{key}' must be {allowed}, not {value}.") from None


@functools.cache
def _validator(kind: Any) -> Any:
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python


def _convert_table(key: str, value: Any) -> dict[str, str]:
    if isinstance(value, str):
        pairs = [part.partition("=") for part in value.strip("{}").split(",") if part.strip()]
        value = {old.strip(" '\""): new.strip(" '\"") for old, _, new in pairs}
    if not isinstance(value, Mapping) or "" in as_mapping(value, key).values():
        what, example = (
            ("class names", "automobile=car") if key == "aliases" else ("text", "n02='a red fox'")
        )
        raise InputError(
            f"The setting '{key}' maps class names to {what}, such as --set {key}.{example}."
        )
    return as_mapping(value, key)
