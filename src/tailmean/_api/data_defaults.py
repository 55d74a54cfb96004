"""The defaults that depend on the data. A new run fixes them, and keeps them like any others."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import inf
from statistics import fmean, geometric_mean, median

import numpy as np

from tailmean._core.architecture import Architecture
from tailmean._core.job import Fold
from tailmean._core.manifest import Manifest
from tailmean._core.presets import FOLLOWING_THE_DATA, FOR_LARGE_PICTURES, UNVIEWED_TASKS
from tailmean._core.progress import say
from tailmean._core.recipe import Recipe
from tailmean._core.settings import Settings, key_of, undecided
from tailmean._core.sizing import (
    MOST_IMAGES,
    UsualPictures,
    detail_size,
    kept_aspect,
    sized_settings,
    steps_to_cover,
)
from tailmean._dataset.known import recognise
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._dataset.split import limit_within, source_rows
from tailmean._task.table import task_of

_CURVE_IMAGES_OF_TRAIN = 100
"""There the curves are a by-product, and those of a benchmark would take a tenth of the time."""
_MEASURED_PICTURES = 15
_MUCH_SMALLER = 2.2
_LEAST_FINDING = 7
"""In pixels of what a network sees: half a patch."""


def usual_pictures(manifest: Manifest, folds: Sequence[Fold]) -> UsualPictures:
    """Of the folds' sources, by a few from all over them."""
    rows = np.unique(np.concatenate([source_rows(manifest, fold.sources) for fold in folds]))
    spread_out = rows[np.linspace(0, len(rows) - 1, _MEASURED_PICTURES).astype(int)]
    source = ImageSource.of(manifest)
    sizes = [source.open(manifest.paths[row]).size for row in spread_out]
    return UsualPictures(
        side=median(map(geometric_mean, sizes)),
        # Upright and sideways photographs together make a square, which distorts them least.
        aspect=geometric_mean(width / height for width, height in sizes),
    )


def note_reduction(pictures: UsualPictures, lead: Architecture) -> None:
    """Say so where the lead sees only a small part of the pictures' pixels. Any other family may
    yet be dropped."""
    factor = pictures.side / geometric_mean(lead.shape)
    if factor < _MUCH_SMALLER:
        return
    height, width = lead.shape
    note = (
        f"Note: The pictures are reduced {factor:.1f} times, to {width}×{height} px, so a finding "
        f"under about {round(_LEAST_FINDING * factor)} px across may be lost. If yours are that "
        "small, crop the pictures or raise --image-size."
    )
    if lead.picture_size:
        height, width = lead.picture_shape
        note += f" Another family sees {width}×{height} px, if it earns its place in the model."
    say(note)


def data_defaults(
    recipe: Recipe,
    given: Collection[str],
    manifest: Manifest,
    folds: Sequence[Fold],
    pictures: UsualPictures,
    *,
    with_detail: bool = True,
) -> Settings:
    """They read no label. `given` are the settings that the user gave."""
    defaults: Settings = {}
    follows, limit = recipe.preset in FOLLOWING_THE_DATA, recipe.splitting.source_images
    if follows and not limit and "source_images" not in given:
        limit = defaults["source_images"] = limit_within(manifest, folds, MOST_IMAGES)
    if follows and folds[0].name == "train":
        defaults["curve_images"] = _CURVE_IMAGES_OF_TRAIN
    by_paper: Settings = {}
    if recipe.preset == "paper" and (known := recognise(manifest)):
        by_paper = {"steps": known.steps, "checkpoint_every": known.checkpoint_every}
    sizes = {name: len(source_rows(manifest, [name])) for name in manifest.domain_names}
    used = (sum(min(sizes[name], limit or inf) for name in fold.sources) for fold in folds)
    images, sources = (1 - recipe.splitting.validation_share) * fmean(used), len(folds[0].sources)
    aspect = recipe.lead.encoder.aspect if "aspect" in given else kept_aspect(pictures.aspect)
    asks_to_augment = any(key.rpartition(".")[2] in ("augment", "member_augment") for key in given)
    for family in recipe.families:
        own, sampling = dict(by_paper), family.sampling
        if family.training.sized_by_data:
            own = sized_settings(images, pictures.side, sources)
            if undecided([key_of(family.name, "batch_size")], given):
                sampling = replace(sampling, batch_size=own["batch_size"])
        if follows:
            longer = steps_to_cover(images, sampling.images_a_step(sources))
            own["steps"] = max(own.get("steps", family.training.steps), longer)
        if family.encoder.pool_patches:
            own["aspect"] = aspect
        if manifest.task in UNVIEWED_TASKS and not asks_to_augment:
            own["views"] = 0
        defaults |= {key_of(family.name, name): value for name, value in own.items()}

    refused = task_of(manifest).refused
    if refused.keys() & set(recipe.combining.methods):  # One that the user asked for stays.
        defaults["methods"] = tuple(m for m in recipe.combining.methods if m not in refused)

    detail = FOR_LARGE_PICTURES.get(recipe.preset) if with_detail else None
    size = detail_size(len(manifest), pictures.side)
    if detail and size and not {"families", "backbone", "image_size"} & set(given):
        defaults["families"] = (*(family.name for family in recipe.families[1:]), detail)
        defaults[key_of(detail, "image_size")] = size
        defaults[key_of(detail, "aspect")] = aspect
    return defaults
