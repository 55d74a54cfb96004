"""Each fold's model on its unseen domain, as arrays, for the simulations of `new_site.py`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from tailmean._dataset.groups.links import merge_groups
from tailmean._dataset.split import sample
from tailmean._jobs.workspace import Workspace
from tailmean._model.ensemble import Ensemble
from tailmean._model.outputs import Outputs
from tailmean._model.saving import cached_outputs, lead_features, make_ensemble
from tailmean._model.taught import Taught
from tailmean._results.fold import fold_results
from tailmean._scoring.adaptation import from_labels
from tailmean._scoring.asking import next_round
from tailmean._site import adapting
from tailmean._store.run import RunFolder
from tailmean._store.shards import cache_root

STRANGERS, ROUND, TAUGHT, DRAWS = 20, 10, 40, 10
GROUPED = {"belgium", "germany", "beijing_road", "masonry", "philadelphia_road", "wuxi_road"}
"""At these sites, a file's name starts with its physical sign or its photograph, before `_`."""


@dataclass(frozen=True)
class Site:
    """Every array has a row for each image. `strangers` is the novelty of other sets' images."""

    name: str
    model: Ensemble
    paths: list[Path]
    outputs: Outputs
    labels: np.ndarray
    groups: np.ndarray
    strangers: np.ndarray

    @property
    def logits(self) -> np.ndarray:
        return self.outputs.logits

    @property
    def features(self) -> np.ndarray:
        return self.outputs.features

    def others(self, taken: np.ndarray) -> np.ndarray:
        """The rows of all other groups."""
        return np.flatnonzero(~np.isin(self.groups, self.groups[taken]))

    def split(self, rows: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Those of a random `share` of their groups, and the rest."""
        groups = np.random.default_rng(seed).permutation(np.unique(self.groups[rows]))
        first = np.isin(self.groups[rows], groups[: round(share * len(groups))])
        return rows[first], rows[~first]

    def after(self, taken: np.ndarray) -> np.ndarray:
        """All rows' logits after the labels of `taken`."""
        lesson = from_labels(self.logits[taken], self.features[taken], self.labels[taken])
        return lesson.applied(self.logits, self.features)

    def in_rounds(self, pool: np.ndarray) -> np.ndarray:
        """The rows that `label` asks for."""
        taken = pool[:0]
        while len(taken) < TAUGHT:
            free = np.setdiff1d(pool, taken)
            logits = self.after(taken) if len(taken) else self.logits
            known = self.features[taken], self.labels[taken]
            taken = np.r_[taken, free[next_round(logits[free], self.features[free], *known, ROUND)]]
        return taken

    @cached_property
    def draws(self) -> list["Draw"]:
        return [self._draw(seed) for seed in range(DRAWS)]

    def _draw(self, seed: int) -> "Draw":
        pool, rest = self.split(np.arange(len(self.labels)), 2 / 3, seed)
        taken = self.in_rounds(pool)
        outputs = Outputs(*(each[taken] for each in self.outputs))
        model = adapting.with_labels(self.model, Taught.of(outputs, taken, self.labels[taken]))
        features = self.outputs.features
        logits = model.adapted(self.outputs.logits, features)
        outputs = self.outputs._replace(logits=logits, novelty=model.novelty(features))
        return Draw(pool, rest, taken, outputs)


@dataclass(frozen=True)
class Draw:
    """The rows `taken` from `pool` were labelled in rounds, and gave the model of `outputs`."""

    pool: np.ndarray
    rest: np.ndarray
    taken: np.ndarray
    outputs: Outputs


def sites(run: RunFolder, others: Sequence[RunFolder]) -> Iterator[Site]:
    own, *theirs = (
        Workspace(run, each.manifest, cache_root(), torch.device("cpu")) for each in (run, *others)
    )
    manifest = own.manifest
    for fold in fold_results(run):
        model, (target,) = make_ensemble(own, fold, "eoa"), fold.fold.targets
        rows = fold.split.unseen[fold.labels[fold.split.unseen] >= 0]
        paths = [manifest.root / manifest.paths[row] for row in rows]
        names = [re.sub("_.*", "", path.name) if target in GROUPED else "" for path in paths]
        strangers = []
        for other in theirs:
            some = sample(other.manifest.domains, np.arange(len(other.manifest)), STRANGERS)
            strangers += model.novelty(lead_features(model, other, fold, "eoa", some)).tolist()
        yield Site(
            name=target,
            model=model,
            paths=paths,
            outputs=cached_outputs(model, own, fold, "eoa", rows),
            labels=fold.labels[rows],
            groups=merge_groups(len(rows), names, (manifest.groups[rows] + 1).tolist()),
            strangers=np.array(strangers),
        )
