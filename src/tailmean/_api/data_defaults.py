"""The defaults that depend on the data. A new run fixes them, and keeps them like any others."""

from collections.abc import Sequence
from statistics import fmean, geometric_mean, median

import numpy as np

from tailmean._core.job import Fold
from tailmean._core.manifest import Manifest
from tailmean._core.recipe import Recipe
from tailmean._core.settings import Settings, key_of
from tailmean._core.sizing import cnn_settings
from tailmean._dataset.known import recognise
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._dataset.split import source_rows

_MEASURED_PICTURES = 15


def data_defaults(recipe: Recipe, manifest: Manifest, folds: Sequence[Fold]) -> Settings:
    """They read no label."""
    defaults: Settings = {}
    if recipe.preset == "paper" and (known := recognise(manifest)):
        for family in recipe.families:
            if family.name != "cnn":
                defaults[key_of(family.name, "steps")] = known.steps
                defaults[key_of(family.name, "checkpoint_every")] = known.checkpoint_every
    if any(family.name == "cnn" for family in recipe.families):
        of_each_fold = [source_rows(manifest, fold.sources) for fold in folds]
        images = fmean(map(len, of_each_fold)) * (1 - recipe.splitting.validation_share)
        rows = np.unique(np.concatenate(of_each_fold))
        spread_out = rows[np.linspace(0, len(rows) - 1, _MEASURED_PICTURES).astype(int)]
        source = ImageSource.of(manifest)
        side = median(geometric_mean(source.open(manifest.paths[row]).size) for row in spread_out)
        defaults |= cnn_settings(images, side, len(folds[0].sources))
    return defaults
