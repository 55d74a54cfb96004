"""Leave whole classes out of a data set."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tailmean._core.errors import unknown
from tailmean._core.manifest import Manifest, Problem
from tailmean._dataset.checks.counts import check_counts
from tailmean._dataset.names import match_classes
from tailmean._dataset.reader import Dataset

_SHARED = {"airplane", "bird", "car", "cat", "deer", "dog", "horse", "ship", "truck"}
_CIFAR_AND_STL = {frozenset({*_SHARED, "frog"}), frozenset({*_SHARED, "monkey"})}


def drop_classes(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Without `names`. CIFAR-10 beside STL-10 loses `frog` and `monkey`, as is customary."""
    manifest = dataset.manifest
    lists = {
        frozenset(manifest.classes[i] for i in np.unique(manifest.labels[manifest.domains == d]))
        for d in range(len(manifest.domain_names))
    }
    names = [*names, *(("frog", "monkey") if lists == _CIFAR_AND_STL else ())]
    dropped = match_classes(names, manifest.classes)
    if not dropped:
        return dataset
    if -1 in dropped:
        raise unknown("class in drop_classes:", names[dropped.index(-1)], manifest.classes)
    rows = np.flatnonzero(~np.isin(manifest.labels, dropped))
    rest = _subset(manifest, rows)
    marks = tuple(dataset.marks[row] for row in rows) if dataset.marks else ()
    gone = sorted(set(manifest.classes) - set(rest.classes))
    message = (
        f"Left out of training and of every score: {', '.join(gone)} "
        f"({len(manifest) - len(rest)} images). {len(rest.classes)} classes remain."
    )
    note = Problem("dropped_classes", str(manifest.root), message, "note")
    others = [p for p in dataset.problems if p.kind != "missing_class"]
    empty = {p.path.partition("/")[::2] for p in others if p.kind == "empty_class"}
    others += [p for p in check_counts(rest, empty) if p.kind == "missing_class"]
    return dataclasses.replace(dataset, manifest=rest, problems=(*others, note), marks=marks)


def _subset(manifest: Manifest, rows: np.ndarray) -> Manifest:
    classes, labels = np.unique(manifest.labels[rows], return_inverse=True)
    names, domains = np.unique(manifest.domains[rows], return_inverse=True)
    return dataclasses.replace(
        manifest,
        paths=tuple(manifest.paths[row] for row in rows),
        digests=tuple(manifest.digests[row] for row in rows),
        labels=labels,
        splits=tuple(manifest.splits[row] for row in rows if manifest.splits),
        gaps=(),
        domains=domains,
        groups=manifest.groups[rows],
        classes=tuple(manifest.classes[i] for i in classes),
        domain_names=tuple(manifest.domain_names[i] for i in names),
    )
