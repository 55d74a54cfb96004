"""The one reader of labelled data: any layout in, a manifest and its problems out."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.manifest import TRAIN, Manifest, Problem, Rows
from tailmean._core.scale import EACH_IMAGE, SampleRange, Scale
from tailmean._core.text import count, some
from tailmean._dataset.checks import files, leaks
from tailmean._dataset.checks.class_names import check_class_names
from tailmean._dataset.checks.findings import gravest_first, tell
from tailmean._dataset.doubts.search import labelled_table, with_patients
from tailmean._dataset.formats import unsupported_type
from tailmean._dataset.forms import form_of
from tailmean._dataset.grades import as_grades, in_order, mention_categories
from tailmean._dataset.groups.links import merge_groups
from tailmean._dataset.known import count_problems
from tailmean._dataset.likeness import find_likeness
from tailmean._dataset.listing.entries import SAMPLED, Entry, Listing, Reading
from tailmean._dataset.listing.frames import Data, Frame
from tailmean._dataset.names import name_key, tidy
from tailmean._dataset.opening import OpenedImages, open_images
from tailmean._dataset.pictures.scaling import fit_scale


@dataclass(frozen=True)
class Dataset:
    """The readable images, and everything that is wrong with the data, the gravest first."""

    manifest: Manifest
    problems: tuple[Problem, ...]
    taken: str
    """What was taken as domains and as classes, in words."""
    group_names: Mapping[str, str]
    """By path, for the images that have a declared or an evident group."""
    sample_ranges: Sequence[SampleRange | None]
    """For each row, the darkest and brightest samples of a deep image."""
    marks: tuple[int, ...] = ()
    """`TRAIN`, `VALIDATION` or `TEST` for each row, as the user declared it. Empty where no row
    is set apart from training. `manifest.splits` is what training makes of them."""
    reasons: tuple[int, ...] = ()
    """Why each row has a label, as in `Entry`."""
    unlabelled: Sequence[Entry] = ()
    """The images that have no label, and so no row."""
    entries: Sequence[Entry] = ()
    """One for each row."""
    label_names: list[str] | None = None
    """As in `Listing`."""


def read_dataset(
    data: Data,
    reading: Reading | None = None,
    *,
    aliases: Mapping[str, str] | None = None,
    dropped: Sequence[str] | None = None,
    grades: Sequence[str] = (),
    scale: Scale = EACH_IMAGE,
    progress: Callable[[int, int], None] | None = None,
) -> Dataset:
    """Read a folder, a table, a data frame or an array file, and verify every image in it.

    `aliases` maps a class name to the name that it stands for. The classes in `dropped` are left
    out, along with those that a public data set customarily loses; None keeps every class.
    `grades` are the classes in their order, if they have one.
    `scale` is that of the run or the model that the images are for, if there is one yet.
    `progress(done, total)` counts verified images. Raises InputError only where no manifest can
    be made.
    """
    reading = reading or Reading()
    # Names come before images, so that a misspelt alias is refused at once.
    listing = labelled_table(data, reading, aliases or {}, grades)
    form = form_of(listing)
    listing = form.settle(listing, reading, aliases or {}, dropped)
    unlabelled = [entry for entry in listing.entries if not entry.labels]
    listing = _to_open(listing, unlabelled)
    order = []
    if grades:
        if listing.label_names is not None:
            raise InputError("--grades is for one class an image, and these have several labels.")
        classes = {entry.label for entry in listing.entries}
        order = in_order(classes, grades, aliases or {}, dropped or ())

    opened = open_images(listing, scale, progress)
    manifest = replace(_manifest(listing.root, opened), scale=scale, held=listing.held)
    if order:
        manifest = as_grades(manifest, order)

    pictures = [found.picture for found in opened.fingerprints]
    patients = [found.patient for found in opened.fingerprints]
    listing = with_patients(listing, opened.entries, patients)
    names = [tidy(entry.group) for entry in listing.entries]
    named = merge_groups(len(names), map(name_key, names))
    likeness = find_likeness(manifest, [found.sketch for found in opened.fingerprints], pictures)
    manifest = replace(manifest, groups=_groups(named, pictures, likeness.versions))
    if any(names):
        manifest = replace(manifest, group_names=tuple(names))
    # Look-alikes are judged by class, and so by what stands in for several labels.
    scenes = list(leaks.check_scenes(manifest, likeness.same_scene))
    manifest = form.finish(manifest, listing)

    marks = tuple(entry.split for entry in opened.entries)
    if set(marks) == {TRAIN}:
        marks = ()
    problems = [
        *listing.problems,
        *opened.problems,
        *files.check_unsupported(listing.unsupported),
        *files.check_left_out(manifest.paths, [found.left_out for found in opened.fingerprints]),
        *form.check_counts(manifest, listing.declared),
        *check_class_names(manifest.classes),
        *leaks.check_copies(manifest, pictures),
        *leaks.check_near_copies(manifest, likeness.versions),
        *leaks.check_whole_classes(manifest, likeness.whole_classes),
        *scenes,
        *leaks.check_groups(manifest, named, names),
        *leaks.check_split(manifest, marks, names),
    ]
    if isinstance(data, Frame) and not grades:
        problems += mention_categories(manifest.classes, data.orders)
    if not dropped:
        problems += count_problems(manifest)
    if reading.skip_unreadable:
        problems = [
            replace(p, severity="warning") if p.kind == "unreadable" else p for p in problems
        ]
    group_names = {path: name for path, name in zip(manifest.paths, names, strict=True) if name}
    return Dataset(
        manifest=manifest,
        problems=tuple(gravest_first(problems)),
        taken=listing.taken,
        group_names=group_names,
        sample_ranges=[found.sample_range for found in opened.fingerprints],
        marks=marks,
        reasons=tuple(entry.reason for entry in opened.entries),
        unlabelled=unlabelled,
        entries=opened.entries,
        label_names=listing.label_names,
    )


def with_fitted_scale(dataset: Dataset, rows: Rows) -> Manifest:
    """Its manifest, with the one scale for deep images that suits these rows."""
    manifest = dataset.manifest
    domains = [manifest.domain_names[number] for number in manifest.domains[rows]]
    return replace(manifest, scale=fit_scale([dataset.sample_ranges[r] for r in rows], domains))


def require_usable(dataset: Dataset, ignore: Collection[str] = ()) -> None:
    """Raise one InputError that names every error, except those whose kind is in `ignore`."""
    errors = [p for p in dataset.problems if p.severity == "error" and p.kind not in ignore]
    if not errors:
        # Even a caller that accepts a single class can do nothing with none.
        if not len(dataset.manifest):
            raise InputError(f"No image of the data in '{dataset.manifest.root}' can be read.")
        return
    lines = [f"The data in '{dataset.manifest.root}' has {count(len(errors), 'error')}:"]
    lines += tell(errors)
    if sum(": no such file" in problem.message for problem in errors) > len(dataset.manifest):
        lines.append("If the images are in another folder, say where with --root.")
    if len(dataset.manifest) and any(problem.kind == "unreadable" for problem in errors):
        lines.append("To go on without the unreadable files, pass --skip-unreadable.")
    raise InputError("\n".join(lines))


def summary(dataset: Dataset) -> dict[str, Any]:
    """What `check --json` prints."""
    manifest = dataset.manifest
    counts = form_of(manifest).domain_counts(manifest)
    return {
        "reading": dataset.taken,
        "task": manifest.task,
        "images": len(manifest),
        "groups": len(np.unique(manifest.groups)),
        "classes": list(manifest.classes),
        "domains": dict(zip(manifest.domain_names, counts, strict=True)),
        "problems": [asdict(problem) for problem in dataset.problems],
        "usable": all(problem.severity != "error" for problem in dataset.problems),
    }


def table_of(dataset: Dataset) -> Listing:
    """What was read. A group that has no name is called after its first image."""
    manifest = dataset.manifest
    groups = manifest.groups.tolist()
    sizes = Counter(groups)
    names: dict[int, str] = {}
    for candidates in (manifest.group_names, manifest.paths):
        for group, name in zip(groups, candidates, strict=False):
            if name and (sizes[group] > 1 or candidates is manifest.group_names):
                names.setdefault(group, name)
    rows = zip(dataset.entries, groups, strict=True)
    entries = [entry._replace(group=names.get(group, "")) for entry, group in rows]
    entries += dataset.unlabelled
    return Listing(manifest.root, entries=entries, label_names=dataset.label_names)


def _to_open(listing: Listing, unlabelled: Sequence[Entry]) -> Listing:
    """Without the images that have no label, or are of a type that is not read."""
    entries = []
    for entry in listing.entries:
        if entry.labels and (kind := unsupported_type(entry.path)):
            listing.unsupported.append((entry.path, kind))
        elif entry.labels:
            entries.append(entry)
    if listing.table and not entries:
        message = f"'{listing.table.file}' lists no images with a label below its header"
        if kinds := sorted({kind for _, kind in listing.unsupported}):
            message += f" that can be read: convert {some(kinds)} files to PNG or JPEG"
        raise InputError(f"{message}.")
    # Most rows of a file of labels were never asked about.
    if unlabelled and all(entry.reason == SAMPLED for entry in entries):
        paths = [entry.path for entry in unlabelled]
        where = "Move each into the folder of its class." if listing.has_class_folders else ""
        message = f"Left out {count(len(paths))} without a label: {some(paths)}. {where}"
        listing.report("unlabelled", paths[0], message.strip())
    return replace(listing, entries=entries)


def _manifest(root: Path, opened: OpenedImages) -> Manifest:
    """With each image still a group of its own."""
    entries = opened.entries
    classes = {name: i for i, name in enumerate(sorted({entry.label for entry in entries}))}
    domains = {name: i for i, name in enumerate(sorted({entry.domain for entry in entries}))}
    # Without training images, those for validation are what there is to train on.
    first = min((entry.split for entry in entries), default=TRAIN)
    splits = tuple(TRAIN if entry.split == first else entry.split for entry in entries)
    return Manifest(
        root=root,
        paths=tuple(entry.path for entry in entries),
        digests=tuple(found.digest for found in opened.fingerprints),
        labels=np.array([classes[entry.label] for entry in entries], dtype=np.int64),
        domains=np.array([domains[entry.domain] for entry in entries], dtype=np.int64),
        groups=np.arange(len(entries)),
        classes=tuple(classes),
        domain_names=tuple(domains),
        splits=splits if len(set(splits)) > 1 else (),
        gaps=tuple((domains[name], place) for name, place in opened.gaps if name in domains),
    )


def _groups(named: Rows, pictures: Sequence[bytes], versions: Sequence[Rows]) -> Rows:
    """Named groups, copies and near-duplicates, merged."""
    # `merge_groups` takes the number 0 for no key.
    alike = np.zeros(len(named), int)
    for number, rows in enumerate(versions, 1):
        alike[rows] = number
    return merge_groups(len(named), (named + 1).tolist(), pictures, alike.tolist())
