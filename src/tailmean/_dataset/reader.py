"""The one reader of labelled data: any layout in, a manifest and its problems out."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.manifest import Manifest, Problem, Severity
from tailmean._dataset import checks, formats
from tailmean._dataset.arrays import list_arrays, split_reference
from tailmean._dataset.folders import list_folder
from tailmean._dataset.listing import Entry, Listing, count
from tailmean._dataset.names import name_key, unify_classes, unify_domains
from tailmean._dataset.table import list_table
from tailmean._dataset.verify import Fingerprints, ReadFailure, verify
from tailmean._dataset.walk import existing


@dataclass(frozen=True)
class Dataset:
    """The readable images, and everything that is wrong with the data, errors first."""

    manifest: Manifest
    problems: tuple[Problem, ...]


def read_dataset(
    data: str | os.PathLike[str],
    *,
    aliases: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Dataset:
    """Read a folder, a table or an array file, and verify every image in it.

    `aliases` maps a class name to the name that it stands for. `progress(done, total)` counts
    verified images. Raises InputError only where no manifest can be made.
    """
    listing = _list(data)
    # Names come before images, so that a misspelt alias is refused at once.
    entries, declared, problems = _unify(listing, aliases or {})
    entries.sort(key=_order)
    results = verify(listing.root, [entry.path for entry in entries], progress)

    kept: list[tuple[Entry, Fingerprints]] = []
    faults: dict[str, Problem] = {}
    for entry, result in zip(entries, results, strict=True):
        if isinstance(result, ReadFailure):
            row = f" (row {entry.line})" if entry.line else ""
            message = f"Cannot read '{result.path}'{row}: {result.cause}"
            faults.setdefault(result.path, Problem("unreadable", result.path, message, "error"))
        else:
            kept.append((entry, result))
    manifest = _manifest(listing.root, kept)

    problems += [
        *listing.problems,
        *faults.values(),
        *checks.check_unsupported(listing.unsupported),
        *checks.check_classes(manifest, declared),
        *checks.check_copies(manifest, [found.picture for _, found in kept]),
        *checks.check_groups(manifest, [e.group and name_key(e.group) for e, _ in kept]),
    ]
    if skip_unreadable:
        problems = [
            replace(p, severity="warning") if p.kind == "unreadable" else p for p in problems
        ]
    problems.sort(key=lambda problem: get_args(Severity).index(problem.severity))
    return Dataset(manifest, tuple(problems))


def require_usable(dataset: Dataset, ignore: Collection[str] = ()) -> None:
    """Raise one InputError that names every error, except those whose kind is in `ignore`."""
    errors = [p for p in dataset.problems if p.severity == "error" and p.kind not in ignore]
    if not errors:
        # Even a caller that accepts a single class can do nothing with none.
        if not len(dataset.manifest):
            raise InputError(f"No image of the data in '{dataset.manifest.root}' can be read.")
        return
    lines = [f"The data in '{dataset.manifest.root}' has {count(len(errors), 'error')}:"]
    lines += [f"  {problem.message}" for problem in errors]
    if len(dataset.manifest) and any(problem.kind == "unreadable" for problem in errors):
        lines.append("To go on without the unreadable files, pass --skip-unreadable.")
    raise InputError("\n".join(lines))


def summary(dataset: Dataset) -> dict[str, Any]:
    """What `check --json` prints. `per_class` lists every class, with 0 where a domain has none."""
    manifest = dataset.manifest
    counts = checks.class_counts(manifest).tolist()
    return {
        "images": len(manifest),
        "classes": list(manifest.classes),
        "domains": {
            name: {"images": sum(row), "per_class": dict(zip(manifest.classes, row, strict=True))}
            for name, row in zip(manifest.domain_names, counts, strict=True)
        },
        "problems": [asdict(problem) for problem in dataset.problems],
        "usable": all(problem.severity != "error" for problem in dataset.problems),
    }


def _list(data: str | os.PathLike[str]) -> Listing:
    path = existing(data)
    if path.is_dir():
        return list_folder(path)
    suffix = formats.suffix_of(path.name)
    if suffix == "npz":
        return list_arrays(path.parent, [path.name])
    if suffix in formats.IMAGE_SUFFIXES or not path.is_file():
        raise InputError(
            f"'{path}' is not a labelled data set. Name a folder of class folders, a CSV with "
            "the columns path,label,domain, or an .npz file."
        )
    return list_table(path)


def _unify(
    listing: Listing, aliases: Mapping[str, str]
) -> tuple[list[Entry], set[tuple[str, str]], list[Problem]]:
    """The entries and the (domain, class) pairs, with one name for each domain and class."""
    pairs = listing.declared | {(entry.domain, entry.label) for entry in listing.entries}
    domains, about_domains = unify_domains(Counter(domain for domain, _ in pairs))
    classes, about_classes = unify_classes(((domains[d], c) for d, c in pairs), aliases)
    return (
        [Entry(e.path, classes[e.label], domains[e.domain], *e[3:]) for e in listing.entries],
        {(domains[domain], classes[label]) for domain, label in pairs},
        about_domains + about_classes,
    )


def _order(entry: Entry) -> tuple[str, str, str, str, int]:
    # Folder before name is torchvision's order: a folder's own files, then its sub-folders.
    file, index = split_reference(entry.path)
    folder, _, name = file.rpartition("/")
    return entry.domain, entry.label, folder, name, index or 0


def _manifest(root: Path, kept: list[tuple[Entry, Fingerprints]]) -> Manifest:
    classes = {name: i for i, name in enumerate(sorted({entry.label for entry, _ in kept}))}
    domains = {name: i for i, name in enumerate(sorted({entry.domain for entry, _ in kept}))}
    return Manifest(
        root=root,
        paths=tuple(entry.path for entry, _ in kept),
        digests=tuple(found.digest for _, found in kept),
        labels=np.array([classes[entry.label] for entry, _ in kept], dtype=np.int64),
        domains=np.array([domains[entry.domain] for entry, _ in kept], dtype=np.int64),
        groups=checks.merge_groups(
            len(kept),
            (found.picture for _, found in kept),
            (entry.group and name_key(entry.group) for entry, _ in kept),
        ),
        classes=tuple(classes),
        domain_names=tuple(domains),
    )
