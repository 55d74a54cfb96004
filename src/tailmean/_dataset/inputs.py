"""The images to predict on: labels are not needed, and none is opened until it is asked for."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from PIL import Image

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._dataset import formats
from tailmean._dataset.arrays import image_shape, is_foreign
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.listing.table import table_images
from tailmean._dataset.listing.walk import existing, walk
from tailmean._dataset.pictures.images import UnreadableImage, decode
from tailmean._dataset.pictures.sources import ImageSource

Input = tuple[str, Callable[[], Image.Image]]
"""The path to show, and a function that gives the picture."""


def iter_inputs(target: str | os.PathLike[str], reading: Reading | None = None) -> Iterator[Input]:
    return find_inputs(target, reading or Reading())[0]


def find_inputs(
    target: str | os.PathLike[str], reading: Reading
) -> tuple[Iterator[Input], Sheet | None]:
    """Each image of a file, a folder at any depth (sorted), a table or an array file (in order),
    and the table if it is one.

    Paths are shown starting from `target`, or as the table spells them. An opener raises
    `UnreadableImage`, so that one bad file costs one row. A target that is missing or holds no
    image raises InputError here, before the first row.
    """
    path, shown, sheet = existing(target), as_path(target, "images"), None
    suffix = formats.suffix_of(path.name)
    if suffix in formats.TABLE_SUFFIXES and path.is_file():
        sheet, column, (root, files, _) = table_images(path, reading)
        source, cells = ImageSource(root), sheet.column(column)
        inputs: Iterator[Input] = zip(cells, (partial(source.open, f) for f in files), strict=True)
    elif reading.columns or reading.root:
        raise InputError(f"--column and --root are for a table, and '{shown}' is none.")
    elif path.is_dir():
        inputs = _folder(path, shown)
    elif suffix == "npz":
        inputs = _arrays(path, shown.as_posix())
    else:
        inputs = iter([(shown.as_posix(), partial(decode, path))])
    first = next(inputs, None)
    if first is None:
        raise InputError(
            f"Found no images in '{shown}'. Name an image, a folder of images, a table with a "
            "'path' column, or an .npz file."
        )
    return chain([first], inputs), sheet


def _folder(root: Path, shown: Path) -> Iterator[Input]:
    for kind, path, detail in walk(root):
        name = (shown / path).as_posix()
        if kind == "image":
            yield name, partial(decode, root / path)
        elif kind == "unsupported":
            cause = f"{detail} is not supported. Convert it to PNG or JPEG."
            yield name, partial(_refuse, name, cause)
        elif kind == "unreadable":
            yield name, partial(_refuse, name, detail)
        elif kind == "arrays" and not is_foreign(root / path):
            try:
                yield from _arrays(root / path, name)
            except UnreadableImage as error:
                yield name, partial(_refuse, name, error.cause)


def _arrays(path: Path, shown: str) -> Iterator[Input]:
    # A source of its own frees each file's images along with its last opener.
    source = ImageSource(path.parent)
    for index in range(image_shape(path)[0]):
        yield f"{shown}#{index}", partial(source.open, f"{path.name}#{index}")


def _refuse(path: str, cause: str) -> Image.Image:
    raise UnreadableImage(path, cause)
