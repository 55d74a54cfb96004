"""What `adapt` gains at unseen sites by each method, and how well `--positive` guards a class.

    python benchmarks/site_learning.py STORE OUT/*/default-leave-one-out

The runs are finished benchmarks of `accuracy.py`, with their cache. STORE keeps each result, so the
same command resumes. It prints Markdown. Labels are drawn at random from two thirds of a site's
groups, and every group that gave none is scored.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from tailmean._core.allocator import keep_freed_memory
from tailmean._core.text import percent
from tailmean._jobs.workspace import Workspace
from tailmean._model.ensemble import Ensemble
from tailmean._model.outputs import Outputs
from tailmean._model.saving import cached_outputs, make_ensemble
from tailmean._nets.fast import for_inference
from tailmean._results.fold import FoldResults, fold_results
from tailmean._scoring.adaptation import cross_validated, from_labels
from tailmean._site import guarding
from tailmean._site.training.members import SiteTraining
from tailmean._site.training.mixture import Mixture, own_logits
from tailmean._site.training.table import Picked, some_sources, table_of
from tailmean._store import atomic
from tailmean._store import model as model_folder
from tailmean._store.run import RunFolder
from tailmean._store.shards import cache_root
from tailmean._task.one_class import balanced_accuracy
from tailmean._task.positive import Positive
from tailmean._training.inference import run_over

POSITIVE = {"malignant", "melanoma", "pothole", "crack"}
RIDGE_DRAWS, FEW = 50, 40
CPU = torch.device("cpu")

Arrays = dict[str, np.ndarray]
Values = Iterator[tuple[str, float]]


def kept(file: Path, make: Callable[[], Arrays]) -> Arrays:
    if not file.exists():
        arrays = make()
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic.replacing(file, None) as opened:
            np.savez(opened, **arrays)
    return dict(np.load(file))


@dataclass
class Site:
    """A fold's model at one unseen domain. The arrays have a row for each of its images."""

    workspace: Workspace
    fold: FoldResults
    name: str
    store: Path

    def __post_init__(self) -> None:
        fold = self.fold
        rows = np.intersect1d(fold.split.unseen, self.workspace.manifest.rows_of(self.name))
        self.rows = rows[fold.task.known(fold.labels[rows])]
        self.labels, self.groups = fold.labels[self.rows], self.workspace.manifest.groups[self.rows]
        self.positive = next((i for i, name in enumerate(fold.classes) if name in POSITIVE), None)
        self.seen = Outputs(**kept(self.store / "seen.npz", self._seen))

    @cached_property
    def model(self) -> Ensemble:
        return make_ensemble(self.workspace, self.fold, "eoa", remembering=False)

    def _seen(self) -> Arrays:
        return cached_outputs(self.model, self.workspace, self.fold, "eoa", self.rows)._asdict()

    def draw(self, labels: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that teach, and those of all other groups."""
        rng = np.random.default_rng(seed)
        groups = rng.permutation(np.unique(self.groups))
        pool = np.flatnonzero(np.isin(self.groups, groups[: round(2 / 3 * len(groups))]))
        taken = rng.permutation(pool)[:labels]
        return taken, np.flatnonzero(~np.isin(self.groups, self.groups[taken]))

    def ridge(self, taken: np.ndarray, *, as_released: bool = False) -> np.ndarray:
        """Release f2c5771 moved a class as far with one label as with many."""
        logits, features = self.seen.logits, self.seen.features
        known = logits[taken], features[taken], self.labels[taken]
        lesson = from_labels(*known, 0) if as_released else from_labels(*known)
        return lesson.applied(logits, features)

    def guarded(self, logits: np.ndarray, taken: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        lifted = logits.copy()
        sought = Positive(self.positive, ("",))
        lifted[:, self.positive] += guarding.lift(self.seen.logits[taken], held_out, sought)
        return lifted

    def trained(
        self, labels: int, seed: int, with_sources: bool, what: str = "logits"
    ) -> np.ndarray:
        """All rows' `logits`, or those of the rows that taught when they are `held_out`."""
        name = f"{labels}-{seed}-{'sources' if with_sources else 'alone'}-{what}.npz"
        taken, _ = self.draw(labels, seed)

        def make() -> Arrays:
            with model_folder.workshop(self.store / name) as folder:
                training = self._training(taken, with_sources, folder)
                if what == "held_out":
                    return {what: training.held_out()}
                return self._tuned_logits(training.ensemble())

        found = kept(self.store / name, make)
        return found[what] if what == "held_out" else self._mixed(found, taken)

    def _training(self, taken: np.ndarray, with_sources: bool, folder: Path) -> SiteTraining:
        workspace, fold = self.workspace, self.fold
        manifest, sources = workspace.manifest, None
        if with_sources:
            rows = some_sources(manifest, fold.split.training)
            sources = Picked(manifest, rows, fold.labels[rows])
        own = Picked(manifest, self.rows[taken], self.labels[taken])
        table = table_of(self.model.card, [own], self.groups[taken], sources)
        backbones = {f.name: workspace.features(f).backbone for f in fold.recipe.families}
        seen = Outputs(*(each[taken] for each in self.seen))
        return SiteTraining(self.model, table, seen, backbones, folder, CPU)

    def _tuned_logits(self, new: Ensemble) -> Arrays:
        """By family. One that tunes no blocks has been seen already."""
        families, own = {f.name: f for f in self.fold.recipe.families}, {}
        for family, net in zip(new.card.families, new.networks.families, strict=True):
            if family is new.card.lead or family.architecture.tuned_blocks > 0:
                plain = self.workspace.features(families[family.name]).plain
                members = run_over([*map(for_inference, net.member)], plain, self.rows)
                own[family.name] = torch.stack(members).mean(0).numpy()
        return own

    def _mixed(self, tuned: Arrays, taken: np.ndarray) -> np.ndarray:
        """The new model's logits. Its correction reads no feature of a tuned family."""
        old, seen = self.model, Outputs(*(each[taken] for each in self.seen))
        mixture = Mixture(old, seen, self.labels[taken], self.groups[taken])
        total = 0
        for i, family in zip(mixture.kept, mixture.card.families, strict=True):
            if i in mixture.tuned:
                own = tuned[family.name] * (family.factor / family.weight)
                total += family.weight * mixture.card.calibration.applied(own)
            else:
                own = own_logits(old.card, self.seen, i)
                total += family.factor * own / mixture.card.temperature
        widths = [family.member[0].head.in_features for family in old.networks.families]
        features = self.seen.features[
            :, np.isin(np.repeat(range(len(widths)), widths), mixture.kept)
        ]
        return mixture.correction().applied(total, features)

    def score(self, logits: np.ndarray, rest: np.ndarray) -> float:
        return balanced_accuracy(logits[rest], self.labels[rest])

    def loses_its_positive_class(self, logits: np.ndarray, rest: np.ndarray) -> bool:
        rows = rest[self.labels[rest] == self.positive]
        then, now = (each[rows].argmax(1) == self.positive for each in (self.seen.logits, logits))
        return then.sum() - now.sum() > 0.1 * len(rows)


def by_method(site: Site, labels: int, options: argparse.Namespace) -> Values:
    for seed in range(options.draws):
        taken, rest = site.draw(labels, seed)
        yield "No labels", site.score(site.seen.logits, rest)
        yield "The ridge of f2c5771", site.score(site.ridge(taken, as_released=True), rest)
        yield "`ridge`", site.score(site.ridge(taken), rest)
        for way in options.ways:
            logits = site.trained(labels, seed, way == "sources")
            title = "`train`" if way == "sources" else "`train` without the sources"
            yield title, site.score(logits, rest)
            if options.guard and site.positive is not None:
                held_out = site.trained(labels, seed, way == "sources", "held_out")
                lifted = site.guarded(logits, taken, held_out)
                yield f"{title}, with `--positive`", site.score(lifted, rest)
                for name, each in ((title, logits), ("`--positive`", lifted)):
                    lost = site.loses_its_positive_class(each, rest)
                    yield f"The positive class loses over 10 points: {name}", lost


def with_few_labels(site: Site) -> Values:
    for seed in range(RIDGE_DRAWS):
        taken, rest = site.draw(FEW, seed)
        ways = {
            "The ridge of f2c5771": site.ridge(taken, as_released=True),
            "`ridge`": site.ridge(taken),
        }
        if site.positive is not None:
            arrays = site.seen.logits, site.seen.features, site.labels, site.groups
            held_out = cross_validated(*(each[taken] for each in arrays))
            ways["`--positive`"] = site.guarded(ways["`ridge`"], taken, held_out)
        yield "No labels", site.score(site.seen.logits, rest)
        for title, logits in ways.items():
            yield title, site.score(logits, rest)
        for title, logits in ways.items() if site.positive is not None else ():
            lost = site.loses_its_positive_class(logits, rest)
            yield f"The positive class loses over 10 points: {title}", lost


def print_table(
    title: str, sets: dict[str, list[Site]], simulate: Callable[[Site], Values]
) -> None:
    """A set's figure is the mean over its sites and their draws."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, own in sets.items():
        for site in own:
            for row, value in simulate(site):
                values[row][name].append(value)
    print(f"\n| {title} | {' | '.join(sets)} | Mean of sets | Of sites | Draws |")
    print(f"|---|{'--:|' * (len(sets) + 3)}")
    for row, found in values.items():
        means = {name: fmean(each) for name, each in found.items()}
        every = [value for each in found.values() for value in each]
        cells = map(percent, [*map(means.get, sets), fmean(means.values()), fmean(every)])
        print(f"| {row} | {' | '.join(cells)} | {len(every):,} |", flush=True)


def sites(run: RunFolder, store: Path) -> list[Site]:
    """Each domain, for the first fold that has not seen it."""
    workspace = Workspace(run, run.manifest, cache_root(), CPU)
    folds = {name: fold for fold in fold_results(run)[::-1] for name in fold.fold.targets}
    return [
        Site(workspace, fold, name, store / fold.fold.name / name) for name, fold in folds.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--labels", nargs="*", type=int, default=[150], help="To train with.")
    parser.add_argument("--ways", nargs="*", default=["sources", "alone"])
    parser.add_argument("--draws", type=int, default=1, help="Of the labels that train.")
    parser.add_argument("--guard", action="store_true", help="Also train with --positive.")
    options = parser.parse_args()
    keep_freed_memory()
    names = {run.absolute().parent.name: run for run in options.runs}
    sets = {name: sites(RunFolder.open(run), options.store / name) for name, run in names.items()}
    print_table(f"{FEW} labels", sets, with_few_labels)
    for labels in options.labels:
        print_table(f"{labels} labels", sets, lambda site, n=labels: by_method(site, n, options))


if __name__ == "__main__":
    main()
