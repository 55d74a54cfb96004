"""The linear probe that tailmean's default must not lose to.

It is the sum of two ridge regressions, balanced over classes and sites: on DINOv2-small's
standardised class token, and on its mean patch token, at 224 px. It learns from all the sources'
images. The tokens come through tailmean's cache, so they have its trunk's rounding.
"""

from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from tailmean._api.data import how_to_read, usable
from tailmean._core.manifest import Manifest
from tailmean._core.settings import resolve
from tailmean._dataset.folds import make_folds
from tailmean._dataset.split import fold_labels, make_split
from tailmean._jobs.workspace import Workspace
from tailmean._nets.summaries import summaries_of
from tailmean._store import shards
from tailmean._store.run import RunFolder
from tailmean._task.one_class import balanced_accuracy
from tailmean._training.inference import run_over

RECIPE = resolve({"preset": "fast"})


def tokens_of(manifest: Manifest) -> list[np.ndarray]:
    """Each image's class token, and its mean patch token."""
    cache, cpu = shards.cache_root(), torch.device("cpu")
    store = Workspace(RunFolder(cache / "no run"), manifest, cache, cpu).features(RECIPE.lead)
    rows = np.arange(len(manifest))
    store.plain.fill(rows)
    readers = [store.backbone.branch(2, 0, cpu).features, lambda x: summaries_of(x)[:, 0].clone()]
    return [tokens.numpy() for tokens in run_over(readers, store.plain, rows)]


def probe_score(data: Path, protocol: str) -> float:
    """The mean balanced accuracy over the folds and unseen domains that `benchmark` has."""
    manifest = usable(data, RECIPE.naming, how_to_read(None, None, None, False, None)).manifest
    tokens, scores = tokens_of(manifest), []
    for fold in make_folds(protocol, manifest, repeats=1):
        classes, labels = fold_labels(manifest, fold)
        split = make_split(manifest, fold, RECIPE.splitting, 0)
        rows = np.union1d(split.training, split.validation)
        cells = manifest.domains[rows] * len(classes) + labels[rows]
        importance = 1 / np.bincount(cells)[cells]
        logits = np.zeros((len(manifest), len(classes)))
        for each in tokens:
            x = StandardScaler().fit(each[rows]).transform(each)
            targets = np.eye(len(classes))[labels[rows]]
            logits += Ridge(alpha=importance.sum()).fit(x[rows], targets, importance).predict(x)
        for target in fold.targets:
            unseen = np.intersect1d(split.unseen, manifest.rows_of(target))
            unseen = unseen[labels[unseen] >= 0]
            scores.append(balanced_accuracy(logits[unseen], labels[unseen]))
    return fmean(scores)
