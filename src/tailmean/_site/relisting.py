"""Carry a file of labels over to a site whose images have changed. Answers follow their picture."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.progress import say, warn
from tailmean._core.text import count, some
from tailmean._dataset.formats import held_number
from tailmean._dataset.inputs import Input
from tailmean._dataset.pictures.sources import Unopened
from tailmean._site.labels_file import LabelsFile
from tailmean._site.origin import picture_digest
from tailmean._site.pool import Pool


def unlisted(file: LabelsFile, site: Sequence[Input]) -> int:
    """How many of the site's images have no row."""
    return len(set(map(_location, site)) - {None, *map(_location, file.inputs)})


def follow(file: LabelsFile, site: Sequence[Input]) -> dict[int, int]:
    """For each row whose picture is still at the site, its place there, under whatever name.

    Raises InputError where that would drop an answer, or where the site is another one.
    """
    free: dict[str, dict[Path | None, int]] = defaultdict(dict)
    for place, image in enumerate(site):
        free[picture_digest(image[1])][_location(image)] = place
    places = {}
    for row, (image, digest) in enumerate(zip(file.inputs, file.digests, strict=True)):
        if _location(image) in free[digest]:
            places[row] = free[digest].pop(_location(image))
    # Of several copies, one that has been answered is the first to be found again.
    for row in sorted(range(len(file.marks)), key=lambda row: not file.marks[row].answer):
        if row not in places and file.digests[row] and free[file.digests[row]]:
            places[row] = free[file.digests[row]].popitem()[1]

    if not places:
        raise InputError(f"--out {file.path} holds the labels of other images. Give another name.")
    answered = [row for row, mark in enumerate(file.marks) if mark.answer]
    if lost := [file.inputs[row][0] for row in answered if row not in places]:
        raise InputError(
            f"Of the {count(len(answered), 'picture')} that {file.path} has answers for, "
            f"{len(lost):,} have been replaced or are gone: {some(lost, 3)}. Put them back, or "
            "delete those rows. To label the present images afresh, give another --out."
        )
    return places


def widen_audit(file: LabelsFile, pool: Pool, kept: Sequence[int]) -> None:
    """Give the rows that are not among `kept` their share of the audit, which at most doubles."""
    is_new = ~np.isin(np.arange(len(file.marks)), kept)
    if not is_new.any():
        return
    in_audit = np.array([mark.audit for mark in file.marks])
    cases = pool.groups if pool.aim.per == "group" else np.arange(len(is_new))
    audit, earlier = (len(np.unique(cases[rows])) for rows in (in_audit, ~is_new))
    share = round(audit * (len(np.unique(cases)) - earlier) / earlier)
    if pool.aim.per == "group":
        drawn = pool.whole_groups(file.marks, min(share, audit), among=is_new)
        rows = [*drawn.tolist(), *np.flatnonzero(pool.lacking(file.marks) & is_new).tolist()]
    else:
        drawn = pool.audit(file.marks, min(share, audit), among=is_new)
        rows = drawn.tolist()
    file.change({row: file.marks[row]._replace(audit=True) for row in rows})
    say(f"Note: Added {count(int(is_new.sum()), 'new image')}, {len(rows):,} of them to the audit.")
    if len(np.unique(cases[drawn])) < share:
        warn("The audit speaks mostly for the earlier images. For a fair one, give another --out.")


def _location(image: Input) -> Path | None:
    _, opener = image
    if not isinstance(opener, Unopened):
        return None
    if held_number(opener.path) is not None:
        return Path(opener.path)
    path = opener.source.root / opener.path
    return path.parent.resolve() / path.name  # Two links to one file are two images.
