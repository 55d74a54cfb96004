"""The images of any data, in order, for a verb that needs no labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._core.scale import Scale
from tailmean._dataset.doubts.search import unlabelled_table
from tailmean._dataset.listing.entries import ImageTable, Listing, Reading
from tailmean._dataset.listing.frames import Data, Frame
from tailmean._dataset.listing.layouts import list_data
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.pictures.sources import ImageSource, Opener, Unopened

Input = tuple[str, Opener]
"""The path to show, and a function that gives the picture."""


def iter_inputs(target: Data, reading: Reading | None = None) -> Iterator[Input]:
    """The images, where neither groups nor splits matter."""
    listing = list_data(target, (reading or Reading()).without("split"), labelled=False)
    return _inputs(target, listing)


def find_site(
    target: Data, reading: Reading, classes: Sequence[str] = ()
) -> tuple[Iterator[Input], Listing]:
    """The images, and for each an entry with its group and its split. `classes` are a model's."""
    listing = unlabelled_table(target, reading, classes)
    return _inputs(target, listing), listing


def start_folder(target: Data, table: ImageTable | None, out: Path | None) -> Path | None:
    """The folder from which the shown paths start, for the predictions file `out` to record.

    None where they are absolute, or start beside that file, which may then move with its images.
    """
    if table is None and as_path(target, "images").is_absolute():
        return None
    folder = Path.cwd() if table is None else table.root
    beside = out is not None and out.resolve().parent == folder.resolve()
    return None if beside else folder


def _inputs(target: Data, listing: Listing) -> Iterator[Input]:
    """Paths are shown starting from `target`, or as the table spells them.

    An opener raises `UnreadableImage`, so that one bad file costs one row. A target that holds no
    image raises InputError here, before the first row.
    """
    if not listing.entries:
        raise InputError(
            f"Found no images in '{target}'. Name an image, a folder of images, a table with a "
            "'path' column, or an .npz file."
        )
    paths = [entry.path for entry in listing.entries]
    if listing.table:
        shown = iter(listing.table.column(listing.table.paths))
    else:
        assert not isinstance(target, Frame)
        start = as_path(target, "images")
        start = start if start.is_dir() else start.parent
        shown = ((start / path).as_posix() for path in paths)
    source, faults = ImageSource(listing.root, held=listing.held), listing.faults
    return (
        (name, partial(_refuse, name, faults[path]) if path in faults else Unopened(source, path))
        for name, path in zip(shown, paths, strict=True)
    )


def _refuse(path: str, cause: str, scale: Scale) -> Image.Image:
    raise UnreadableImage(path, cause)
