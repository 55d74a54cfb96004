"""From a protocol to its folds, and the folds that cannot be trained or scored."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tailmean._core.arguments import as_names
from tailmean._core.errors import InputError, unknown
from tailmean._core.job import IN_DOMAIN, Fold, Rehearsal, derive_seed
from tailmean._core.manifest import TEST, Manifest
from tailmean._core.recipe import Splitting
from tailmean._dataset.forms import form_of
from tailmean._dataset.names import name_key
from tailmean._dataset.split import (
    IF_GROUPS_ARE_WRONG,
    fold_labels,
    make_split,
    source_classes,
    source_rows,
    target_rows,
    used_rows,
)
from tailmean._task.table import task_of

PROTOCOLS = ("leave-one-out", "single-source", IN_DOMAIN)
PAIRS = "leave-two-out"
"""A search trains these folds, for DomainBed's leave-one-out selection."""


def make_folds(
    protocol: str, manifest: Manifest, repeats: int, holdout: object = (), source: object = ()
) -> list[Fold]:
    names = manifest.domain_names
    held, chosen = _domains(holdout, names), _domains(source, names)
    if chosen and protocol != "single-source":
        raise InputError("--source belongs to --protocol single-source. Add that, or drop it.")

    def others(*these: str) -> tuple[str, ...]:
        return tuple(name for name in names if name not in these)

    if protocol == "train":
        # A domain of test images alone is unseen, as if it had been held out.
        held = tuple(n for n in names if n in held or not len(source_rows(manifest, [n])))
        if not others(*held):
            raise InputError(f"--holdout names every domain ({', '.join(held)}). Leave one.")
        sources, targets = others(*held), list(held)
        if manifest.declared(manifest.rows_of(*sources), TEST).any():
            targets.append(next(n for n in ("test", "test split", "/test") if n not in names))
        return [Fold(name="train", sources=sources, targets=tuple(targets))]
    if protocol == IN_DOMAIN:
        if held:
            raise InputError("The in-domain protocol pools all domains, so it takes no --holdout.")
        return [
            Fold(name=f"pooled-{i}", sources=tuple(names), targets=(IN_DOMAIN,), repeat=i)
            for i in range(repeats)
        ]
    if len(names) < 2:
        raise InputError(
            f"The {protocol} protocol needs two domains or more, and the data has one "
            f"({names[0]}). Use --protocol in-domain, or add a domain."
        )
    if protocol == PAIRS:
        if len(names) < 3:
            raise InputError("The selection leave-one-out needs three domains or more.")
        return [
            Fold(name=f"without-{i}-{j}", sources=others(one, other), targets=(one, other))
            for (i, one), (j, other) in combinations(enumerate(names), 2)
        ]
    if protocol == "single-source":
        if held:
            raise InputError("single-source scores on all others. Use --source, not --holdout.")
        return [
            Fold(name=f"from-{names.index(name)}", sources=(name,), targets=others(name))
            for name in chosen or names
        ]
    return [
        Fold(name=f"without-{names.index(name)}", sources=others(name), targets=(name,))
        for name in held or names
    ]


def rehearsals(fold: Fold, most: int) -> dict[tuple[str, ...], Rehearsal]:
    """By the sources that each holds out. Folds of a benchmark share those with equal sources."""
    if len(fold.sources) < 2 or fold.repeat is not None:
        return {}
    count = min(most, len(fold.sources))
    found = {}
    for number in range(count):
        held = fold.sources[number :: max(count, 2)]  # A lone rehearsal holds out half.
        sources = tuple(name for name in fold.sources if name not in held)
        targets = tuple(sorted(held if fold.name == "train" else held + fold.targets))
        name = f"trial-{derive_seed(sources, targets):08x}"  # Stored runs have this folder name.
        found[held] = Rehearsal(name=name, sources=sources, targets=targets)
    return found


def _domains(named: object, names: Sequence[str]) -> tuple[str, ...]:
    given = as_names(named, "A domain")
    by_key = {name_key(name): name for name in names}
    for name in given:
        if name_key(name) not in by_key:
            raise unknown("domain", name, names)
    wanted = {by_key[name_key(name)] for name in given}
    return tuple(name for name in names if name in wanted)


def obstacle_of(fold: Fold, manifest: Manifest, splitting: Splitting) -> str | None:
    """Why `check_fold` would refuse it, if it would."""
    try:
        check_fold(fold, manifest, splitting)
    except InputError as error:
        return str(error)
    return None


def check_fold(fold: Fold, manifest: Manifest, splitting: Splitting) -> None:
    form, sources = form_of(manifest), ", ".join(fold.sources)
    if lack := form.lacks_to_learn(manifest, source_rows(manifest, fold.sources)):
        raise InputError(f"{sources} has {lack}.")
    used = used_rows(manifest, fold.sources, splitting)
    if len(form.classes_in(manifest.labels[used])) < len(source_classes(manifest, fold)):
        raise InputError(
            f"source_images={splitting.source_images} leaves {sources} no image of some classes. "
            "Raise it."
        )
    split = make_split(manifest, fold, splitting, 0)
    _, labels = fold_labels(manifest, fold)
    if not task_of(manifest).known(labels[split.validation]).any():
        raise InputError(f"No validation image of {sources} has a known label. Label some.")
    if fold.repeat is not None and (lack := form.lacks_to_score(labels[split.unseen])):
        raise InputError(f"The test images have {lack}, so they cannot be scored. Add images.")
    if fold.repeat is not None or isinstance(fold, Rehearsal):
        return
    for target in fold.targets:
        rows = target_rows(manifest, fold, target)
        rows = rows[task_of(manifest).known(labels[rows])]
        if not len(rows):
            raise InputError(
                f"'{target}' shares no class with {sources}. If they name the "
                "same things differently, say so with --set aliases.theirs=ours."
            )
        if np.isin(rows, split.leaked_unseen).all():
            raise InputError(
                f"Every image of '{target}' is a copy of a source's image, or shares its group "
                "with one, so none of them is unseen. If each domain numbers its own patients, so "
                "that equal ids are different people, put the domain's name before each id, as "
                f"in north-7. {IF_GROUPS_ARE_WRONG} If the same patients "
                "are meant to be in both, add --set keep_leaks=true."
            )
        if lack := form.lacks_to_score(labels[np.setdiff1d(rows, split.leaked_unseen)]):
            raise InputError(
                f"Of the labels that {sources} has, '{target}' has {lack}, so it cannot be scored. "
                "Add images to it, or hold out another domain."
            )
