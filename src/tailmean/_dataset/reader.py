"""The one reader of labelled data: any layout in, a manifest and its problems out."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.manifest import TEST, TRAIN, Manifest, Problem, Severity
from tailmean._core.text import count
from tailmean._dataset.arrays import split_reference
from tailmean._dataset.checks import files, leaks
from tailmean._dataset.checks.class_names import check_class_names
from tailmean._dataset.checks.counts import check_counts, class_counts
from tailmean._dataset.classes import drop_classes, settle_names
from tailmean._dataset.groups.links import merge_groups
from tailmean._dataset.known import count_problems
from tailmean._dataset.likeness import near_copies
from tailmean._dataset.listing.entries import Entry, Reading
from tailmean._dataset.listing.layouts import list_data
from tailmean._dataset.names import name_key, tidy
from tailmean._dataset.pictures.verify import Fingerprints, ReadFailure, verify

_LISTED = 100


@dataclass(frozen=True)
class Dataset:
    """The readable images, and everything that is wrong with the data, errors first."""

    manifest: Manifest
    problems: tuple[Problem, ...]
    taken: str
    """What was taken as domains and as classes, in words."""
    group_names: Mapping[str, str]
    """By path, for the images that have a declared group."""
    marks: tuple[int, ...] = ()
    """`TRAIN`, `VALIDATION` or `TEST` for each row, as the user declared it. Empty where no row
    is set apart from training. `manifest.splits` is what training makes of them."""


def read_dataset(
    data: str | os.PathLike[str],
    reading: Reading | None = None,
    *,
    aliases: Mapping[str, str] | None = None,
    dropped: Sequence[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Dataset:
    """Read a folder, a table or an array file, and verify every image in it.

    `aliases` maps a class name to the name that it stands for. The classes in `dropped` are left
    out, along with those that a public data set customarily loses; None keeps every class.
    `progress(done, total)` counts verified images. Raises InputError only where no manifest can
    be made.
    """
    reading = reading or Reading()
    # Names come before images, so that a misspelt alias is refused at once.
    listing = settle_names(list_data(data, reading), aliases or {})
    if dropped is not None:
        listing = drop_classes(listing, dropped)
    entries = sorted(listing.entries, key=_order)
    problems: list[Problem] = []
    results = verify(listing.root, [entry.path for entry in entries], progress)

    kept: list[tuple[Entry, Fingerprints]] = []
    faults: dict[str, Problem] = {}
    gaps: list[tuple[str, int]] = []
    places: Counter[str] = Counter()
    for entry, result in zip(entries, results, strict=True):
        places[entry.domain] += 1
        if isinstance(result, ReadFailure):
            gaps.append((entry.domain, places[entry.domain] - 1))
            row = f" (row {entry.line})" if entry.line else ""
            message = f"Cannot read '{result.path}'{row}: {result.cause}"
            faults.setdefault(result.path, Problem("unreadable", result.path, message, "error"))
        else:
            kept.append((entry, result))
    _group_by_patient(kept, problems)
    if {entry.split for entry, _ in kept} == {TEST}:
        message = (
            "All of these images are marked as test. Keep them for evaluate: train would use them."
        )
        problems.append(Problem("only_test", ".", message))
    manifest, pictures = _manifest(listing.root, kept, gaps), [found.picture for _, found in kept]
    copies = near_copies(manifest, [found.sketch for _, found in kept], pictures)
    alike = {row: number for number, rows in enumerate(copies, 1) for row in rows.tolist()}
    named = [entry.group and name_key(entry.group) for entry, _ in kept]
    groups = merge_groups(len(kept), pictures, named, map(alike.get, range(len(kept))))
    manifest = replace(manifest, groups=groups)

    problems += [
        *listing.problems,
        *faults.values(),
        *files.check_unsupported(listing.unsupported),
        *files.check_left_out(manifest.paths, [found.left_out for _, found in kept]),
        *check_counts(manifest, listing.declared, listing.doubt),
        *check_class_names(manifest.classes),
        *leaks.check_copies(manifest, pictures),
        *leaks.check_groups(manifest, named),
        *leaks.check_split(manifest, [entry.group for entry, _ in kept]),
        *leaks.check_near_copies(manifest, copies),
    ]
    if not dropped:
        problems += count_problems(manifest)
    if reading.skip_unreadable:
        problems = [
            replace(p, severity="warning") if p.kind == "unreadable" else p for p in problems
        ]
    problems.sort(key=lambda problem: get_args(Severity).index(problem.severity))
    group_names = {entry.path: tidy(entry.group) for entry, _ in kept if entry.group}
    marks = tuple(entry.split for entry, _ in kept)
    if set(marks) == {TRAIN}:
        marks = ()
    return Dataset(manifest, tuple(problems), listing.taken, group_names, marks)


def _group_by_patient(kept: list[tuple[Entry, Fingerprints]], problems: list[Problem]) -> None:
    """An export may give every DICOM file one PatientID, which then names no patient."""
    patients = {found.patient for _, found in kept} - {""}
    if not patients or any(entry.group for entry, _ in kept):
        return
    message = "All DICOM files have the same PatientID, so it is not used as their group."
    if len(patients) > 1:
        kept[:] = [(entry._replace(group=found.patient), found) for entry, found in kept]
        message = f"Each of {count(len(patients), 'PatientID')} in the DICOM files is a group."
    problems.append(Problem("patients", ".", message, "note"))


def require_usable(dataset: Dataset, ignore: Collection[str] = ()) -> None:
    """Raise one InputError that names every error, except those whose kind is in `ignore`."""
    errors = [p for p in dataset.problems if p.severity == "error" and p.kind not in ignore]
    if not errors:
        # Even a caller that accepts a single class can do nothing with none.
        if not len(dataset.manifest):
            raise InputError(f"No image of the data in '{dataset.manifest.root}' can be read.")
        return
    lines = [f"The data in '{dataset.manifest.root}' has {count(len(errors), 'error')}:"]
    lines += [f"  {problem.message}" for problem in errors[:_LISTED]]
    if len(errors) > _LISTED:
        lines.append("  'tailmean check' lists the others.")
    if sum(": no such file" in problem.message for problem in errors) > len(dataset.manifest):
        lines.append("If the images are in another folder, say where with --root.")
    if len(dataset.manifest) and any(problem.kind == "unreadable" for problem in errors):
        lines.append("To go on without the unreadable files, pass --skip-unreadable.")
    raise InputError("\n".join(lines))


def summary(dataset: Dataset) -> dict[str, Any]:
    """What `check --json` prints. `per_class` lists every class, with 0 where a domain has none."""
    manifest = dataset.manifest
    counts = class_counts(manifest).tolist()
    return {
        "reading": dataset.taken,
        "images": len(manifest),
        "classes": list(manifest.classes),
        "domains": {
            name: {"images": sum(row), "per_class": dict(zip(manifest.classes, row, strict=True))}
            for name, row in zip(manifest.domain_names, counts, strict=True)
        },
        "problems": [asdict(problem) for problem in dataset.problems],
        "usable": all(problem.severity != "error" for problem in dataset.problems),
    }


def _order(entry: Entry) -> tuple[str, str, str, str, int]:
    # Folder before name is torchvision's order: a folder's own files, then its sub-folders.
    file, index = split_reference(entry.path)
    folder, _, name = file.rpartition("/")
    return entry.domain, entry.label, folder, name, index or 0


def _manifest(
    root: Path, kept: list[tuple[Entry, Fingerprints]], gaps: list[tuple[str, int]]
) -> Manifest:
    classes = {name: i for i, name in enumerate(sorted({entry.label for entry, _ in kept}))}
    domains = {name: i for i, name in enumerate(sorted({entry.domain for entry, _ in kept}))}
    # Without training images, those for validation are what there is to train on.
    first = min((entry.split for entry, _ in kept), default=TRAIN)
    splits = tuple(TRAIN if entry.split == first else entry.split for entry, _ in kept)
    return Manifest(
        root=root,
        paths=tuple(entry.path for entry, _ in kept),
        digests=tuple(found.digest for _, found in kept),
        labels=np.array([classes[entry.label] for entry, _ in kept], dtype=np.int64),
        domains=np.array([domains[entry.domain] for entry, _ in kept], dtype=np.int64),
        groups=np.arange(len(kept)),
        classes=tuple(classes),
        domain_names=tuple(domains),
        splits=splits if len(set(splits)) > 1 else (),
        gaps=tuple((domains[name], place) for name, place in gaps if name in domains),
    )
