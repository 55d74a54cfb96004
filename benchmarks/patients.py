"""Rules for patients at real sites, beside rules for images, and the rounds that seek a class.

    python benchmarks/patients.py OUT/ultrasound/default-single-source

The arguments are finished benchmarks of `accuracy.py`. It prints Markdown. In each draw an audit
takes whole groups until it has enough positive ones, as `label --per group` does. Every rule gets
that audit, and is scored on the groups that gave no label.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import fmean, stdev

import numpy as np
from sklearn.metrics import roc_auc_score
from unseen_sites import DRAWS, ROUND, TAUGHT, Site, sites

from tailmean import InputError
from tailmean._core.text import percent
from tailmean._model.decision import Rule, Ruling
from tailmean._scoring import guarantees
from tailmean._scoring.asking import next_round, round_for
from tailmean._site import promises
from tailmean._site.audit import Sample
from tailmean._site.cases import Cases
from tailmean._store.run import RunFolder
from tailmean._task.positive import Positive

SENSITIVITY, AUDITS, FEWEST_SCORED = 0.9, 1000, 3
NEEDED = guarantees.needed_for_sensitivity(SENSITIVITY)
SOUGHT = ("malignant", "melanoma", "pothole")
POOLINGS: dict[str, Callable[[np.ndarray], float]] = {
    "the mean": np.mean,
    "the mean of the two highest": lambda each: np.sort(each)[-2:].mean(),
    "the chance of any, if independent": lambda each: -np.log1p(-each.clip(max=1 - 1e-7)).sum(),
}


def alone(label: int) -> Positive:
    return Positive(label, ("",))


def positives_of(site: Site) -> list[int]:
    """The classes that enough of the groups have, and enough lack. A disease is the only one."""
    classes, groups = site.model.card.classes, len(np.unique(site.groups))
    if groups > len(site.groups) / 2:
        return []
    sought = [i for i, name in enumerate(classes) if name in SOUGHT] or range(len(classes))
    have = {i: len(np.unique(site.groups[site.labels == i])) for i in sought}
    return [i for i in sought if NEEDED + FEWEST_SCORED <= have[i] <= groups - FEWEST_SCORED]


def of_f2c5771(scores: np.ndarray, groups: np.ndarray) -> float:
    """That release's threshold for images, from the positive ones. Each group weighs the same."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order, allowed = np.argsort(scores), (1 - SENSITIVITY) * (len(sizes) + 1) - 1
    missed = np.cumsum(1 / sizes[places[order]])
    return scores[order[np.searchsorted(missed, allowed + 1e-9, side="right")]] * (1 - 1e-4)


def flags(site: Site, ruling: Ruling, positive: int, audit: np.ndarray) -> Iterator[tuple]:
    """Each rule's name, and [group] what it flags."""
    cases = Cases.of(Sample(site.labels, site.groups), alone(positive), "group")
    chances = ruling.probabilities[:, positive]
    anyway = (ruling.label == positive) | ruling.unfamiliar
    drawn = Sample(site.labels[audit], site.groups[audit]), Ruling(*(x[audit] for x in ruling))
    for title, per in (("**For groups**, by the highest", "group"), ("For images", "image")):
        try:
            threshold = promises.for_sensitivity(*drawn, alone(positive), SENSITIVITY, per=per)
        except InputError:
            continue
        yield title, cases.pooled(anyway | (chances >= threshold))
    mine = audit & (site.labels == positive)
    threshold = of_f2c5771(np.where(anyway, np.inf, chances)[mine], site.groups[mine])
    yield "For images, in f2c5771", cases.pooled(anyway | (chances >= threshold))

    known, floor = cases.pooled(audit) & cases.positive, cases.pooled(anyway)
    of_groups = [chances[cases.places == place] for place in range(len(cases))]
    for title, pooled in POOLINGS.items():
        scores = np.where(floor, np.inf, [*map(pooled, of_groups)])
        yield f"For groups, by {title}", scores >= scores[known].min()
    for title, pooled in (("the highest", np.max), ("the mean", np.mean)):
        scores = np.array([*map(pooled, of_groups)])
        yield f"If only the threshold flagged, by {title}", scores >= scores[known].min()
    yield "No threshold: the label and the unfamiliar alone", floor


def rules(site: Site, positive: int, draws: int, labels: int) -> Iterator[tuple[str, float, float]]:
    """Each rule's missed and flagged shares. First `labels` teach, of half the other groups."""
    cases = Cases.of(Sample(site.labels, site.groups), alone(positive), "group")
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(cases))
        drawn, rest = np.split(order, [np.flatnonzero(cases.positive[order])[NEEDED - 1] + 1])
        logits = site.logits
        if labels:
            teaching, rest = np.array_split(rng.permutation(rest), 2)
            rows = np.flatnonzero(np.isin(cases.places, teaching))
            logits = site.after(rng.permutation(rows)[:labels])
        if not cases.positive[rest].any():
            continue
        ruling = Rule.of(site.model.card).apply(logits, site.outputs.novelty)
        for title, flagged in flags(site, ruling, positive, np.isin(cases.places, drawn)):
            yield title, 1 - flagged[rest][cases.positive[rest]].mean(), flagged[rest].mean()


def print_rules(site: Site, labels: int) -> None:
    found, positives = defaultdict(list), positives_of(site)
    for positive in positives:
        for title, *shares in rules(site, positive, AUDITS // len(positives), labels):
            found[title].append(shares)
    share = fmean(len(set(site.groups[site.labels == i])) for i in positives)
    print(
        f"\n{site.name}, after {labels} labels: {len(set(site.groups))} groups, of which "
        f"{share:.0f} are positive, in the mean of {len(positives)} classes\n"
    )
    print("| Rule | Draws | Missed | To a person |\n|---|--:|--:|--:|")
    for title, each in found.items():
        missed, flagged = zip(*each, strict=True)
        error = stdev(missed) / len(each) ** 0.5 if len(each) > 1 else None
        cells = len(each), percent(fmean(missed), error), percent(fmean(flagged))
        print(f"| {title} | {' | '.join(map(str, cells))} |", flush=True)


def in_rounds(site: Site, pool: np.ndarray, positive: int | None) -> np.ndarray:
    taken = pool[:0]
    while len(taken) < TAUGHT:
        free = np.setdiff1d(pool, taken)
        logits = site.after(taken) if len(taken) else site.logits
        known = logits[free], site.features[free], site.features[taken], site.labels[taken], ROUND
        rows = next_round(*known) if positive is None else round_for([alone(positive)], *known)
        taken = np.r_[taken, free[rows]]
    return taken


def print_rounds(site: Site, positive: int) -> None:
    """Labels come from two thirds of the groups, and the other third is scored."""
    found = defaultdict(list)
    for seed in range(DRAWS):
        pool, rest = site.split(np.arange(len(site.labels)), 2 / 3, seed)
        has = site.labels[rest] == positive
        for sought in (None, positive) if 0 < has.mean() < 1 and len(pool) > TAUGHT else ():
            taken = in_rounds(site, pool, sought)
            chances = site.model.task.probabilities(site.after(taken))[rest, positive]
            found[sought].append([sum(site.labels[taken] == positive), roc_auc_score(has, chances)])
    if found:
        plain, seeking = (np.mean(each, axis=0) for each in found.values())
        share = percent((site.labels == positive).mean())
        cells = f"{plain[0]:.1f} | {seeking[0]:.1f} | {plain[1]:.3f} | {seeking[1]:.3f}"
        print(f"| {site.name} | {share} | {cells} |", flush=True)


if __name__ == "__main__":
    every = [site for folder in sys.argv[1:] for site in sites(RunFolder.open(folder), [])]
    for site in filter(positives_of, every):
        for labels in (0, TAUGHT):
            print_rules(site, labels)
    print(
        "\n| Site | Its share | Positive labels | With `--positive` | AUROC | With `--positive` |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for site in every:
        for positive, name in enumerate(site.model.card.classes):
            if name in SOUGHT:
                print_rounds(site, positive)
