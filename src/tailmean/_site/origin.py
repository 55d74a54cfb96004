"""What is known of a site's images before any is opened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tailmean._core.manifest import TEST
from tailmean._core.progress import say
from tailmean._dataset.checks.findings import tell
from tailmean._dataset.doubts.search import join_patients
from tailmean._dataset.inputs import Input, find_site, start_folder
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.frames import Frame
from tailmean._dataset.listing.predictions_file import (
    Mark,
    digest_of,
    is_predictions,
    marks_of,
    require_same_pictures,
)
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.pictures.sources import ImageSource, Opener, Unopened
from tailmean._model.runner import Answer


@dataclass(frozen=True, kw_only=True)
class Origin:
    size: int
    """How many images there are."""
    table: Sheet | None
    """The user's table, whose other columns follow ours."""
    folder: Path | None
    """Where their paths start, if a reader of the predictions could not tell."""
    groups: Sequence[str]
    """Each image's, or none at all."""
    marks: Sequence[Mark]
    """Likewise what a person was asked and has answered, where the table is a file of labels."""
    tests: Sequence[bool] = ()
    """Likewise whether the user has set it apart for testing, where labels are to be asked for."""
    finds_groups: bool
    """Whether an image without a group takes the patient that its DICOM header names."""

    def names(self, patients: Sequence[str]) -> list[str]:
        """Each image's group or an empty name, once the files have given their DICOM patients."""
        names = list(self.groups) or [""] * len(patients)
        return join_patients(names, patients) if self.finds_groups else names

    def group_of(self, row: int, answer: Answer | None) -> str:
        declared = self.groups[row] if self.groups else ""
        if declared or answer is None or not self.finds_groups:
            return declared
        return answer.picture.group


def picture_digest(opener: Opener) -> str:
    """As a predictions file has it."""
    return digest_of(opener.source, opener.path) if isinstance(opener, Unopened) else ""


def site_images(
    images: Path | Frame,
    reading: Reading,
    out: Path | None = None,
    *,
    classes: Sequence[str] = (),
    for_labels: bool = False,
    check_pictures: bool = True,
) -> tuple[Iterator[Input], Origin]:
    """The images, and what a predictions file at `out` is to say about them.

    A folder or a name that is one of the model's `classes` is not taken for a patient. With
    `check_pictures`, a table's answers must be about the pictures that its rows name now.
    """
    inputs, listing = find_site(
        images, reading if for_labels else reading.without("split"), classes
    )
    table, groups = listing.table, [entry.group for entry in listing.entries]
    if not (table and is_predictions(table)):  # That was said when it was written.
        kinds = ("groups", "unexplained") if for_labels else ("groups",)
        for paragraph in tell(problem for problem in listing.problems if problem.kind in kinds):
            say(paragraph)
    marks = marks_of(table) if table is not None and is_predictions(table) else []
    if table is not None and marks and check_pictures:
        rows = zip(table.rows, table.files, marks, strict=True)
        answered = [(line, file) for (line, _), file, mark in rows if mark.answer]
        require_same_pictures(table, ImageSource(table.root, held=table.held), answered)
    return inputs, Origin(
        size=len(groups),
        table=table,
        folder=start_folder(images, table, out),
        groups=groups if any(groups) else [],
        marks=marks,
        tests=[entry.split == TEST for entry in listing.entries] if for_labels else (),
        finds_groups="group" not in listing.stated,
    )
