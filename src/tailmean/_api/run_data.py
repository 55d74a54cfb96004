"""The data of a run that exists: its stored table, with the images where they now are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tailmean._api.data import usable
from tailmean._core.arguments import PathLike
from tailmean._core.errors import InputError
from tailmean._core.manifest import Manifest
from tailmean._core.progress import progress, warn
from tailmean._core.recipe import Naming
from tailmean._core.text import count, some
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.listing.frames import KINDS, Data, Table, as_data
from tailmean._dataset.reader import read_dataset
from tailmean._dataset.stored import find_again, plain_listing, source_digest
from tailmean._store.run import RunFolder


def run_of(model_folder: Path) -> RunFolder:
    """The run that saved this model."""
    run = RunFolder(model_folder.parent)
    if not (run.exists and run.model == model_folder and run.protocol == "train"):
        raise InputError(f"{model_folder} is not in its run folder, which knows its data.")
    return run


def data_of(run: RunFolder, data: PathLike | Table | None) -> Manifest:
    """The images that a run was trained on, at `data` or else where they last were."""
    if data is None and not run.data.exists():
        if run.data.name in KINDS:
            raise InputError(f"The run's data was a {run.data.name}. Pass it again as 'data'.")
        raise InputError(f"The run's data is no longer at {run.data}. Say where it is with --data.")
    reading = Reading(**run.reading)
    given = run.data if data is None else as_data(data, "data", reading)
    manifest, gone = _find(run, plain_listing(given, reading))
    if gone:
        raise InputError(
            f"This is not the data of {run.path}: {count(len(gone))} are changed or gone, such as "
            f"{gone[0]}. Give the images that it trained on with --data."
        )
    return manifest


def data_to_go_on(run: RunFolder, data: Data, naming: Naming, reading: Reading) -> Manifest:
    """For a command that continues the run. The caller checks that nothing has changed.

    That is the stored table, unless the flags or the data are no longer what it was read from.
    """
    begun = run.manifest
    listing = plain_listing(data, reading)
    source = source_digest(listing)
    was = replace(
        Reading(**run.reading), root=reading.root, skip_unreadable=reading.skip_unreadable
    )
    if was == reading and begun.source in ("", source):
        manifest, gone = _find(run, listing)
        if not gone and (begun.source or not _was_edited(begun, data, naming, reading)):
            if not begun.source:
                _say_what_is_unchecked(run, manifest, listing)
            return replace(manifest, source=source)
    found = replace(usable(data, naming, reading, scale=begun.scale).manifest, source=source)
    if len(found.domain_names) == len(begun.domain_names) == 1:
        # A lone domain is named after its folder, which may have moved.
        found = replace(found, domain_names=begun.domain_names)
    return replace(found, gaps=begun.gaps) if found.digests == begun.digests else found


def _find(run: RunFolder, listing: Listing) -> tuple[Manifest, Sequence[str]]:
    with progress("Checking images") as advance:
        return find_again(run.manifest, listing, advance)


def _was_edited(begun: Manifest, data: Data, naming: Naming, reading: Reading) -> bool:
    """For a run without a digest of its source: whether images were added, or changed class.

    Groups, splits and the names of classes are not compared, since releases read them differently.
    """
    try:
        with progress("Checking labels") as advance:
            now = read_dataset(
                data,
                reading,
                aliases=naming.aliases,
                dropped=naming.drop_classes,
                scale=begun.scale,
                progress=advance,
            ).manifest
    except InputError:  # It may be a question that the run's release did not ask.
        return False
    return _classmates(now) != _classmates(begun)


def _classmates(manifest: Manifest) -> set[frozenset[str]]:
    """The digests of each class in each domain."""
    cells = defaultdict(set)
    for *cell, digest in zip(manifest.domains, manifest.labels, manifest.digests, strict=True):
        cells[tuple(cell)].add(digest)
    return set(map(frozenset, cells.values()))


def _say_what_is_unchecked(run: RunFolder, manifest: Manifest, listing: Listing) -> None:
    """A run without a digest of its source cannot tell an edit from another way of reading."""
    message = (
        f"{run.path} was begun by an earlier release, and goes on with the labels, groups and "
        "split that it stored."
    )
    if others := sorted({entry.path for entry in listing.entries}.difference(manifest.paths)):
        message += f" It does not use {count(len(others))}: {some(others, 3)}."
    warn(f"{message} A new --out reads the data anew.")
