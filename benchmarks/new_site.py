"""What a model can do at an unseen site: adapt, be audited, keep a rule, and notice drift.

    python benchmarks/new_site.py OUT/*/default-leave-one-out

The arguments are finished benchmarks of `accuracy.py`. It needs `mapie`, and prints Markdown. A
set's figure is the mean over its folds of the mean over their draws.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import numpy as np
from site_promises import Values, audits, drifts, rules
from sklearn.metrics import roc_auc_score
from unseen_sites import DRAWS, GROUPED, TAUGHT, Site, sites

from tailmean._core.text import percent
from tailmean._model.shots import draw
from tailmean._scoring.adaptation import without_labels
from tailmean._scoring.asking import representatives
from tailmean._scoring.metrics import rates
from tailmean._store.run import RunFolder
from tailmean._task.one_class import accuracy, balanced_accuracy

DOMINANT = 0.9


def with_labels(site: Site) -> Values:
    """Labels come from two thirds of the groups, and the other third is scored."""
    for seed, each in enumerate(site.draws):
        pool, rest = each.pool, each.rest
        asked = {
            f"{TAUGHT} labels at random": np.random.default_rng(seed).permutation(pool)[:TAUGHT],
            f"{TAUGHT} cluster centres at once": pool[representatives(site.features[pool], TAUGHT)],
            f"{TAUGHT} in rounds": each.taken,
        }
        yield "No adaptation", balanced_accuracy(site.logits[rest], site.labels[rest])
        for title, taken in asked.items():
            yield title, balanced_accuracy(site.after(taken)[rest], site.labels[rest])

        label = site.labels[each.taken[0]]
        logits = site.logits, site.after(pool[site.labels[pool] == label][:10])
        before, after = (
            rates(x[rest].argmax(1) == site.labels[rest], site.labels[rest]) for x in logits
        )
        lost = [before[other] - after[other] for other in before if other != label]
        yield "The most that another class loses to 10 labels of one", max(lost, default=0)
    for number in range(DRAWS):
        taken, rest = draw(site.labels, site.groups, 5, number)
        yield "5 labels a class", balanced_accuracy(site.after(taken)[rest], site.labels[rest])


def from_the_whole_site(site: Site) -> Values:
    """Labels come from anywhere, and all other groups are scored. So each way has its own test."""
    for seed in range(DRAWS):
        pool = np.random.default_rng(seed).permutation(len(site.labels))
        asked = {
            f"{TAUGHT} cluster centres at once": pool[representatives(site.features[pool], TAUGHT)],
            f"{TAUGHT} in rounds": site.in_rounds(pool),
        }
        for title, taken in asked.items():
            rest = site.others(taken)
            yield title, balanced_accuracy(site.after(taken)[rest], site.labels[rest])


def without(site: Site) -> Values:
    def adapted(rows: np.ndarray) -> np.ndarray:
        logits, features = site.logits[rows], site.features[rows]
        return without_labels(logits, features).applied(logits, features)

    yield "No adaptation", balanced_accuracy(site.logits, site.labels)
    yield "`--unlabelled`", balanced_accuracy(adapted(np.arange(len(site.labels))), site.labels)
    rng = np.random.default_rng(0)
    for label in np.unique(site.labels):
        mine, rest = (np.flatnonzero((site.labels == label) == own) for own in (True, False))
        if len(mine) >= 27:  # With the others, the fewest images that `adapt` takes.
            rows = np.r_[mine, rng.permutation(rest)[: round(len(mine) * (1 / DOMINANT - 1))]]
            after, before = (
                accuracy(x, site.labels[rows]) for x in (adapted(rows), site.logits[rows])
            )
            yield "Its gain in accuracy where one class is 90%", after - before
    if len(site.strangers):
        own, limit = site.outputs.novelty, site.model.card.familiar.limit
        strange = np.r_[np.zeros(len(own)), np.ones(len(site.strangers))]
        auroc = roc_auc_score(strange, np.r_[own, site.strangers])
        yield "AUROC of `novelty`, the other sets against the site", auroc
        yield "`unfamiliar`, of the other sets' images", (site.strangers > limit).mean()
        yield "`unfamiliar`, of the site's", (own > limit).mean()


def print_table(sets: dict[str, list[Site]], simulate: Callable[[Site], Values]) -> None:
    folds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    draws: dict[str, int] = defaultdict(int)
    for name, own in sets.items():
        for site in own:
            values = defaultdict(list)
            for title, value in simulate(site):
                values[title].append(value)
                draws[title] += 1
            for title, each in values.items():
                folds[title][name].append(fmean(each))
                if site.name in GROUPED:
                    folds[title]["grouped"].append(fmean(each))
    print(f"\n| | {' | '.join(sets)} | Mean | With groups | Draws |")
    print(f"|---|{'--:|' * (len(sets) + 3)}")
    for title, found in folds.items():
        means = {name: fmean(each) for name, each in found.items()}
        mean = fmean(means[name] for name in sets if name in means)
        cells = map(percent, [*map(means.get, sets), mean, means.get("grouped")])
        print(f"| {title} | {' | '.join(cells)} | {draws[title]:,} |", flush=True)


if __name__ == "__main__":
    runs = {Path(folder).parent.name: RunFolder.open(folder) for folder in sys.argv[1:]}
    found = {n: [*sites(r, [o for o in runs.values() if o is not r])] for n, r in runs.items()}
    for simulation in (with_labels, from_the_whole_site, without, audits, rules, drifts):
        print_table(found, simulation)
