"""A file of labels that is being filled in. Each change is on disk before the call returns."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailmean._core.errors import InputError, TailmeanError
from tailmean._core.progress import say
from tailmean._core.text import spreadsheet_safe, write_row
from tailmean._dataset.formats import held_number
from tailmean._dataset.listing import predictions_file
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.predictions_file import DIGEST, Mark
from tailmean._dataset.pictures.sources import ImageSource, Unopened
from tailmean._site.columns import Columns
from tailmean._site.origin import picture_digest, site_images
from tailmean._store import atomic, receipts
from tailmean._store.locks import locked


@contextmanager
def only_writer(path: Path) -> Iterator[None]:
    """Hold a file of labels, under whichever name it is reached."""
    real = path.resolve()
    busy = f"Another tailmean label is working on {path}. Use its page, or stop it."
    with locked(real.with_name(f".{real.name[:200]}.tailmean-lock"), busy):
        yield


class LabelsFile:
    """`inputs`, `marks` and `digests` have an entry for each row. `origin` is as it was opened.

    A row's digest is that of the picture which it is about. A row without one takes that of the
    picture which it names now. `held` are the images that rows name by their place in memory.
    """

    def __init__(
        self, path: Path, reading: Reading, held: Mapping[int, Any], columns: Columns
    ) -> None:
        self.path, self.columns = path, columns
        self._on_disk = path.read_bytes()
        inputs, self.origin = site_images(path, reading, for_labels=True, check_pictures=False)
        table = self.origin.table
        if table is None or not self.origin.marks or predictions_file.is_of_groups(table):
            raise InputError(f"--out {path} exists, and is no file of labels. Give another name.")
        columns.require_form(table)
        memory = ImageSource(path.parent, held=held)
        self.inputs = [
            (shown, opener if held_number(shown) is None else Unopened(memory, shown))
            for shown, opener in inputs
        ]
        self.marks = list(self.origin.marks)

        self._header = [spreadsheet_safe(title) for title in table.header]
        self._rows = [list(map(spreadsheet_safe, cells)) for _, cells in table.rows]
        self._places = columns.places(table) | {
            title: column
            for title in ("to_label", "audit", DIGEST)
            if (column := predictions_file.column_of(table, title)) is not None
        }
        self._is_ours = _as_csv(self._header, self._rows) == self._on_disk

        present = [picture_digest(opener) for _, opener in self.inputs]
        recorded = predictions_file.digests_of(table)
        self.digests = [then or now for then, now in zip(recorded, present, strict=True)]
        self.is_current = all(
            now in ("", digest) for now, digest in zip(present, self.digests, strict=True)
        )
        """No row's name has come to stand for another picture."""
        for row, digest in enumerate(self.digests):
            self._put(row, {DIGEST: digest})

    def take_over(self, earlier: "LabelsFile", rows: Mapping[int, int]) -> None:
        """Copy the columns that only `earlier` has. `rows` gives our row for a row of theirs."""
        titles = set(earlier._header) - {*self._header, predictions_file.RELATIVE_TO}
        titles -= {earlier._header[column] for column in earlier._places.values()}
        for theirs, ours in rows.items():
            cells = zip(earlier._header, earlier._rows[theirs], strict=True)
            self._put(ours, {title: cell for title, cell in cells if title in titles})
        self.change({})

    def change(self, changes: Mapping[int, Mark]) -> None:
        """Give these rows those marks. If that fails, neither the file nor `marks` changes.

        No receipt vouches for the new content, so no other verb will replace it.
        """
        self.require_saved()
        if not self._is_ours:  # A spreadsheet's title lines and comments are not written again.
            say(f"Note: {self.path} is kept as it was in {receipts.back_up(self.path)}.")
            self._is_ours = True
        marks = [changes.get(row, mark) for row, mark in enumerate(self.marks)]
        for row, mark in enumerate(marks):
            self._put(row, self.columns.cells(mark))
        content = _as_csv(self._header, self._rows)
        with atomic.replacing(atomic.changeable(self.path)) as file:
            file.write(content)
        self.marks, self._on_disk = marks, content

    def require_saved(self) -> None:
        """Refuse to go on if the file is not as it was last written, and rescue the answers."""
        if self.path.is_file() and self.path.read_bytes() == self._on_disk:
            return
        rescued = self.path.with_stem(f"{self.path.stem}-{atomic.checksum(self._on_disk)[:8]}")
        if not rescued.exists():
            with atomic.replacing(rescued, like=self.path) as file:
                file.write(self._on_disk)
        raise TailmeanError(
            f"Another program has changed {self.path}, so nothing more is saved there. The answers "
            f"up to then are in {rescued}. Stop tailmean label, and start it again on either file."
        )

    def _put(self, row: int, cells: Mapping[str, str]) -> None:
        """By their titles. A column that is missing is added."""
        for title, cell in cells.items():
            if title not in self._places:
                self._places[title] = len(self._header)
                self._header.append(title)
                for each in self._rows:
                    each.append("")
            self._rows[row][self._places[title]] = cell


def _as_csv(header: list[str], rows: list[list[str]]) -> bytes:
    text = io.StringIO()
    for cells in [header, *rows]:
        write_row(text, cells)
    return text.getvalue().encode(errors="backslashreplace")
