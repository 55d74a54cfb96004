"""Pictures and groups that lie in two classes, two domains or two splits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tailmean._core.manifest import SPLIT_NAMES, TEST, Manifest, Problem, Rows
from tailmean._core.text import count, some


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
        disputed = manifest.disputed(rows)
        domains = [manifest.domain_names[i] for i in np.unique(manifest.domains[rows])]
        if disputed:
            yield Problem(
                "conflicting_labels",
                paths[0],
                f"Copies of one picture disagree about {some(disputed)}: {some(paths)}. "
                "Keep the one whose label is right.",
            )
        if len(domains) > 1:
            yield Problem(
                "leak",
                paths[0],
                f"The same picture is in the domains {some(domains)}: {some(paths)}. It is left "
                "out of the score of whichever is held out; keep it in one.",
            )
        if not disputed and len(domains) == 1:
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
        differences = {"labels": manifest.disputed(rows), "domains": np.ptp(manifest.domains[rows])}
        across = [f" They have different {what}." for what, differ in differences.items() if differ]
        for path in (manifest.paths[row] for row in rows):
            yield Problem(
                "near_duplicate",
                path,
                f"'{path}' is one of {len(rows)} resized, recompressed, mirrored or rotated "
                f"versions of a picture, with {some([p for p in paths if p != path][:3])}."
                f"{''.join(across)} In all, {total}. Each picture's versions are one group, "
                "so none is scored where another is trained on.",
            )


def check_whole_classes(manifest: Manifest, sets: Sequence[Rows]) -> Iterator[Problem]:
    if sets:
        paths = [manifest.paths[rows[0]] for rows in sets]
        message = (
            f"{count(sum(map(len, sets)))} look like {some(paths, 3)}, and are too much of their "
            "class to be a group. If they are frames of one clip, the validation score is too "
            "high: add other clips."
        )
        yield Problem("unexplained", paths[0], message)


def check_scenes(manifest: Manifest, rows: Rows) -> Iterator[Problem]:
    """`rows` look like images of another class."""
    if len(rows):
        labels = [manifest.classes[i] for i in np.unique(manifest.labels[rows])]
        message = (
            f"The classes {some(labels)} differ only in small details: {count(len(rows))} look "
            "like those of another class when made small, as a fixed camera's do. Train with a "
            "larger --image-size, or crop the images to the part that matters."
        )
        yield Problem("small_details", ".", message)


def check_split(
    manifest: Manifest, marks: Sequence[int], names: Sequence[str]
) -> Iterator[Problem]:
    """The user's own split, and what lies on both sides of it. `names` are the rows' groups."""
    if set(marks) == {TEST}:
        message = (
            "All of these images are marked as test, so none is left to train on. Score a model "
            "on them with evaluate. To train on them all the same, add '--column split='."
        )
        yield Problem("only_test", ".", message, "error")
    if not manifest.splits:
        return
    sizes = np.bincount(manifest.splits, minlength=len(SPLIT_NAMES))
    listed = ", ".join(f"{n:,} {name}" for name, n in zip(SPLIT_NAMES, sizes, strict=True) if n)
    message = f"Your own split is used: {listed}."
    if sizes[TEST]:
        message += " Test images never reach training, and train scores them at the end."
    yield Problem("own_split", ".", message, "note")
    if rows := _divided(manifest.groups.tolist(), manifest.splits):
        examples = [names[row] or manifest.paths[row] for row in rows]
        yield Problem(
            "leak",
            manifest.paths[rows[0]],
            f"Found {count(len(rows), 'group')} on both sides of your split, each a patient, an "
            f"object or copies of a picture: {some(examples)}. Their validation and test images "
            "are left out of the scores. To have them scored, keep each group on one side.",
        )


def check_groups(manifest: Manifest, named: Rows, names: Sequence[str]) -> Iterator[Problem]:
    """A named group in several domains, which holding out one of them must divide."""
    if rows := _divided(named.tolist(), manifest.domains.tolist()):
        yield Problem(
            "leak",
            manifest.paths[rows[0]],
            f"Found {count(len(rows), 'group')} in more than one domain: "
            f"{some(names[row] for row in rows)}. Their images are left out of the score of a "
            "held-out domain. If each domain numbers its own patients, put the domain's name "
            "before each id, as in north-7.",
        )


def _divided(groups: Sequence[int], sides: Sequence[int]) -> list[int]:
    """Of each group that lies on several sides, its first row on a second one."""
    first: dict[int, int] = {}
    divided: dict[int, int] = {}
    for row, (group, side) in enumerate(zip(groups, sides, strict=True)):
        if first.setdefault(group, side) != side:
            divided.setdefault(group, row)
    return list(divided.values())
