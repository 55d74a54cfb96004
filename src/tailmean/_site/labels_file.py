"""A file of labels that is being filled in. Each change is on disk before the call returns."""

import csv
import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tailmean._core.errors import InputError, TailmeanError
from tailmean._core.progress import say
from tailmean._core.text import spreadsheet_safe
from tailmean._dataset.formats import held_number
from tailmean._dataset.listing import predictions_file
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.predictions_file import Mark
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.pictures.sources import ImageSource, Unopened
from tailmean._site.origin import site_images
from tailmean._site.predictions import mark_cells
from tailmean._store import atomic, receipts

_DIGEST = "picture_digest"


class LabelsFile:
    """`inputs` and `marks` have an entry for each row. `origin` is as the file was opened."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        self._on_disk = path.read_bytes()
        inputs, self.origin = site_images(path, reading, for_labels=True)
        table = self.origin.table
        if table is None or not self.origin.marks:
            raise InputError(f"--out {path} exists, and is no file of labels. Give another name.")
        self.inputs = list(inputs)
        self.marks = list(self.origin.marks)

        self._header = [spreadsheet_safe(title) for title in table.header]
        self._columns = {}
        for title in mark_cells(Mark()):
            column = predictions_file.column_of(table, title)
            if column is None:
                column = len(self._header)
                self._header.append(title)
            self._columns[title] = column
        added = [""] * (len(self._header) - len(table.header))
        self._rows = [[*map(spreadsheet_safe, cells), *added] for _, cells in table.rows]
        self._is_ours = self._content(self.marks) == self._on_disk

    def take_from_memory(self, held: Mapping[int, Any]) -> None:
        """Open the rows that name an image in memory from these.

        Such a name is only a position, so the file keeps each picture's digest beside it.
        """
        if not held:
            return
        if _DIGEST not in self._header:
            self._header.append(_DIGEST)
            self._rows = [[*cells, ""] for cells in self._rows]
        source, column = ImageSource(self.path.parent, held=held), self._header.index(_DIGEST)
        for row, (shown, _) in enumerate(self.inputs):
            if held_number(shown) is None:
                continue
            self.inputs[row] = shown, Unopened(source, shown)
            with suppress(UnreadableImage):
                digest = f"#{source.digest(shown)[:12]}"  # No spreadsheet takes it for a number.
                if self._rows[row][column] not in ("", digest):
                    raise InputError(
                        f"{shown} is not the picture that it was when {self.path} was begun. Give "
                        "the same rows in the same order, or another file."
                    )
                self._rows[row][column] = digest

    def change(self, changes: Mapping[int, Mark]) -> None:
        """Give these rows those marks. If that fails, neither the file nor `marks` changes.

        No receipt vouches for the new content, so no other verb will replace it.
        """
        if not self.path.is_file() or self.path.read_bytes() != self._on_disk:
            raise TailmeanError(
                f"Another program has changed {self.path}, so this answer was not saved. Stop "
                "tailmean label, and start it again."
            )
        if not self._is_ours:  # A spreadsheet's title lines and comments are not written again.
            say(f"Note: {self.path} is kept as it was in {receipts.back_up(self.path)}.")
            self._is_ours = True
        marks = [changes.get(row, mark) for row, mark in enumerate(self.marks)]
        content = self._content(marks)
        with atomic.replacing(self.path) as file:
            file.write(content)
        self.marks, self._on_disk = marks, content

    def _content(self, marks: list[Mark]) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(self._header)
        for cells, mark in zip(self._rows, marks, strict=True):
            for title, cell in mark_cells(mark).items():
                cells[self._columns[title]] = cell
            writer.writerow(cells)
        return text.getvalue().encode(errors="backslashreplace")
