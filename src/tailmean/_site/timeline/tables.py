"""Predictions files as periods. They have no times, so each file is one."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._dataset.listing import predictions_file
from tailmean._dataset.listing.labels import as_ids, is_missing
from tailmean._dataset.listing.predictions_file import cells_of, column_of, truths_of
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet
from tailmean._dataset.listing.table import read_sheet
from tailmean._dataset.names import name_key
from tailmean._scoring.drift import CONFIDENCE, LABEL, MEASURES, NOVELTY, UNFAMILIAR
from tailmean._site.timeline.period import Measured, Period

_Answer = tuple[list[str], int | None]
"""An image's labels, and the number of the one that stands for them in drift."""


def read_tables(files: Sequence[Path], names: Sequence[str]) -> list[Period]:
    """One file is in memory at a time."""
    classes = _Classes()
    return [_period(file, name, classes) for file, name in zip(files, names, strict=True)]


class _Classes:
    """Each class has one spelling and one number in all files."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[int, str]] = {}

    def __getitem__(self, name: str) -> tuple[int, str]:
        return self._known.setdefault(name_key(name), (len(self._known), name))

    @property
    def names(self) -> list[str]:
        return [name for _, name in self._known.values()]


def _period(file: Path, name: str, classes: _Classes) -> Period:
    sheet = predictions_file.unescaped(read_sheet(file, ColumnRequest(("path",), {})))
    if not predictions_file.is_predictions(sheet):
        raise InputError(
            f"{file} is no log of serve, and lacks the columns of a predictions file. Give one of "
            "those, or a run's folder."
        )
    period = Period(name)
    if predictions_file.is_of_groups(sheet):
        sizes = _numbers(sheet, "images", math.inf)
        period.counts["images"] = int(sum(filter(None, sizes)))
        period.counts["groups"] = len(sizes)
        period.counts["flagged_groups"] = sum(truths_of(sheet, "flagged"))
    else:
        _add_images(period, sheet, classes)
    return period


def _add_images(period: Period, sheet: Sheet, classes: _Classes) -> None:
    several = _names_of_labels(sheet)
    for title in ("confidence", "review") if several else ("label", "confidence", "review"):
        if column_of(sheet, title) is None:
            raise InputError(
                f"'{sheet.file}' lacks the column '{title}'. Give the file as predict wrote it."
            )
    own = {classes[name][1] for name in several}
    period.labels = classes.names if several else ()
    answers = _several_labels(sheet, several, classes) if several else _one_label(sheet, classes)
    confidences, novelties = _numbers(sheet, "confidence", 1), _numbers(sheet, "novelty", 2)
    reviews, groups = truths_of(sheet, "review"), as_ids(cells_of(sheet, "group"))
    unfamiliar: Sequence[bool | None] = [None] * len(reviews)
    if any(cells_of(sheet, "unfamiliar")):
        unfamiliar = truths_of(sheet, "unfamiliar")
    digests = [cell if cell.startswith("#") else "" for cell in predictions_file.digests_of(sheet)]
    for row, (labels, main) in enumerate(answers):
        if confidences[row] is None and not labels:
            if reviews[row]:  # As every unreadable image is. Any other such row is a user's note.
                period.add(None, True, None, None)
            continue
        measures: list[float | None] = [None] * len(MEASURES)
        measures[NOVELTY], measures[CONFIDENCE] = novelties[row], confidences[row]
        measures[LABEL], measures[UNFAMILIAR] = main, unfamiliar[row]
        measures += [name in labels if name in own else None for name in period.labels]
        measured = Measured(measures, groups[row], digests[row])
        period.add(labels, reviews[row], unfamiliar[row], measured)


def _one_label(sheet: Sheet, classes: _Classes) -> Iterator[_Answer]:
    cells = cells_of(sheet, "label")
    known = {cell: classes[cell] for cell in dict.fromkeys(cells) if cell}
    for cell in cells:
        yield ([known[cell][1]], known[cell][0]) if cell else ([], None)


def _names_of_labels(sheet: Sheet) -> list[str]:
    """Those that have the columns `label_<name>` and `p_<name>`."""
    keys = set(map(name_key, sheet.header))
    names = (title[6:] for title in sheet.header if title.lower().startswith("label_"))
    return [name for name in names if name_key(f"p_{name}") in keys]


def _several_labels(sheet: Sheet, names: Sequence[str], classes: _Classes) -> Iterator[_Answer]:
    known = [classes[name] for name in names]
    given = zip(*(truths_of(sheet, f"label_{name}") for name in names), strict=True)
    chances = zip(*(_numbers(sheet, f"p_{name}", 1) for name in names), strict=True)
    for truths, own in zip(given, chances, strict=True):
        likeliest = max(range(len(names)), key=[each or 0 for each in own].__getitem__)
        yield [name for _, name in compress(known, truths)], known[likeliest][0]


def _numbers(sheet: Sheet, title: str, most: float) -> list[float | None]:
    """None for an empty cell. No value has thousands, so a comma is a decimal one."""
    found: list[float | None] = []
    for (line, _), cell in zip(sheet.rows, cells_of(sheet, title), strict=True):
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            value = math.nan
        if -0.01 <= value < most + 0.01:
            found.append(value)
        elif is_missing(cell) or cell == "NA":
            found.append(None)
        else:
            raise InputError(
                f"In '{sheet.file}', row {line} has '{cell}' under {title}, which predict does not "
                "write there. If a spreadsheet has changed the numbers, give the original file."
            )
    return found
