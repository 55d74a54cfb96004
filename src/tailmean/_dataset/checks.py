"""What is worth saying about a data set whose images are all readable."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tailmean._core.manifest import SPLIT_NAMES, TEST, TRAIN, Manifest, Problem, Rows
from tailmean._core.text import count, some
from tailmean._dataset.names import split_of
from tailmean._dataset.pictures.images import LEFT_OUT

SMALL_DOMAIN = 32
SMALL_CLASS = 5
IMBALANCE = 10
_Group = TypeVar("_Group")


def class_counts(manifest: Manifest) -> Rows:
    """Images by [domain, class]."""
    counts: Rows = np.zeros((len(manifest.domain_names), len(manifest.classes)), dtype=np.int64)
    np.add.at(counts, (manifest.domains, manifest.labels), 1)
    return counts


def merge_groups(size: int, *keyings: Iterable[Hashable]) -> Rows:
    """One number per row, shared by rows that any chain of equal, non-empty keys connects.

    Groups are numbered from 0 in order of their first row.
    """
    links: list[tuple[int, int]] = []
    for keys in keyings:
        first: dict[Hashable, int] = {}
        links += [(row, first.setdefault(key, row)) for row, key in enumerate(keys) if key]
    return connected(size, np.array(links, int).reshape(-1, 2))


def connected(size: int, links: Rows) -> Rows:
    graph = coo_array((np.ones(len(links)), links.T), (size, size))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def check_copies(manifest: Manifest, pictures: Sequence[bytes]) -> Iterator[Problem]:
    """The same picture under two labels, in two domains, or merely twice."""
    rows_of: defaultdict[bytes, list[int]] = defaultdict(list)
    for row, picture in enumerate(pictures):
        rows_of[picture].append(row)
    plain = []
    for rows in rows_of.values():
        if len(rows) == 1:
            continue
        paths = [manifest.paths[row] for row in rows]
        labels = [manifest.classes[i] for i in np.unique(manifest.labels[rows])]
        domains = [manifest.domain_names[i] for i in np.unique(manifest.domains[rows])]
        if len(labels) > 1:
            yield Problem(
                "conflicting_labels",
                paths[0],
                f"The same picture has the labels {some(labels)}: {some(paths)}. "
                "Keep it under the right one.",
            )
        if len(domains) > 1:
            yield Problem(
                "duplicate_across_domains",
                paths[0],
                f"The same picture is in the domains {some(domains)}: {some(paths)}. It flatters "
                "the score of whichever is held out; keep it in one.",
            )
        if len(labels) == len(domains) == 1:
            plain.append(paths)
    if plain:
        yield Problem(
            "duplicate",
            plain[0][0],
            f"Found copies of {count(len(plain), 'picture')} within one class and domain: "
            f"{some((' = '.join(paths[:3]) for paths in plain), 5)}. Copies form one group, so "
            "they can stay.",
            "note",
        )


def check_near_copies(manifest: Manifest, sets: Sequence[Rows]) -> Iterator[Problem]:
    """One problem for each file, which names the others."""
    total = f"{count(sum(map(len, sets)), 'file')} are versions of {count(len(sets), 'picture')}"
    for rows in sets:
        paths = [manifest.paths[row] for row in rows[:4]]
        across = [
            f" They have different {what}."
            for what, column in (("labels", manifest.labels), ("domains", manifest.domains))
            if np.ptp(column[rows])
        ]
        for path in (manifest.paths[row] for row in rows):
            yield Problem(
                "near_duplicate",
                path,
                f"'{path}' is one of {len(rows)} resized, recompressed, mirrored or rotated "
                f"versions of a picture, with {some([p for p in paths if p != path][:3])}."
                f"{''.join(across)} In all, {total}. The default split keeps each picture's "
                "versions on one side.",
            )


def check_split(manifest: Manifest, declared: Sequence[str | None]) -> Iterator[Problem]:
    """The user's own split, and what lies on both sides of it."""
    if not manifest.splits:
        return
    sizes = np.bincount(manifest.splits, minlength=len(SPLIT_NAMES))
    listed = ", ".join(f"{n:,} {name}" for name, n in zip(SPLIT_NAMES, sizes, strict=True) if n)
    kept = " Test images never reach training, and train scores them at the end." * bool(
        sizes[TEST]
    )
    yield Problem("own_split", ".", f"Your own split is used: {listed}.{kept}", "note")
    if divided := _divided(manifest.groups.tolist(), manifest.splits):
        names = [declared[row] or manifest.paths[row] for row in divided.values()]
        yield Problem(
            "group_across_splits",
            manifest.paths[next(iter(divided.values()))],
            f"Found {count(len(divided), 'group')} on both sides of your split, each a patient, an "
            f"object or copies of a picture: {some(names)}. That flatters the scores. Keep each "
            "on one side.",
        )


def _divided(groups: Sequence[_Group | None], sides: Sequence[int]) -> dict[_Group, int]:
    """Each group that lies on several sides, and its first row on a second one."""
    first: dict[_Group, int] = {}
    divided: dict[_Group, int] = {}
    for row, (group, side) in enumerate(zip(groups, sides, strict=True)):
        if group is not None and first.setdefault(group, side) != side:
            divided.setdefault(group, row)
    return divided


def check_left_out(paths: Sequence[str], kinds: Sequence[str]) -> Iterator[Problem]:
    """Files of which a part is not used."""
    for kind, what in LEFT_OUT.items():
        if found := [path for path, own in zip(paths, kinds, strict=True) if own == kind]:
            message = f"Found {count(len(found), 'file')} with {what}: {some(found, 3)}."
            yield Problem(f"unused_{kind}", found[0], message)


def check_groups(manifest: Manifest, declared: Sequence[str | None]) -> Iterator[Problem]:
    """A declared group in several domains, which holding out one of them must divide."""
    if divided := _divided([group or None for group in declared], manifest.domains.tolist()):
        yield Problem(
            "group_across_domains",
            manifest.paths[next(iter(divided.values()))],
            f"Found {count(len(divided), 'group')} in more than one domain: {some(list(divided))}. "
            "That flatters the score of a held-out domain. Keep each in one, or if only their "
            "names are equal, rename them.",
        )


def check_unsupported(unsupported: Iterable[tuple[str, str]]) -> Iterator[Problem]:
    """One warning for each type of image that we cannot read."""
    paths_of: defaultdict[str, list[str]] = defaultdict(list)
    for path, kind in sorted(unsupported):
        paths_of[kind].append(path)
    for kind, paths in paths_of.items():
        yield Problem(
            "unsupported_format",
            paths[0],
            f"Left out {count(len(paths), f'{kind} file')}, a type that is not supported: "
            f"{some(paths, 20)}. Convert to PNG or JPEG.",
        )


def check_classes(
    manifest: Manifest, declared: set[tuple[str, str]], doubt: str = ""
) -> Iterator[Problem]:
    """Classes and domains that are absent, empty, small or unequal."""
    classes, domains = manifest.classes, manifest.domain_names
    pairs = np.unique(manifest.labels * len(domains) + manifest.domains)
    if len(domains) > 1 and len(pairs) == len(classes):
        advice = doubt or "If their classes differ only in name, declare aliases."
        message = f"No class occurs in two of the domains {some(domains)}. {advice}"
        yield Problem("no_shared_classes", ".", message, "error" if doubt else "warning")
        if doubt:  # The rest would be about a reading that is in doubt.
            return
    named = {split_of(word) for name in domains for word in re.split(r"[\W_]", name)}
    if TRAIN in named and len(named - {None}) > 1:
        message = (
            f"The domains {some(domains)} are named like splits, and train would use them all. To "
            "keep one unseen, add --holdout and its name."
        )
        yield Problem("split_name", ".", message)
    counts = class_counts(manifest)
    if len(classes) < 2:
        found = f"only the class '{classes[0]}'" if classes else "no readable image"
        message = f"The data has {found}. Training needs images of at least two classes."
        yield Problem("too_few_classes", ".", message, "error")

    filled = {(domains[d], classes[c]) for d, c in np.argwhere(counts)}
    for domain in sorted({domain for domain, _ in declared} - set(domains)):
        message = f"The domain '{domain}' has no readable image, and is left out."
        yield Problem("empty_domain", domain, message)
    for domain, name in sorted(declared - filled):
        if domain in domains:
            fate = "" if name in classes else " No domain has any, so it is not in the class list."
            yield Problem(
                "empty_class",
                f"{domain}/{name}" if len(domains) > 1 else name,
                f"The class '{name}' has no images in '{domain}'.{fate} Add some, or remove it.",
            )

    for domain, row in zip(domains, counts, strict=True):
        absent = [classes[c] for c in np.flatnonzero(row == 0)]
        if absent := [name for name in absent if (domain, name) not in declared]:
            yield Problem(
                "missing_class",
                domain,
                f"The domain '{domain}' has no images of {some(absent)}. If it has them under "
                "another name, rename that class or declare an alias.",
            )
        if row.sum() < SMALL_DOMAIN:
            yield Problem(
                "small_domain",
                domain,
                f"The domain '{domain}' has only {count(row.sum())}, so a score on it means "
                "little. Add images, or merge it with a similar domain.",
            )
    yield from _check_sizes(classes, counts.sum(axis=0))
    yield from _check_numbers(classes)
    if "NA" in classes:
        message = "'NA' is read as a class. If it means a missing label, empty those cells."
        yield Problem("perhaps_missing", "NA", message)


def _check_sizes(classes: tuple[str, ...], totals: Rows) -> Iterator[Problem]:
    for name, total in zip(classes, totals, strict=True):
        if total < SMALL_CLASS:
            yield Problem(
                "small_class",
                name,
                f"The class '{name}' has only {count(total)}, so its score means little. "
                "Add images, or remove the class.",
            )
    if classes and totals.max() >= IMBALANCE * totals.min():
        most, least = classes[totals.argmax()], classes[totals.argmin()]
        yield Problem(
            "imbalance",
            least,
            f"The classes are very unequal: '{most}' has {count(totals.max())} and '{least}' has "
            f"{totals.min():,}. Judge by balanced accuracy, and consider class-balanced sampling.",
        )


def _check_numbers(classes: tuple[str, ...]) -> Iterator[Problem]:
    """Spreadsheets turn 007 into 7, and 7 into 7.0, in some rows and not in others."""
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for name in classes:
        if match := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", name):
            alike[match[1]].append(name)
    for names in alike.values():
        if len(names) > 1:
            yield Problem(
                "similar_classes",
                names[0],
                f"{some(names)} are the same number but are read as different classes. "
                "If they are one, spell them alike or declare an alias.",
            )
