"""Flat settings, as users type them and runs store them, and the recipe that they stand for.

Only this module knows the main family. Its settings have plain names, and another family's start
with that family's name, as `cnn.lr` does. A family's value comes from the last of these that has
one: the field's default, the preset, the built-in family of that name, the plain setting unless
that is in `OF_ONE_NETWORK`, and the setting with the family's name.
"""

import dataclasses
import difflib
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Annotated, Any

from annotated_types import Ge

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError, unknown
from tailmean._core.presets import FAMILIES, PRESETS
from tailmean._core.recipe import Amount, Family, Recipe, Share
from tailmean._core.setting_values import convert

Settings = dict[str, Any]

MAIN = "main"
TABLES = ("aliases", "descriptions", "arguments")
OF_ONE_NETWORK = frozenset(
    {"backbone", "architecture", "image_size", "tuned_blocks", "trunk_precision", "stages"}
    | {"aspect", "pool_patches", "least_weight"}
    | {"standardise", "summarise", "augment", "member_augment", "views", "test_invariances"}
    | {"probe", "probe_penalty", "from_names", "head_lr", "batchnorm", "lr", "sized_by_data"}
)
"""No value of these suits unlike networks, so typed plainly they are the main family's alone."""

ARGUMENTS: dict[str, Any] = {
    "coral_weight": Amount,
    "irm_weight": Amount,
    "vrex_weight": Amount,
    "groupdro_eta": Amount,
    "mixup_alpha": Annotated[float, Ge(1e-6)],
    "miro_weight": Amount,
    "dann_weight": Amount,
    "dann_lr": Amount,
    "fish_step": Share,
    "sam_rho": Amount,
}
"""Of the built-in objectives, with their limits. They may be typed without `arguments.`."""

_STORED_ONLY = ("validate_every_class", "weigh_by_skill")
"""A run keeps these, and no user sets them."""
_MAX_FILE_BYTES = 1 << 20
_MOST_CHECKPOINTS = 20_000
_MOST_PIXELS = 10**8
_SMALLEST_IMAGE = 8
_FAMILY_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
"""It names files, so it has one case, and not the hyphen that joins the parts of their names."""
_TAKEN_NAMES = (MAIN, "ent", "model", "student")


def _groups_of(owner: type) -> dict[str, Any]:
    return {f.name: f.type for f in dataclasses.fields(owner) if dataclasses.is_dataclass(f.type)}


def _types_in(groups: Mapping[str, Any]) -> dict[str, Any]:
    return {f.name: f.type for group in groups.values() for f in dataclasses.fields(group)}


_FAMILY_GROUPS = _groups_of(Family)
_RUN_GROUPS = _groups_of(Recipe)
FAMILY_SETTINGS = _types_in(_FAMILY_GROUPS)
"""Those that each family has, and the type of each with its limits."""
_STORED = {"preset": str, "families": tuple[str, ...]} | FAMILY_SETTINGS | _types_in(_RUN_GROUPS)
SETTINGS = {key: kind for key, kind in _STORED.items() if key not in _STORED_ONLY}
PLAIN_NAMES = SETTINGS | ARGUMENTS
"""All that a user may type without a dot."""
_TYPES = _STORED | ARGUMENTS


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


def typed(settings: Mapping[str, Any]) -> Settings:
    """The settings under their proper keys, each converted to its type and within its range."""
    result: Settings = {}
    for spelling, value in settings.items():
        key = spelling.replace("-", "_")
        family, _, name = key.rpartition(".")
        table, dot, entry = spelling.partition(".")
        if dot and table in TABLES:
            result[table] = result.get(table, {}) | convert(table, {entry: value}, SETTINGS[table])
        elif key not in _TYPES and not family and isinstance(value, Mapping):  # A family's table.
            result |= typed({f"{spelling}.{each}": value[each] for each in value})
        elif not family and key not in _TYPES:
            raise unknown("setting", spelling, PLAIN_NAMES)
        elif family and name not in FAMILY_SETTINGS:
            if family not in FAMILIES and difflib.get_close_matches(family, SETTINGS, cutoff=0.8):
                raise unknown("setting", family, SETTINGS)  # Such as a table named `alias`.
            raise unknown("setting", spelling, [f"{family}.{each}" for each in FAMILY_SETTINGS])
        elif value is not None:
            result[key] = convert(key, value, _TYPES[name])
    return result


def resolve(settings: Mapping[str, Any], kept: Mapping[str, Any] | None = None) -> Recipe:
    """The preset that `settings` names, with the rest of them on top.

    `kept` are the defaults that a run began with. They stand in for the preset's, so that the run
    goes on as it began under a release with other defaults.
    """
    given, kept = typed(settings), typed(kept or {})
    for key in _STORED_ONLY:
        if key in given:
            raise InputError(
                f"'{key}' is no longer a setting. Leave it out: a stored run still goes on as it "
                "began."
            )
    preset = given.get("preset", kept.get("preset", "fast" if "backbone" in given else "default"))
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    kept = {key: kept[key] for key in undecided(kept, given)}
    chosen = {**PRESETS[preset], **kept, **given, "preset": preset}
    names = chosen.get("families", ())
    _check_family_names(names, given)

    chosen = _with_checkpoints(chosen, given)
    shared = {k: v for k, v in given.items() if k in FAMILY_SETTINGS and k not in OF_ONE_NETWORK}
    for name in names:
        own = _own_settings(given, name)
        if name not in FAMILIES and "backbone" not in own:
            raise InputError(
                f"The family '{name}' needs a backbone: --set {name}.backbone=NAME. Only these "
                f"are built in: {', '.join(FAMILIES)}."
            )
        defaults = {**PRESETS[preset], **FAMILIES.get(name, {})}
        values = _with_checkpoints(defaults | shared | own, shared | own)
        values |= _own_settings(kept, name)
        chosen |= {f"{name}.{key}": values[key] for key in values if key in FAMILY_SETTINGS}
    recipe = recipe_of(chosen)
    _check(recipe)
    return recipe


def undecided(keys: Iterable[str], given: Collection[str]) -> list[str]:
    """Those of `keys` whose values the `given` settings leave to the preset."""
    left = []
    for key in keys:
        name = key.rpartition(".")[2]
        if key not in given and (name in OF_ONE_NETWORK or name not in given):
            left.append(key)
    return left


def recipe_of(settings: Mapping[str, Any]) -> Recipe:
    """From typed settings, unchecked. One that is missing has its field's default."""
    families = [Family(name=MAIN, job_prefix="", backbone_key="backbone", **_family(settings))]
    for name in settings.get("families", ()):
        groups = _family(_own_settings(settings, name))
        families.append(Family(name=name, job_prefix=name, backbone_key=name, **groups))
    groups = _grouped(_RUN_GROUPS, {**settings, "arguments": _arguments(settings)})
    return Recipe(preset=settings["preset"], families=tuple(families), **groups)


def settings_of(recipe: Recipe) -> Settings:
    """The inverse of `recipe_of`: every setting of the run and of each family."""
    others = [family.name for family in recipe.families if family.name != MAIN]
    settings: Settings = {"preset": recipe.preset, "families": tuple(others)}
    for group in _RUN_GROUPS:
        settings |= vars(getattr(recipe, group))
    for family in recipe.families:
        for group in _FAMILY_GROUPS:
            own = vars(getattr(family, group))
            settings |= {key_of(family.name, name): value for name, value in own.items()}
    return settings


def key_of(family: str, name: str) -> str:
    """What a user types for this family's setting."""
    return name if family == MAIN else f"{family}.{name}"


def _arguments(settings: Mapping[str, Any]) -> Settings:
    """The table `arguments`, and those of the built-in objectives that were typed plainly."""
    arguments = dict(settings.get("arguments", {}))
    for name, kind in ARGUMENTS.items():
        if name in settings:
            arguments[name] = settings[name]
        elif name in arguments:
            arguments[name] = convert(name, arguments[name], kind)
    return arguments


def _own_settings(settings: Mapping[str, Any], family: str) -> Settings:
    start = f"{family}."
    return {k.removeprefix(start): value for k, value in settings.items() if k.startswith(start)}


def _family(settings: Mapping[str, Any]) -> dict[str, Any]:
    return _grouped(_FAMILY_GROUPS, settings)


def _grouped(groups: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, group in groups.items():
        keys = [field.name for field in dataclasses.fields(group) if field.name in settings]
        values[name] = group(**{key: settings[key] for key in keys})
    return values


def _with_checkpoints(settings: Settings, given: Collection[str]) -> Settings:
    """A typed number of checkpoints replaces a preset's interval between them."""
    if "checkpoints" in given and "checkpoint_every" not in given:
        return settings | {"checkpoint_every": 0}
    return settings


def _check_family_names(names: Collection[str], given: Collection[str]) -> None:
    for name in names:
        if not _FAMILY_NAME.fullmatch(name):
            raise InputError(
                f"'{name}' cannot name a family. Use up to 32 small letters, digits and "
                "underscores, and start with a letter."
            )
        if name == MAIN:
            raise InputError(
                f"Every run has the family '{MAIN}', and plain settings describe it. List only "
                "the others in 'families'."
            )
        if name in _TAKEN_NAMES or name in _TYPES:
            raise InputError(f"The name '{name}' is taken. Give the family another.")
    for key in given:
        name, dot, setting = key.rpartition(".")
        if name == MAIN:
            raise InputError(f"The main family's settings are plain: use {setting}, not {key}.")
        if dot and name not in names:
            raise InputError(
                f"There are settings for the family '{name}', which this run does not have. Add it "
                f"with --set families={','.join([*names, name])}."
            )


def _check(recipe: Recipe) -> None:
    if not recipe.losses.objectives:
        raise InputError("The setting 'objectives' is empty. Name at least one, such as erm.")
    for family in recipe.families:
        key = partial(key_of, family.name)
        encoder, training = family.encoder, family.training
        size, images = encoder.image_size, family.sampling.batch_size
        if 0 < size < _SMALLEST_IMAGE:
            raise InputError(
                f"An image size of {size} is too small. Set {key('image_size')} to "
                f"{_SMALLEST_IMAGE} or more."
            )
        if training.steps / (training.checkpoint_every or training.steps) > _MOST_CHECKPOINTS:
            raise InputError(
                f"The limit is {_MOST_CHECKPOINTS:,} checkpoints. Raise {key('checkpoint_every')}."
            )
        if 2 * images * size**2 > _MOST_PIXELS:  # A step may take two domains, whatever max_batch.
            raise InputError(
                f"{images} images a domain at {size} px are past the limit of "
                f"{_MOST_PIXELS // 10**6} megapixels a step. Lower {key('image_size')} or "
                f"{key('batch_size')}."
            )
        partly_frozen = encoder.tuned_blocks != -1 or training.batchnorm == "frozen"
        if partly_frozen and not encoder.pretrained:
            remedy = "--preset small-cnn"
            if family.name != MAIN:
                remedy = f"--set {key('tuned_blocks')}=-1 --set {key('batchnorm')}=refresh"
            raise InputError(
                "The backbone small-cnn is not pretrained, so no part of it can be frozen. "
                f"Use {remedy}."
            )
