"""The defaults that depend on the data. A new run fixes them, and keeps them like any others."""

from collections.abc import Sequence
from statistics import fmean, geometric_mean, median

import numpy as np

from tailmean._core.job import Fold
from tailmean._core.manifest import Manifest
from tailmean._core.recipe import Recipe
from tailmean._core.settings import Settings, key_of
from tailmean._core.sizing import sized_settings
from tailmean._dataset.known import recognise
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._dataset.split import source_rows

_MEASURED_PICTURES = 15


def data_defaults(recipe: Recipe, manifest: Manifest, folds: Sequence[Fold]) -> Settings:
    """They read no label."""
    by_paper: Settings = {}
    if recipe.preset == "paper" and (known := recognise(manifest)):
        by_paper = {"steps": known.steps, "checkpoint_every": known.checkpoint_every}
    defaults: Settings = {}
    for family in recipe.families:
        own = _by_size(recipe, manifest, folds) if family.training.sized_by_data else by_paper
        defaults |= {key_of(family.name, name): value for name, value in own.items()}
    return defaults


def _by_size(recipe: Recipe, manifest: Manifest, folds: Sequence[Fold]) -> Settings:
    of_each_fold = [source_rows(manifest, fold.sources) for fold in folds]
    images = fmean(map(len, of_each_fold)) * (1 - recipe.splitting.validation_share)
    rows = np.unique(np.concatenate(of_each_fold))
    spread_out = rows[np.linspace(0, len(rows) - 1, _MEASURED_PICTURES).astype(int)]
    source = ImageSource.of(manifest)
    side = median(geometric_mean(source.open(manifest.paths[row]).size) for row in spread_out)
    return sized_settings(images, side, len(folds[0].sources))
