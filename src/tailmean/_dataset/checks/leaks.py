"""Pictures and groups that lie in two classes, two domains or two splits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from tailmean._core.manifest import SPLIT_NAMES, TEST, Manifest, Problem, Rows
from tailmean._core.text import count, some

_Group = TypeVar("_Group")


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
    message = f"Your own split is used: {listed}."
    if sizes[TEST]:
        message += " Test images never reach training, and train scores them at the end."
    yield Problem("own_split", ".", message, "note")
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
