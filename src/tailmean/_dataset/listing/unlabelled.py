"""The entries of a folder, an array file or a single image, where no label is needed."""

from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._dataset import formats
from tailmean._dataset.listing.array_labels import is_foreign
from tailmean._dataset.listing.entries import Entry, Listing, Reading
from tailmean._dataset.listing.walk import walk
from tailmean._dataset.pictures.arrays import image_shape
from tailmean._dataset.pictures.images import UnreadableImage


def list_files(path: Path, reading: Reading) -> Listing:
    """Every image at any depth, in sorted order. One that cannot be opened has a fault."""
    if reading.is_for_a_table:
        raise InputError(f"--column and --root are for a table, and '{path}' is none.")
    if not path.is_dir():
        names = _rows(path, path.name) if formats.suffix_of(path.name) == "npz" else [path.name]
        return Listing(path.parent, entries=list(map(Entry, names)))
    listing = Listing(path)
    names = []
    for kind, name, detail in walk(path):
        if kind in ("table", "other"):
            listing.beside.append(name)
        elif kind == "image":
            names.append(name)
        elif kind == "arrays" and not is_foreign(path / name):
            try:
                names += _rows(path / name, name)
            except UnreadableImage as error:
                names.append(name)
                listing.faults[name] = error.cause
        elif kind in ("unsupported", "unreadable"):
            names.append(name)
            unsupported = f"{detail} is not supported. Convert it to PNG or JPEG."
            listing.faults[name] = unsupported if kind == "unsupported" else detail
    # The top folders may be sites, of which one is named as a test set.
    listing.entries = [Entry(name, domain=name[: max(0, name.find("/"))]) for name in names]
    return listing


def _rows(file: Path, name: str) -> list[str]:
    return [f"{name}#{row}" for row in range(image_shape(file)[0])]
