"""What earlier releases stored, brought to the current format as it is opened.

Nothing else branches on a format, and no file is changed by being opened.
"""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from tailmean._core.salting import salt_of, salted
from tailmean._core.scale import ORIGINAL
from tailmean._core.settings import ARGUMENTS, MAIN, key_of
from tailmean._core.tensors import prefixed, under

Json = dict[str, Any]

_ADDED_IN_FORMAT_2: Json = {
    "families": [],
    "held_out": 0,
    "stages": 0,
    "standardise": False,
    "test_invariances": False,
    "from_names": False,
    "guard_combiners": False,
    "descriptions": {},
}
_ADDED_IN_FORMAT_3: Json = {
    "keep_leaks": True,
    "validate_every_class": False,
    "earn_weights": False,
}
_ADDED_TO_EACH_FAMILY: Json = {"summarise": False, "warmup": 0}
"""All three hold the values under which an earlier run means what it meant."""

_ADDED_IN_FORMAT_4: Json = {"aspect": 1.0, "pool_patches": False, "least_weight": 0.2}
"""Likewise, to each family."""

_ONCE_OF_ONE_NETWORK = ("augment", "probe", "probe_penalty", "head_lr", "batchnorm", "lr")
_ONCE_INHERITED = (
    *_ONCE_OF_ONE_NETWORK,
    *("flip", "colour", "token_keep", "token_style", "token_noise"),
    *("members", "search", "weight_decay", "dropout", "batch_size", "max_batch", "class_balanced"),
    *("steps", "checkpoint_every", "checkpoints", "schedule", "precision", "compile"),
    *("label_smoothing", "average_start", "average_start_share", "average_every"),
)
"""In format 2, a family without a value of its own for one of these had the main family's."""

_ONCE_IN_MEMORY = {
    "centres": "centres/training",
    "lesson_centres": "centres/taught",
    "digests": "files/learned",
    "validated": "files/validated",
    "audited": "files/audited",
    "taught_groups": "groups/taught",
    **{name: f"adaptation/{name}" for name in ("gain", "weight", "bias")},
}
"""Formats 2 and 3 kept a model's parts under `memory/`. Any other name there is `part_field`."""


def run_head(head: Json) -> Json:
    """What `run.json` holds."""
    if head["format"] < 3:
        head = _run_of_format_3(head)
    if head["format"] < 4:
        head = head | _settings_of_format_4(head["recipe"], head["defaults"])
        head["data"] = head["data"] | {"source": ""}
    return head


def _settings_of_format_4(settings: Json, defaults: list[str]) -> Json:
    """The objectives' weights were settings, and are arguments where the user gave them."""
    settings, defaults = dict(settings), list(defaults)
    for name in ARGUMENTS.keys() & settings.keys():
        value = settings.pop(name)
        if name in defaults:
            defaults.remove(name)
        else:
            settings["arguments"] = settings.get("arguments", {}) | {name: value}
    added: Json = {"weigh_by_skill": False}
    for family in [MAIN, *settings["families"]]:
        own = {"sized_by_data": family == "cnn", **_ADDED_IN_FORMAT_4}
        added |= {key_of(family, name): value for name, value in own.items()}
    defaults = list(dict.fromkeys([*defaults, *added, "validate_every_class"]))
    return {"recipe": settings | added, "defaults": defaults}


def _run_of_format_3(head: Json) -> Json:
    settings, defaults = dict(head["recipe"]), list(head.get("defaults", []))
    for key, value in (_ADDED_IN_FORMAT_2 | _ADDED_IN_FORMAT_3).items():
        if key not in settings:
            settings[key] = value
            defaults.append(key)
    for prefix in ["", *(f"{family}." for family in settings["families"])]:
        for name, value in _ADDED_TO_EACH_FAMILY.items():
            settings[prefix + name] = value
            defaults.append(prefix + name)
    for family in settings["families"]:
        for name in _ONCE_INHERITED:
            if (key := f"{family}.{name}") not in settings:
                settings[key] = settings[name]
                if name in defaults or name in _ONCE_OF_ONE_NETWORK:
                    defaults.append(key)
    data = {**head["data"], "scale": asdict(ORIGINAL)}
    data["reading"] = {k: v for k, v in data.get("reading", {}).items() if k != "marked"}
    return head | {"recipe": settings, "defaults": defaults, "data": data}


def model(card: Json, weights: Json) -> tuple[Json, Json]:
    """What `model.json` holds, less its format, and the tensors."""
    card = dict(card)
    stored_format = card.pop("format")
    if stored_format == 1:  # It has one family, at the top.
        family = {key: card.pop(key, None) for key in ("architecture", "members")}
        card["families"] = [{"name": "main", **family}]
        weights = prefixed("family/main", weights)
    if stored_format < 3:
        card |= {"trunks_round": True, "scale": asdict(ORIGINAL)}
        if card.get("familiar"):  # It also held what an estimate from confidence needed.
            card["familiar"] = {"limit": card["familiar"].get("limit")}
    if stored_format < 4:
        card["task"] = "class"
        networks = {key: each for key, each in weights.items() if not key.startswith("memory/")}
        weights = networks | prefixed("parts", _parts_of_format_4(under("memory", weights)))
    return card, weights


def _parts_of_format_4(memory: Json) -> Json:
    parts = {
        _ONCE_IN_MEMORY.get(name, name.replace("_", "/", 1)): np.asarray(tensor)
        for name, tensor in memory.items()
    }
    if "baseline/measures" in parts:
        parts["baseline/measures"] = _measures_of_format_4(parts["baseline/measures"])
    if "groups/taught" in parts:  # Their digests had no salt, and no training group was kept.
        salt, none = salt_of(parts["taught/digests"]), np.zeros(0, np.int64)
        taught = sorted(salted(digest, salt) for digest in parts["groups/taught"].tolist())
        groups = {"salt": salt, "trained": none, "sites": none}
        parts |= prefixed("groups", groups | {"taught": np.array(taught, np.int64)})
    return parts


def _measures_of_format_4(measures: np.ndarray) -> np.ndarray:
    """[image, measure] The amount of detail and whether an image is unfamiliar were not kept."""
    widened = measures[:, [0, 1, 2, 3, 4, 5, 6, 0, 7, 8, 9, 0]]
    widened[:, [7, 11]] = math.nan
    return widened


def pickled_model(card: Json, weights: Json) -> tuple[Json, Json]:
    """As `model`. A pickle that names no format is of format 2."""
    return model({"format": 2, **card}, weights)


def is_same_code(stored: str, now: str) -> bool:
    """By the digests of a user's objective. Format 2 kept only the part before the hyphen."""
    return stored in (now, now.partition("-")[0])


def job_state(state: Json) -> Json:
    """What a job's `state.json` holds."""
    facts = state.get("facts", {})
    if "standing" in facts:
        facts["prior_weight"] = facts.pop("standing")
    return state
