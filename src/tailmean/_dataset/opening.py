"""From a listing to the images that can be read, in the manifest's order."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tailmean._core.manifest import Problem
from tailmean._core.scale import Scale
from tailmean._dataset.formats import held_number, split_reference
from tailmean._dataset.listing.entries import Entry, Listing
from tailmean._dataset.pictures.verify import Fingerprints, ReadFailure, verify


class OpenedImages(NamedTuple):
    """The readable entries, each with its fingerprints, and what became of the others."""

    entries: list[Entry]
    fingerprints: list[Fingerprints]
    gaps: list[tuple[str, int]]
    """The domain of each unreadable image, and its place among that domain's images."""
    problems: list[Problem]


def open_images(
    listing: Listing, scale: Scale, progress: Callable[[int, int], None] | None
) -> OpenedImages:
    # Which label stands in for several depends on every domain, and the sources' order must not.
    by_class = listing.label_names is None
    entries = sorted(listing.entries, key=lambda e: _order(e, e.label if by_class else ""))
    results = verify(listing.root, [entry.path for entry in entries], progress, scale, listing.held)
    opened = OpenedImages([], [], [], [])
    faults: dict[str, Problem] = {}
    passed: Counter[str] = Counter()
    for entry, result in zip(entries, results, strict=True):
        if isinstance(result, ReadFailure):
            opened.gaps.append((entry.domain, passed[entry.domain]))
            row = f" (row {entry.line})" if entry.line else ""
            message = f"Cannot read '{result.path}'{row}: {result.cause}"
            faults.setdefault(result.path, Problem("unreadable", result.path, message, "error"))
        else:
            opened.entries.append(entry)
            opened.fingerprints.append(result)
        passed[entry.domain] += 1
    opened.problems.extend(faults.values())
    return opened


def _order(entry: Entry, label: str) -> tuple[str, str, str, str, int]:
    if (number := held_number(entry.path)) is not None:
        return entry.domain, label, "", "", number
    # Folder before name is torchvision's order: a folder's own files, then its sub-folders.
    file, index = split_reference(entry.path)
    folder, _, name = file.rpartition("/")
    return entry.domain, label, folder, name, index or 0
