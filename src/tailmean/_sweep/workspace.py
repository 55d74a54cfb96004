"""What the jobs of one process share: the networks to start from, and the cached images."""

import copy
import dataclasses
import json
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tailmean._core.errors import InputError
from tailmean._core.hardware import keep_freed_memory
from tailmean._core.job import Fold, Kind, derive_seed
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.recipe import Recipe
from tailmean._dataset.sources import ImageSource
from tailmean._dataset.split import Split, make_split
from tailmean._features.augment import Augmentation, names_of, pixel_augmentation
from tailmean._features.batches import seed_torch
from tailmean._features.cache import RowCache
from tailmean._features.pixels import Resize, in_threads
from tailmean._features.tokens import token_augmentation
from tailmean._nets import int8
from tailmean._nets.backbones import Weights, load_backbone
from tailmean._nets.build import build
from tailmean._nets.fast import fast_trunk, trunk_batch
from tailmean._nets.network import Architecture, Branch, place
from tailmean._store import atomic
from tailmean._store.run import RunFolder
from tailmean._sweep.plan import recipe_of, role_of, roles

_CPU = torch.device("cpu")


class Backbone:
    """One backbone over one data set."""

    def __init__(
        self,
        architecture: Architecture,
        weights: Weights,
        recipe: Recipe,
        manifest: Manifest,
        cache: Path,
        device: torch.device,
    ) -> None:
        self.architecture, self.weights, self.device = architecture, weights, device
        self._recipe, self._manifest = recipe, manifest
        self._source = ImageSource(manifest.root)
        self._resize = Resize(architecture.image_size, architecture.interpolation)
        with torch.random.fork_rng(devices=[]):
            self.trunk, self._branch = build(architecture, 1, weights or None)
        if architecture.trunk_precision == "int8" and not int8.applies_to(self.trunk):
            raise InputError(
                "trunk_precision=int8 is for the frozen trunk of a plain vision transformer, such "
                "as the default preset's. Leave it out here."
            )
        self.run_trunk = fast_trunk(self.trunk, architecture.trunk_precision, device)
        size = architecture.image_size
        self.tunes_features = len(self._branch.stages) > 0
        self._blank = torch.zeros(trunk_batch(device), size, size, 3, dtype=torch.uint8)
        example = self.run_trunk(self._blank)[0].cpu()
        if not example.isfinite().all():
            raise InputError(
                f"The backbone {recipe.family.backbone} gives NaN: its weights are damaged."
            )

        key = f"1 {self._resize}"  # The number is the version of how images are read.
        self._styles: list[str | None] = [None]
        if not self.trunk.empty:
            identity = atomic.checksum(atomic.serialise(weights))
            key += f" {identity} {json.dumps(dataclasses.asdict(architecture))} {device.type}"
            self._styles += (
                list(dict.fromkeys(recipe.family.augmenting.member_augment or ["none"]))
                * recipe.family.augmenting.views
            )
        self.views = []
        """The plain images, then `views` augmented ones for each of `member_augment`."""
        for i, style in enumerate(self._styles):
            view = ""
            if style is not None:
                view = f"{names_of([*recipe.family.augmenting.augment, style], recipe.family.augmenting)} {self._styles[:i].count(style)}"
            compute = partial(self._compute, view, style)
            self.views.append(
                RowCache(cache, key + view, manifest.digests, example, compute, device)
            )

    def views_for(self, own: tuple[str, ...]) -> list[RowCache]:
        styles = (None, *(own or ["none"]))
        return [view for view, s in zip(self.views, self._styles, strict=True) if s in styles]

    def _compute(self, view: str, style: str | None, rows: Rows) -> Tensor:
        paths, at_least = self._manifest.paths, self._resize.at_least
        decoded = in_threads(
            lambda row: self._resize(self._source.open(paths[row], at_least)), rows
        )
        pixels = torch.from_numpy(np.stack(decoded))
        if style is not None:
            augment = pixel_augmentation(self._recipe.family.augmenting, [style])
            with torch.random.fork_rng(devices=[]):
                for i, row in enumerate(rows):
                    seed_torch(derive_seed(view, self._manifest.digests[row]), _CPU)
                    pixels[i] = augment(pixels[i : i + 1])[0].round()
        return pixels if self.trunk.empty else self.run_trunk(pixels)

    def trunk_seconds(self) -> float:
        """Per image."""
        start = time.perf_counter()
        self.run_trunk(self._blank).cpu()
        return (time.perf_counter() - start) / len(self._blank)

    def branch(self, classes: int, seed: int, architecture: Architecture | None = None) -> Branch:
        """A member at step 0. What is not pretrained is drawn from `seed`."""
        seed_torch(seed, _CPU)
        if self.weights:
            branch = copy.deepcopy(self._branch)
            branch.head = torch.nn.Linear(branch.head.in_features, classes)
        else:
            _, branch = build(architecture or self.architecture, classes)
        place(branch, self.device)
        return branch.eval()

    def augmentation(self, own: tuple[str, ...]) -> Augmentation:
        if self.trunk.empty:
            return pixel_augmentation(self._recipe.family.augmenting, own)
        if self.trunk.prefix_tokens is not None:
            return token_augmentation(
                self.trunk.prefix_tokens,
                self._recipe.family.augmenting,
                self._recipe.sampling.batch_size,
            )
        return lambda features: features


class Workspace:
    def __init__(
        self, run: RunFolder, recipe: Recipe, manifest: Manifest, cache: Path, device: torch.device
    ) -> None:
        keep_freed_memory()
        if device.type == "cuda":
            torch.cuda.set_device(device)
            torch.backends.cudnn.benchmark = True
        self.run, self.recipe, self.manifest = run, recipe, manifest
        self.cache, self.device = cache, device
        self._backbones: dict[str, Backbone] = {}
        self._splits: dict[tuple[Fold, int], Split] = {}
        self._trunk_seconds: dict[str, float] = {}

    def backbone(self, kind: Kind) -> Backbone:
        """From the run folder, or from its source if the run has not recorded it yet."""
        role, recipe = role_of(kind, self.recipe), recipe_of(kind, self.recipe)
        if role not in self._backbones:
            if self.run.has_backbone(role):
                fields, weights = self.run.backbone(role)
                architecture = Architecture(**fields)
            else:
                architecture, weights = load_backbone(recipe.family)
            self._backbones[role] = Backbone(
                architecture, weights, recipe, self.manifest, self.cache, self.device
            )
        return self._backbones[role]

    def new_backbones(self) -> dict[str, tuple[dict[str, Any], Weights]]:
        """Load every backbone of the recipe. Returns those that the run has yet to record."""
        loaded = {role: self.backbone(kind) for role, kind in roles(self.recipe).items()}
        return {
            role: (dataclasses.asdict(backbone.architecture), backbone.weights)
            for role, backbone in loaded.items()
            if not self.run.has_backbone(role)
        }

    def trunk_seconds(self, kind: Kind) -> float:
        role = role_of(kind, self.recipe)
        if role not in self._trunk_seconds:
            self._trunk_seconds[role] = self.backbone(kind).trunk_seconds()
        return self._trunk_seconds[role]

    def split(self, fold: Fold, trial: int) -> Split:
        if (fold, trial) not in self._splits:
            self._splits[fold, trial] = make_split(
                self.manifest, fold, self.recipe.splitting, trial
            )
        return self._splits[fold, trial]

    def needed(self, kind: Kind, folds: list[Fold]) -> list[tuple[RowCache, Rows]]:
        """Each cache of a backbone and the rows that these folds read from it."""
        plain, *augmented = self.backbone(kind).views
        sources = self.manifest.rows_of(*{name for fold in folds for name in fold.sources})
        return [(plain, np.arange(len(self.manifest))), *((view, sources) for view in augmented)]
