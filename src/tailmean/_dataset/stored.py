"""A table that a run has stored, and the data that is offered for it. Nothing is guessed again."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from tailmean._core.manifest import Manifest
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.listing.frames import Data, Frame
from tailmean._dataset.listing.layouts import list_data
from tailmean._dataset.listing.walk import existing
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.pictures.sources import ImageSource


def plain_listing(data: Data, reading: Reading) -> Listing:
    """The images and the files of the data, with no role given to any name."""
    if not isinstance(data, Frame) and existing(data).is_dir():
        reading = Reading()
    plain = Reading(columns=reading.columns, root=reading.root).without("split")
    return list_data(data, plain, labelled=False)


def source_digest(listing: Listing) -> str:
    """It changes with anything that a table is read from, but for the images' own content."""
    said: object = [entry.path for entry in listing.entries]
    if listing.table:
        said = [listing.table.header, [cells for _, cells in listing.table.rows]]
    digest = hashlib.sha256(json.dumps(said).encode())
    for path in listing.beside:
        with suppress(OSError), (listing.root / path).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def find_again(
    stored: Manifest, listing: Listing, progress: Callable[[int, int], None]
) -> tuple[Manifest, Sequence[str]]:
    """The stored table with its images where they now are, and the paths of those that are gone."""
    source = ImageSource(listing.root, scale=stored.scale, held=listing.held)

    def digest_of(path: str) -> str:
        try:
            return source.digest(path)
        except UnreadableImage:
            return ""

    paths: list[str | None] = []
    for path, digest in zip(stored.paths, stored.digests, strict=True):
        paths.append(path if digest_of(path) == digest else None)
        progress(len(paths), len(stored))
    if None in paths:  # They may have other names now.
        found = set(paths)
        others = {digest_of(e.path): e.path for e in listing.entries if e.path not in found}
        paths = [p or others.get(digest) for p, digest in zip(paths, stored.digests, strict=True)]
    gone = [old for old, new in zip(stored.paths, paths, strict=True) if new is None]
    where = tuple(new or old for old, new in zip(stored.paths, paths, strict=True))
    return replace(stored, root=listing.root, paths=where, held=listing.held), gone
