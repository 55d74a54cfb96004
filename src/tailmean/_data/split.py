"""Which rows of a fold are for training, which for validation, and which are unseen."""

from dataclasses import dataclass

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.job import Fold, derive_seed
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Split:
    training: Rows
    validation: Rows
    unseen: Rows


def fold_labels(manifest: Manifest, fold: Fold) -> tuple[tuple[str, ...], Rows]:
    """The classes that the fold's sources have, and each row's index among them, or -1.

    A class that only an unseen domain has gets no output, so that it cannot shape the network.
    """
    present = np.unique(manifest.labels[manifest.rows_of(*fold.sources)])
    column = np.full(len(manifest.classes), -1)
    column[present] = np.arange(len(present))
    return tuple(manifest.classes[i] for i in present), column[manifest.labels]


def make_split(manifest: Manifest, fold: Fold, recipe: Recipe, trial: int) -> Split:
    rows = manifest.rows_of(*fold.sources)
    share = recipe.validation_share
    if fold.repeat is not None:
        rng = np.random.default_rng(derive_seed(recipe.seed, "in-domain", fold.repeat))
        unseen = _hold_out(manifest, rows, 0.1, rng)
        rows, share = np.setdiff1d(rows, unseen), 1 / 9
    else:
        unseen = manifest.rows_of(*fold.targets)

    if recipe.split == "domainbed" and fold.repeat is None:
        trial_seed = recipe.seed * recipe.trials + trial
        parts = [domainbed_holdout(manifest, name, trial_seed, share) for name in fold.sources]
        validation = np.sort(np.concatenate(parts))
    else:
        rng = np.random.default_rng(derive_seed(recipe.seed, "validation", fold.repeat, trial))
        validation = _hold_out(manifest, rows, share, rng)

    if not len(validation) or (fold.repeat is not None and not len(unseen)):
        raise InputError(
            f"No image of {', '.join(fold.sources)} can be set aside for validation: there are "
            "too few, or they are all copies or of one group. Add images or groups."
        )
    return Split(training=np.setdiff1d(rows, validation), validation=validation, unseen=unseen)


def domainbed_holdout(manifest: Manifest, domain: str, trial: int, share: float) -> Rows:
    """DomainBed's `out` split of one domain, in its order."""
    rows = manifest.rows_of(domain)
    seed = derive_seed(trial, manifest.domain_names.index(domain))
    np.random.RandomState(seed).shuffle(rows)
    return rows[: int(share * len(rows))]


def sample(manifest: Manifest, rows: Rows, per_domain: int) -> Rows:
    """A fixed subset of at most `per_domain` rows from each domain."""
    shuffled = np.random.default_rng(0).permutation(rows)
    domains = manifest.domains[shuffled]
    kept = [shuffled[domains == domain][:per_domain] for domain in np.unique(domains)]
    return np.sort(np.concatenate(kept)) if kept else rows


def _hold_out(manifest: Manifest, rows: Rows, share: float, rng: np.random.Generator) -> Rows:
    """About `share` of each domain and class, in whole groups, leaving each some to train on."""
    _, first, group = np.unique(manifest.groups[rows], return_index=True, return_inverse=True)
    domains = manifest.domains[rows]
    _, cell = np.unique(
        domains * len(manifest.classes) + manifest.labels[rows], return_inverse=True
    )
    members = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    # Ordered by first row, because group numbers also depend on the domains that are left out.
    order = rng.permutation(np.argsort(first))

    left = np.bincount(cell)
    wanted = share * left
    held = np.zeros(len(members), dtype=bool)

    def take(g: int, *, if_wanted: bool) -> None:
        cells, counts = np.unique(cell[members[g]], return_counts=True)
        closer = np.abs(wanted[cells] - counts).sum() < np.abs(wanted[cells]).sum()
        if (closer or not if_wanted) and (left[cells] > counts).all():
            held[g] = True
            left[cells] -= counts
            wanted[cells] -= counts

    for g in order:
        take(g, if_wanted=True)
    # Large groups or tiny classes can leave a domain without any: it gives its smallest group.
    for domain in np.setdiff1d(domains, domains[held[group]]):
        for g in sorted(
            np.intersect1d(order, group[domains == domain]),
            key=lambda g: (len(members[g]), first[g]),
        ):
            if held[group[domains == domain]].any():
                break
            take(g, if_wanted=False)
    return rows[held[group]]
