"""The images to predict on: labels are not needed, and none is opened until it is asked for."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from PIL import Image

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._core.scale import Scale
from tailmean._dataset import formats
from tailmean._dataset.groups.clues import names_by_pattern
from tailmean._dataset.listing.array_labels import is_foreign
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import Data, Frame
from tailmean._dataset.listing.group_columns import join_groups
from tailmean._dataset.listing.table import ImageTable, image_table
from tailmean._dataset.listing.walk import existing, walk
from tailmean._dataset.pictures.arrays import image_shape
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.pictures.sources import ImageSource, Opener, Unopened

Input = tuple[str, Opener]
"""The path to show, and a function that gives the picture."""


def iter_inputs(target: Data, reading: Reading | None = None) -> Iterator[Input]:
    return find_inputs(target, reading or Reading())[0]


def find_inputs(target: Data, reading: Reading) -> tuple[Iterator[Input], ImageTable | None]:
    """Each image of a file, a folder at any depth (sorted), a table or an array file (in order),
    and the table if it is one.

    Paths are shown starting from `target`, or as the table spells them. An opener raises
    `UnreadableImage`, so that one bad file costs one row. A target that is missing or holds no
    image raises InputError here, before the first row.
    """
    table = None
    if isinstance(target, Frame):
        table = image_table(target, reading)
    elif (path := existing(target)).is_file() and _is_table(path):
        table = image_table(path, reading)
    if table is None:
        assert not isinstance(target, Frame)
        inputs = _without_table(path, as_path(target, "images"), reading)
    else:
        cells = zip(table.column(table.paths), table.files, strict=True)
        inputs = _listed(table.root, cells, table.held)
    first = next(inputs, None)
    if first is None:
        raise InputError(
            f"Found no images in '{target}'. Name an image, a folder of images, a table with a "
            "'path' column, or an .npz file."
        )
    return chain([first], inputs), table


def _is_table(file: Path) -> bool:
    return formats.suffix_of(file.name) in formats.TABLE_SUFFIXES


def _without_table(path: Path, shown: Path, reading: Reading) -> Iterator[Input]:
    if any(reading.columns.values()) or reading.root:
        raise InputError(f"--column and --root are for a table, and '{shown}' is none.")
    if path.is_dir():
        return _folder(path, shown)
    if formats.suffix_of(path.name) == "npz":
        return _arrays(path, shown.as_posix())
    return _listed(path.parent, [(shown.as_posix(), path.name)])


def input_groups(target: Data, table: ImageTable | None, reading: Reading) -> list[str]:
    """Each input's group, in order, from the table's columns and from `--group-pattern`.

    `table` is the one that `find_inputs` gave. An input without a group has an empty name, and
    the list is empty where none has one. No image is opened.
    """
    names: list[str] = []
    if table is not None:
        names = [table.groups.by_line.get(line, "") for line, _ in table.rows]
    if reading.group_pattern is not None:
        paths = [shown for shown, _ in iter_inputs(target)] if table is None else table.files
        by_pattern = names_by_pattern(reading.group_pattern, paths)
        names = join_groups(names, by_pattern, "file") if any(names) else by_pattern
    return names if any(names) else []


def start_folder(target: Data, table: ImageTable | None, out: Path | None) -> Path | None:
    """The folder from which the shown paths start, for the predictions file `out` to record.

    None where they are absolute, or start beside that file, which may then move with its images.
    """
    if table is None and as_path(target, "images").is_absolute():
        return None
    folder = Path.cwd() if table is None else table.root
    beside = out is not None and out.resolve().parent == folder.resolve()
    return None if beside else folder


def _listed(
    root: Path, images: Iterable[tuple[str, str]], held: Mapping[int, Any] | None = None
) -> Iterator[Input]:
    """`images` holds the name to show, and the file or the array file's row below `root`."""
    # A source of its own frees an array file's images along with its last opener.
    source = ImageSource(root, held=held)
    for shown, reference in images:
        yield shown, Unopened(source, reference)


def _folder(root: Path, shown: Path) -> Iterator[Input]:
    source = ImageSource(root)
    for kind, path, detail in walk(root):
        name = (shown / path).as_posix()
        if kind == "image":
            yield name, Unopened(source, path)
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
    rows = range(image_shape(path)[0])
    return _listed(path.parent, ((f"{shown}#{row}", f"{path.name}#{row}") for row in rows))


def _refuse(path: str, cause: str, scale: Scale) -> Image.Image:
    raise UnreadableImage(path, cause)
