"""What the jobs of one process share: each family's features, and each fold's data."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tailmean._core.architecture import Architecture
from tailmean._core.job import Fold
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.progress import Advance
from tailmean._core.recipe import Encoder, Family, Recipe, Splitting
from tailmean._core.resize import Resize, share_one_picture
from tailmean._dataset.folds import obstacle_of
from tailmean._dataset.split import FoldData, fold_data
from tailmean._features.pixels import Pictures
from tailmean._features.precision import with_chosen_precision
from tailmean._features.store import FeatureStore
from tailmean._nets.build import Backbone
from tailmean._nets.encoders.backbones import load_backbone
from tailmean._store.run import RunFolder
from tailmean._task.table import task_of

_DECODED_BYTES = 128 << 20

View = tuple[Family, int]
"""A family, and a position in its store's `views`."""


def _encoder_of(family: Family) -> Encoder:
    """Without a probe, nothing would read the summaries. What tunes every block is trained on
    turned pictures, so they stay square."""
    encoder = family.encoder
    aspect = 1.0 if encoder.tuned_blocks == -1 else encoder.aspect
    return replace(encoder, summarise=encoder.summarise and family.probing.probe, aspect=aspect)


def _scaled(advance: Advance, before: float, share: float) -> Advance:
    return lambda done, total: advance(before + share * done / total)


class Workspace:
    """A run on one device. Everything in it is made on first use, and then kept."""

    def __init__(
        self,
        run: RunFolder,
        manifest: Manifest,
        cache: Path,
        device: torch.device | str,
        *,
        trains_on: torch.device | None = None,
    ) -> None:
        """`trains_on` is the workers' device, where that is another than this process's."""
        device = torch.device(device)
        self._trains_on = trains_on or device
        self.run, self.manifest, self.cache, self.device = run, manifest, cache, device
        self.task = task_of(manifest)
        self._stores: dict[str, FeatureStore] = {}
        self._pictures: dict[Resize, Pictures] = {}
        self.embeddings: dict[str, torch.Tensor] = {}
        """Of class names, by key, until the run has recorded them."""
        self._data: dict[tuple[Fold, Splitting, int], FoldData] = {}
        self._obstacles: dict[tuple[Fold, Splitting], str | None] = {}
        self.speeds: dict[str, Any] = {}
        """What `estimate.py` has timed, by network."""

    def load(self, families: Sequence[Family]) -> None:
        """Fetch the backbones of a model's families. They share one picture of each image."""
        new = [family for family in families if not self._knows(family)]
        loaded = [load_backbone(_encoder_of(family)) for family in new]
        shared = share_one_picture([architecture for architecture, _ in loaded])
        for family, architecture, (_, weights) in zip(new, shared, loaded, strict=True):
            self._add(family, Backbone(architecture, weights))

    def features(self, family: Family) -> FeatureStore:
        """The backbone comes from the run folder, or from its source if that has none yet."""
        key = family.backbone_key
        if not self._knows(family):
            self.load([family])
        elif key not in self._stores:
            fields, weights = self.run.backbone(key)
            self._add(family, Backbone(Architecture(**fields), weights))
        return self._stores[key]

    def _knows(self, family: Family) -> bool:
        return family.backbone_key in self._stores or self.run.has_backbone(family.backbone_key)

    def _add(self, family: Family, backbone: Backbone) -> None:
        shape = backbone.architecture
        resize = Resize.of(shape)
        pictures = self._pictures.setdefault(resize, Pictures(self.manifest, resize))
        if shape.trunk_precision == "auto":
            backbone = with_chosen_precision(backbone, pictures, self._trains_on)
        self._stores[family.backbone_key] = FeatureStore(
            family, backbone, self.manifest, pictures, self.cache, self.device
        )

    def fill(self, wanted: Mapping[View, Rows], advance: Advance) -> int:
        """Cache each view's rows, decoding each image once. Returns how many images don't fit."""
        rows = np.unique(np.concatenate(list(wanted.values())))
        pictures = self.features(next(iter(wanted))[0]).pictures
        size = max(16, _DECODED_BYTES // (3 * math.prod(pictures.resize.shape)))
        left = 0
        for start in range(0, len(rows), size):
            part, lefts = rows[start : start + size], []
            with pictures.kept():
                for i, ((family, view), own) in enumerate(wanted.items()):
                    share, before = len(part) / len(wanted), start + len(part) * i / len(wanted)
                    cache = self.features(family).views[view]
                    lefts.append(
                        cache.fill(np.intersect1d(part, own), _scaled(advance, before, share))
                    )
            left += max(lefts)
        return left

    def obstacle(self, fold: Fold, splitting: Splitting) -> str | None:
        """Why the fold cannot be trained, if it cannot."""
        if (key := (fold, splitting)) not in self._obstacles:
            self._obstacles[key] = obstacle_of(fold, self.manifest, splitting)
        return self._obstacles[key]

    def data(self, fold: Fold, splitting: Splitting, trial: int) -> FoldData:
        if (key := (fold, splitting, trial)) not in self._data:
            self._data[key] = fold_data(self.manifest, *key)
        return self._data[key]


class Workspaces:
    """For trying several recipes on one run. Those that need the same features share one."""

    def __init__(
        self, run: RunFolder, manifest: Manifest, cache: Path, trains_on: torch.device
    ) -> None:
        self._new = partial(Workspace, run, manifest, cache, trains_on=trains_on)
        self._made: dict[Hashable, Workspace] = {}

    def of(self, recipe: Recipe, device: torch.device) -> Workspace:
        key = device, *((f.name, f.encoder, f.augmenting) for f in recipe.families)
        if key not in self._made:
            self._made[key] = self._new(device)
            self._made[key].load(recipe.families)
        return self._made[key]
