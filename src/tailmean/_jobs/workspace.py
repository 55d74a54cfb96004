"""What the jobs of one process share: each family's features, and each fold's data."""

from pathlib import Path

import torch

from tailmean._core.hardware import keep_freed_memory
from tailmean._core.job import Fold
from tailmean._core.manifest import Manifest
from tailmean._core.recipe import Family, Splitting
from tailmean._dataset.split import FoldData, fold_data
from tailmean._features.store import FeatureStore
from tailmean._nets.backbones import load_backbone
from tailmean._nets.build import Backbone
from tailmean._nets.network import Architecture
from tailmean._store.run import RunFolder


class Workspace:
    """A run on one device. Everything in it is made on first use, and then kept."""

    def __init__(
        self, run: RunFolder, manifest: Manifest, cache: Path, device: torch.device
    ) -> None:
        keep_freed_memory()
        if device.type == "cuda":
            torch.cuda.set_device(device)
            torch.backends.cudnn.benchmark = True
        self.run, self.manifest, self.cache, self.device = run, manifest, cache, device
        self._stores: dict[str, FeatureStore] = {}
        self._data: dict[tuple[Fold, Splitting, int], FoldData] = {}

    def features(self, family: Family) -> FeatureStore:
        """The backbone comes from the run folder, or from its source if that has none yet."""
        if family.role not in self._stores:
            if self.run.has_backbone(family.role):
                fields, weights = self.run.backbone(family.role)
                backbone = Backbone(Architecture(**fields), weights)
            else:
                backbone = Backbone(*load_backbone(family))
            self._stores[family.role] = FeatureStore(
                family, backbone, self.manifest, self.cache, self.device
            )
        return self._stores[family.role]

    def data(self, fold: Fold, splitting: Splitting, trial: int) -> FoldData:
        if (key := (fold, splitting, trial)) not in self._data:
            self._data[key] = fold_data(self.manifest, *key)
        return self._data[key]
