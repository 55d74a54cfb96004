"""Tables in memory: data frames of pandas and Polars, and Hugging Face's `Dataset`.

Each becomes the same sheet of text as a file does. Its pictures stay where the caller has them.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tailmean._core.arguments import PathLike, as_path
from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset.formats import held_number, held_path
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet

Table = Any
"""A data frame of pandas or Polars, or a Hugging Face `Dataset`. None of them is imported."""
KINDS = ("DataFrame", "Dataset")
_LOOKED_AT = 4096
"""Bytes of a cell. No image starts with so many that are text."""


@dataclass(frozen=True, kw_only=True)
class Frame:
    """A table in memory, once it is read. Its rows are numbered from 1."""

    sheet: Sheet
    """Its `file` is the table's kind, as a name in the current folder, where paths start."""
    held: Mapping[int, Any]
    images: str | None
    """The title of the column that holds pictures, if one does."""
    file_names: Mapping[str, str]
    """As in `Listing`."""
    orders: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The categories of each column whose type gives them an order."""

    def __str__(self) -> str:
        return self.sheet.file.name

    def request(self, required: tuple[str, ...], reading: Reading) -> ColumnRequest:
        named = {} if self.images is None else {"path": self.images}
        return ColumnRequest(required, {**named, **reading.columns})


Data = PathLike | Frame
"""What `as_data` gives."""


def is_table(value: Any) -> bool:
    return isinstance(value, Frame) or _is_dataset(value) or hasattr(type(value), "columns")


def as_data(value: Any, name: str, reading: Reading) -> Path | Frame:
    """What a verb was given as its argument `name`."""
    if isinstance(value, Frame):
        return value
    if isinstance(value, str | os.PathLike):
        return as_path(value, name)
    if _is_dataset(value):
        return frame_of("Dataset", _dataset_columns(value), reading)
    if isinstance(value, Mapping) and value and all(map(_is_dataset, value.values())):
        raise InputError(f"'{name}' takes one Dataset. Choose one of its splits: {some(value)}.")
    columns = _frame_columns(value, name)
    frame = frame_of("DataFrame", columns | _index_columns(value, columns), reading)
    return replace(frame, orders=_orders(value))


def columns_of(table: Table, name: str) -> dict[str, Sequence[Any]]:
    return _dataset_columns(table) if _is_dataset(table) else _frame_columns(table, name)


def only_column(table: Table, name: str) -> Sequence[Any]:
    """The cells of a table that is to have one column."""
    columns = columns_of(table, name)
    if len(columns) != 1:
        raise InputError(f"'{name}' has the columns {some(columns)}. Give the one of the images.")
    return next(iter(columns.values()))


def location(data: Path | Frame) -> Path:
    """For messages and records. A frame's does not exist."""
    return data.sheet.file if isinstance(data, Frame) else data


def frame_of(kind: str, columns: Mapping[str, Sequence[Any]], reading: Reading) -> Frame:
    """From each column's cells, by title."""
    pictures = [title for title, cells in columns.items() if any(map(_is_picture, cells))]
    images = _column_of_images(kind, columns, pictures, reading)
    texts, held, file_names = {}, [], {}
    for title, cells in columns.items():
        if title == images:
            files = []
            for row, cell in enumerate(cells):
                files.append(_file_of(cell))
                if files[-1] is None and _is_encoded(cell) and cell["path"]:
                    file_names[held_path(row)] = Path(cell["path"]).name
            held = [row for row, file in enumerate(files) if file is None]
            texts[title] = [held_path(i) if file is None else file for i, file in enumerate(files)]
        elif title not in pictures:
            texts[title] = [cell_text(cell) for cell in cells]
    rows = [(line, list(row)) for line, row in enumerate(zip(*texts.values(), strict=True), 1)]
    sheet = Sheet(Path(kind), list(texts), [(line, row) for line, row in rows if any(row)], 0)
    cells = columns[images] if images is not None else ()
    return Frame(
        sheet=sheet, held=_Held(cells, frozenset(held)), images=images, file_names=file_names
    )


def _column_of_images(
    kind: str, columns: Mapping[str, Sequence[Any]], pictures: list[str], reading: Reading
) -> str | None:
    found = [pictures[i] for i in ColumnRequest((), reading.columns).matches("path", pictures)]
    if "path" in reading.columns or len(found) == 1:
        return found[0] if found else None
    texts = [title for title in columns if title not in pictures]
    for i in ColumnRequest((), reading.columns).matches("path", texts):
        # Beside paths, pictures under another title are masks or the like.
        if any(held_number(cell_text(cell)) is None for cell in columns[texts[i]]):
            return None
    if len(pictures) > 1:
        raise InputError(
            f"The {kind} has pictures in several columns: {some(pictures)}. Choose one, such as "
            f"with columns={{'path': {pictures[0]!r}}}."
        )
    return pictures[0] if pictures else None


class _Held(Mapping[int, Any]):
    """Some rows of a column of pictures, each fetched as it is asked for."""

    def __init__(self, cells: Sequence[Any], rows: frozenset[int]) -> None:
        self._cells = cells
        self._rows = rows

    def __getitem__(self, row: int) -> Any:
        return picture_in(self._cells[row])

    def __contains__(self, row: object) -> bool:
        return row in self._rows

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


def picture_in(cell: Any) -> Any:
    """Hugging Face keeps an image as a file's bytes, or else as its path."""
    return (cell["bytes"] or cell["path"]) if _is_encoded(cell) else cell


def _is_encoded(cell: Any) -> bool:
    return isinstance(cell, dict) and cell.keys() == {"bytes", "path"}


def _is_picture(cell: Any) -> bool:
    if isinstance(cell, bytes):  # h5py gives text as bytes.
        return not cell[:_LOOKED_AT].decode(errors="surrogateescape").isprintable()
    is_array = isinstance(cell, np.ndarray) and cell.ndim > 1
    return is_array or isinstance(cell, Image.Image) or _is_encoded(cell)


def _file_of(cell: Any) -> str | None:
    """The path in a cell of the column of images. None for a picture that is only in memory."""
    cell = picture_in(cell)
    if isinstance(cell, str) and re.match(r"\w+://.*::", cell):
        raise InputError(
            f"The Dataset's pictures lie in an archive, as '{cell}' does. Unpack it, and load the "
            "folder."
        )
    if not _is_picture(cell):
        return cell_text(cell)
    # Pillow would keep all that it loads, where the caller so far holds only an open file.
    name = getattr(cell, "filename", "") if getattr(cell, "tile", None) else ""
    if name and not cell.tell() and not cell.decoderconfig and Path(name).is_file():
        return str(Path(name).absolute())
    return None


def cell_text(value: Any) -> str:
    """As the table's own library would write it to CSV, but with whole numbers whole."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        value = [each.item() if isinstance(each, np.generic) else each for each in value]
    if isinstance(value, list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str):
        return value.strip()
    text = "" if value is None else str(value)
    return "" if text in ("nan", "<NA>", "NaT") else text


def _frame_columns(value: Any, name: str) -> dict[str, Sequence[Any]]:
    import narwhals

    try:
        frame = narwhals.from_native(value, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise InputError(f"The DataFrame has two columns of one name. {error}") from error
    if isinstance(frame, narwhals.LazyFrame):
        raise InputError(f"'{name}' is a lazy frame. Call its collect() first.")
    if not isinstance(frame, narwhals.DataFrame):
        raise InputError(
            f"'{name}' takes a path, a DataFrame or a Dataset, not {type(value).__name__}."
        )
    columns: dict[str, Any] = {}
    for column in frame.iter_columns():
        # As lists, the pixels of a column of arrays would take eight times their size.
        is_stack = isinstance(column.dtype, narwhals.Array)
        columns[str(column.name)] = column.to_numpy() if is_stack else column.to_list()
    return columns


def _orders(value: Any) -> dict[str, list[str]]:
    import narwhals

    return {
        str(title): [cell_text(each) for each in kind.categories]
        for title, kind in narwhals.from_native(value).schema.items()
        if isinstance(kind, narwhals.Enum)
    }


def _index_columns(value: Any, titles: Collection[str]) -> dict[str, Sequence[Any]]:
    """The levels of pandas' index that are more than row numbers."""
    index = getattr(value, "index", None)
    columns = {}
    for level, name in enumerate(getattr(index, "names", ())):
        cells = index.get_level_values(level)  # type: ignore[union-attr]
        title = f"level_{level}" if name is None else str(name)
        if title not in titles and (name is not None or cells.dtype.kind not in "iu"):
            columns[title] = cells.tolist()
    return columns


def _is_dataset(value: Any) -> bool:
    return hasattr(value, "features") and hasattr(value, "cast_column")


def _dataset_columns(dataset: Any) -> dict[str, Sequence[Any]]:
    if not hasattr(dataset, "__len__"):
        raise InputError("A streaming Dataset cannot be read twice. Load it without streaming.")
    if dataset.format["type"] == "custom":
        raise InputError(
            "This Dataset has a transform, which is not applied. Store its result with map(), or "
            "pass dataset.with_format(None) to use the stored pictures and labels."
        )
    columns: dict[str, Sequence[Any]] = {}
    for title, feature in dataset.features.items():
        alone = dataset.with_format(None).select_columns([title])
        kind = type(feature).__name__
        if kind == "Image":
            columns[title] = _Column(
                alone.cast_column(title, replace(feature, decode=False)), title
            )
        elif kind == "ClassLabel":  # -1 is an image without a label.
            numbers = alone[:][title]
            columns[title] = [None if i is None or i < 0 else feature.names[i] for i in numbers]
        elif type(getattr(feature, "feature", None)).__name__ == "ClassLabel":  # A list of them.
            names = feature.feature.names
            columns[title] = [
                None if own is None else ["?" if i is None or i < 0 else names[i] for i in own]
                for own in alone[:][title]
            ]
        else:
            columns[title] = alone[:][title]
    return columns


class _Column(Sequence[Any]):
    """One column of a `Dataset`, which may be larger than the memory."""

    def __init__(self, dataset: Any, title: str) -> None:
        self._dataset = dataset
        self._title = title

    def __getitem__(self, row: Any) -> Any:
        return self._dataset[row][self._title]

    def __len__(self) -> int:
        return len(self._dataset)
