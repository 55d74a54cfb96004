"""What a model can do at an unseen site: adapt, notice strangers, and estimate its accuracy.

    python benchmarks/new_site.py OUT/*/default-leave-one-out

The arguments are finished benchmarks of `accuracy.py`. Scores are balanced accuracy, and means over
each set's folds. It prints Markdown.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from tailmean._core.text import percent
from tailmean._dataset.split import sample
from tailmean._jobs.workspace import Workspace
from tailmean._model.ensemble import Card
from tailmean._model.familiar import novelty
from tailmean._model.saving import cached_outputs, lead_features, make_ensemble
from tailmean._model.shots import draw
from tailmean._results.fold import fold_results
from tailmean._scoring.adaptation import from_labels, representatives, without_labels
from tailmean._scoring.metrics import accuracy, balanced_accuracy
from tailmean._store.run import RunFolder
from tailmean._store.shards import cache_root

DRAWS, TO_LABEL, STRANGERS, DOMINANT = 10, 20, 40, 0.9


@dataclass(frozen=True)
class Site:
    """One fold's model on its unseen domain: [row, ...] arrays, and the novelty of `strangers`."""

    name: str
    card: Card
    logits: np.ndarray
    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    novelty: np.ndarray
    strangers: np.ndarray

    def adapted(self, taken: np.ndarray, rest: np.ndarray) -> float:
        correction = from_labels(self.logits[taken], self.features[taken], self.labels[taken])
        logits = correction.applied(self.logits[rest], self.features[rest])
        return balanced_accuracy(logits, self.labels[rest])

    def others(self, taken: np.ndarray) -> np.ndarray:
        return np.flatnonzero(~np.isin(self.groups, self.groups[taken]))

    def unlabelled(self, rows: np.ndarray) -> np.ndarray:
        logits, features = self.logits[rows], self.features[rows]
        return without_labels(logits, features).applied(logits, features)


def sites(run: RunFolder, others: Sequence[RunFolder]) -> Iterator[Site]:
    own, *theirs = (
        Workspace(run, each.manifest, cache_root(), torch.device("cpu")) for each in (run, *others)
    )
    for fold in fold_results(run):
        model, (target,) = make_ensemble(own, fold, "eoa"), fold.fold.targets
        rows = own.manifest.rows_of(target)
        found = cached_outputs(model, own, fold, "eoa", rows)
        strangers = [
            lead_features(
                model,
                w,
                fold,
                "eoa",
                sample(w.manifest.domains, np.arange(len(w.manifest)), STRANGERS),
            )
            for w in theirs
        ]
        yield Site(
            target, model.card, found.logits.numpy(), found.features.numpy(), fold.labels[rows],
            own.manifest.groups[rows], found.novelty.numpy(),
            novelty(torch.cat(strangers), model.memory.centres).numpy(),
        )  # fmt: skip


def skewed_gain(site: Site) -> float:
    """In accuracy, with each class in turn making up nine tenths of the site."""
    rng, gains = np.random.default_rng(0), []
    for label in np.unique(site.labels):
        mine, rest = (np.flatnonzero((site.labels == label) == own) for own in (True, False))
        if len(mine) >= 27:  # With the others, the fewest images that `adapt` takes.
            rows = np.r_[mine, rng.permutation(rest)[: round(len(mine) * (1 / DOMINANT - 1))]]
            after, before = (
                accuracy(x, site.labels[rows]) for x in (site.unlabelled(rows), site.logits[rows])
            )
            gains.append(after - before)
    return fmean(gains)


def scores(site: Site) -> dict[str, float]:
    everything, rng = np.arange(len(site.labels)), np.random.default_rng(0)
    marked = representatives(site.features, TO_LABEL)
    drawn = [rng.permutation(everything)[:TO_LABEL] for _ in range(DRAWS)]
    strange = np.r_[np.zeros(len(site.novelty)), np.ones(len(site.strangers))]
    return {
        "No adaptation": balanced_accuracy(site.logits, site.labels),
        "`--unlabelled`": balanced_accuracy(site.unlabelled(everything), site.labels),
        "Its gain in accuracy where one class is 90%": skewed_gain(site),
        **{
            f"{shots} labels a class".replace("1 labels", "1 label"): fmean(
                site.adapted(*draw(site.labels, site.groups, shots, i)) for i in range(DRAWS)
            )
            for shots in (1, 5)
        },
        f"{TO_LABEL} labels at random": fmean(site.adapted(t, site.others(t)) for t in drawn),
        f"`--to-label {TO_LABEL}`": site.adapted(marked, site.others(marked)),
        "AUROC of `novelty` for other sets": roc_auc_score(
            strange, np.r_[site.novelty, site.strangers]
        ),
        "`unfamiliar`: other sets' images": (site.strangers > site.card.familiar.limit).mean(),
        "`unfamiliar`: the site's images": (site.novelty > site.card.familiar.limit).mean(),
    }


def print_tables(sets: dict[str, list[Site]]) -> None:
    rows = defaultdict(list)
    for own in sets.values():
        each = [scores(site) for site in own]
        for key in each[0]:
            rows[key].append(fmean(fold[key] for fold in each))
    print(f"| | {' | '.join(sets)} | Mean |\n|---|{'--:|' * (len(sets) + 1)}")
    for key, row in rows.items():
        print(f"| {key} | {' | '.join(map(percent, [*row, fmean(row)]))} |")
    print("\n| Unseen | Accuracy | Estimate | `estimate_reliable` |\n|---|--:|--:|---|")
    for name, site in ((name, site) for name, own in sets.items() for site in own):
        estimate = (softmax(site.logits, axis=1).max(1) >= site.card.threshold).mean()
        cells = percent(accuracy(site.logits, site.labels)), percent(estimate)
        reliable = "no" if site.card.familiar.doubt(site.novelty) else "yes"
        print(f"| {name}: {site.name} | {' | '.join(cells)} | {reliable} |")


if __name__ == "__main__":
    runs = {Path(folder).parent.name: RunFolder.open(folder) for folder in sys.argv[1:]}
    print_tables(
        {n: [*sites(r, [o for o in runs.values() if o is not r])] for n, r in runs.items()}
    )
