"""Which images of the class folders a table or a text beside them names."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from tailmean._dataset import formats
from tailmean._dataset.listing.entries import Listing
from tailmean._dataset.listing.search import name_keys
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import bare, name_key

_PROBED_ROWS = 200
Matches = dict[int, int]
"""For each row of a table that names an image, that image's place among the entries."""


class FolderImages:
    """The class folders' images, by the ends of their paths."""

    def __init__(self, folders: Listing) -> None:
        self._paths = [entry.path.split("/") for entry in folders.entries]
        self._by_length: dict[int, dict[str, int | None]] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def find(self, cell: str, table: str) -> int | None:
        """The place of the one image that a cell of `table` can mean."""
        path = PurePosixPath(name_key(cell).replace("\\", "/"))
        tails = [(PurePosixPath(name_key(table)).parent / path).parts, path.parts]
        if re.match(r"/|\w+:", str(path)):
            tails = [path.parts[cut:] for cut in range(1, len(path.parts))]
        for tail in tails:
            place = self._ending_in(len(tail)).get("/".join(tail))
            if place is not None:
                return place
        return None

    def has_name(self, name: str) -> bool:
        return name_key(name) in self._ending_in(1)

    def _ending_in(self, length: int) -> dict[str, int | None]:
        """None stands for several images."""
        if length not in self._by_length:
            places: dict[str, int | None] = {}
            for place, parts in enumerate(self._paths):
                if 0 < length <= len(parts):
                    for tail in name_keys("/".join(parts[-length:])):
                        places[tail] = None if tail in places else place
            self._by_length[length] = places
        return self._by_length[length]


def match_rows(
    path: str, sheet: Sheet, images: FolderImages, titled: Sequence[int]
) -> tuple[int, Matches]:
    """The column that names the images, and its matches. `titled` are those called paths."""
    probed = sheet.rows[:: len(sheet.rows) // _PROBED_ROWS + 1]

    def hits(column: int) -> int:
        cells = {row[column] for _, row in probed}
        # Any column of numbers matches some files that are named by number.
        if column not in titled and bare(sheet.header[column]) != "id":
            cells = {cell for cell in cells if not cell.isdigit()}
        return sum(images.find(cell, path) is not None for cell in cells if cell)

    column = max(range(len(sheet.header)), key=hits)
    if not hits(column):
        return column, {}
    places = (images.find(cell, path) for cell in sheet.column(column))
    return column, {row: place for row, place in enumerate(places) if place is not None}


def images_named(text: str, images: FolderImages) -> int:
    """About how many of the images a text names. A number counts only alone on a line."""
    words = set(re.findall(r"[^\s,;|\"']+", text)) | set(re.findall(r"[^\n\t,;|\"]+", text))
    words = {word for word in words if not word.strip().isdigit()}
    words |= set(re.findall(r"^\d+$", text, re.MULTILINE))
    places = {images.find(word, "") for word in words} - {None}
    names = {word for word in words if formats.suffix_of(word) in formats.IMAGE_SUFFIXES}
    by_name = {name.replace("\\", "/").rpartition("/")[2] for name in names}
    return len(places) or sum(map(images.has_name, by_name))
