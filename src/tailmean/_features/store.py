"""One family's inputs for one data set: each image decoded, through the trunk, and cached."""

import json
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tailmean._core.errors import InputError
from tailmean._core.hardware import seed_torch
from tailmean._core.job import Hyperparameters, derive_seed
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.recipe import Augmenting, Family, Sampling
from tailmean._dataset.split import FoldData, source_rows
from tailmean._features.augment import Augmentation, names_of, pixel_augmentation
from tailmean._features.batches import Batches, Sampler
from tailmean._features.cache import RowCache
from tailmean._features.pixels import Pictures
from tailmean._features.tokens import token_augmentation
from tailmean._nets.build import Backbone
from tailmean._nets.fast import fast_trunk, precision_on, trunk_batch
from tailmean._nets.summaries import SUMMARIES
from tailmean._store import atomic
from tailmean._task.table import task_of

_SMALL_BYTES = 64 << 20
"""A copy of this much costs nothing, and saves opening a file for each tiny picture."""


_ANOTHER_SITE = Augmenting(augment=("zoom", "recolour", "soften"))
"""What stands in for a new site: another scale, another stain or sensor, another focus."""


def _views(family: Family) -> int:
    augmenting = family.augmenting
    if augmenting.views >= 0:
        return augmenting.views
    if family.probing.from_names:  # Its head is fitted on the plain images, and takes no steps.
        return 0
    return 1 if names_of([*augmenting.augment, *augmenting.member_augment], augmenting) else 0


class FeatureStore:
    """`plain` holds [manifest row, ...] trunk outputs, or pixels where the trunk is empty.

    `views` are `plain`, and then the augmented copies for each of `member_augment`. `shifted`
    holds the images as another site might have taken them, alike for every family.
    """

    def __init__(
        self,
        family: Family,
        backbone: Backbone,
        manifest: Manifest,
        pictures: Pictures,
        cache: Path,
        device: torch.device,
    ) -> None:
        self.backbone, self.device, self.task = backbone, device, task_of(manifest)
        self._augmenting = augmenting = family.augmenting
        self._manifest, self.pictures = manifest, pictures
        architecture, shape = backbone.architecture, pictures.resize.shape
        precision = precision_on(architecture.trunk_precision, device)
        self._trunk = fast_trunk(backbone.trunk, precision, device)
        self._blank = torch.zeros(trunk_batch(precision, device), *shape, 3, dtype=torch.uint8)
        output = self._trunk(self._blank).cpu()
        if not output.isfinite().all():
            raise InputError(
                f"The backbone {family.encoder.backbone} gives NaN: its weights are damaged."
            )
        example = backbone.trunk.stored(output)[0]

        key = f"4 {pictures.resize} {manifest.scale}"  # The number is the version of the readers.
        self._styles: list[str | None] = [None]
        if not backbone.trunk.empty:
            identity = atomic.checksum(atomic.serialise(backbone.weights))
            built = replace(architecture, revision="", trunk_precision=precision).stored()
            key += f" {identity} {json.dumps(built)} {device.type}"
            for _ in range(_views(family)):
                self._styles += dict.fromkeys(augmenting.member_augment or ["none"])

        def cached(view: str, augment: Augmentation | None) -> RowCache:
            compute = partial(self._compute, view, augment)
            return RowCache(cache, key + view, manifest.digests, example, compute, device)

        self.plain = cached("", None)
        self.views = [self.plain]
        for i, style in enumerate(self._styles):
            if style is not None:
                names = names_of([*augmenting.augment, style], augmenting)
                view = self._view_name(names, self._styles[:i].count(style))
                self.views.append(cached(view, pixel_augmentation(augmenting, [style])))
        shift = replace(_ANOTHER_SITE, colour=augmenting.colour)
        view = self._view_name(names_of(shift.augment, shift), 0)
        self.shifted = cached(view, pixel_augmentation(shift, ()))

    def _view_name(self, augmentations: list[str], number: int) -> str:
        """Views of one name have the same draws, and behind one trunk they share their files."""
        name, manifest = f"{augmentations} {number}", self._manifest
        if "clutter" in augmentations:  # It shows an image's neighbours too.
            name += f" {atomic.checksum(repr((manifest.digests, manifest.splits)).encode())}"
        return name

    def _compute(self, view: str, augment: Augmentation | None, rows: Rows) -> Tensor:
        pixels = self.pictures[rows]
        if augment is not None:
            with torch.random.fork_rng(devices=[]):
                for i, row in enumerate(rows):
                    # Not by its digest, which differs between a file and its picture in memory.
                    content = atomic.checksum(pixels[i].numpy().tobytes())
                    seed_torch(derive_seed(view, content), pixels.device)
                    batch = pixels[i : i + 1]
                    if "clutter" in view:
                        batch = torch.cat([batch, self.pictures[self._neighbours(row)]])
                    pixels[i] = augment(batch)[0].round().clamp(0, 255)
        return self.backbone.trunk.stored(self._trunk(pixels))

    def _neighbours(self, row: int) -> Rows:
        """Two other images of its domain, and none of the user's test images."""
        manifest = self._manifest
        others = source_rows(manifest, [manifest.domain_names[manifest.domains[row]]])
        others = others[others != row]
        return others[torch.randint(len(others), (2,)).numpy()] if len(others) else np.r_[row]

    def viewed(self, data: FoldData) -> Rows:
        """The rows that have the augmented views in this fold."""
        return data.varied if self._augmenting.views < 0 else data.sources

    def needed(self, data: FoldData) -> list[Rows]:
        """For each view, the rows that training in this fold reads."""
        return [data.rows, *[self.viewed(data)] * (len(self.views) - 1)]

    def prepare(self, needed: Sequence[Rows]) -> None:
        """`needed` are the rows of the first views.

        On a CPU, rows stay in the cache's files, of which the system keeps one copy for all
        processes. They are copied into this one only where reading them there would be slow.
        """
        on_a_cluster = bool(os.environ.get("TAILMEAN_NODE"))
        for view, rows in zip(self.views, needed, strict=False):
            without_room = view.fill(rows)
            small = len(rows) * view.row_bytes <= _SMALL_BYTES
            slow_to_read = without_room or on_a_cluster or self.device.type != "cpu"
            if self.device.type == "cuda" or (view is self.plain and (small or slow_to_read)):
                view.hold(rows)

    def batches(
        self,
        data: FoldData,
        rows: Rows,
        sampling: Sampling,
        hyper: Hyperparameters,
        refuted: Collection[str] = (),
    ) -> Batches:
        """`refuted` are the invariances that the data does not have."""
        styles, trunk = (None, *(hyper.augment or ["none"])), self.backbone.trunk
        augment: Augmentation = torch.nn.Identity()
        if trunk.empty:
            augment = pixel_augmentation(self._augmenting, hyper.augment, refuted)
        elif trunk.prefix_tokens is not None:
            summaries = SUMMARIES if self.backbone.architecture.summarise else 0
            augment = token_augmentation(
                trunk.prefix_tokens, self._augmenting, sampling.batch_size, summaries
            )
        return Batches(
            sampler=Sampler(self.task, rows, data.labels, data.domains, sampling),
            labels=data.labels,
            views=[view for view, s in zip(self.views, self._styles, strict=True) if s in styles],
            viewed=self.viewed(data),
            augment=augment,
            seed=hyper.seed,
            device=self.device,
        )

    @cached_property
    def trunk_seconds(self) -> float:
        """Per image."""
        clock = time.thread_time if self.device.type == "cpu" else time.perf_counter
        start = clock()
        self._trunk(self._blank).cpu()
        return (clock() - start) / len(self._blank)
