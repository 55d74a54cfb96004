"""What each class is taken for, on a page."""

from collections.abc import Sequence

import numpy as np

from tailmean._core.manifest import Rows
from tailmean._report.figures import drawing
from tailmean._report.html import Section
from tailmean._report.table import Table

_MOST_CLASSES = 10
"""In a table that still fits a phone. More become a picture."""
_MOST_NAMED = 40
"""In a picture's caption."""
_PAIRS = 20


def add_confusion(section: Section, title: str, counts: Rows, classes: Sequence[str]) -> None:
    """`counts` are [true, predicted]."""
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    if len(classes) <= _MOST_CLASSES:
        section.tables.append(_matrix(title, counts, shares, classes))
        return
    caption = title
    if len(classes) <= _MOST_NAMED:
        caption += f" ({'; '.join(f'{i} is {name}' for i, name in enumerate(classes))})"
    with drawing(section.pictures, caption, "predicted class", "true class", square=True) as axes:
        axes.locator_params(integer=True)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.grid(False)
    wrong = counts - np.diag(np.diag(counts))
    pairs = sorted(np.argwhere(wrong).tolist(), key=lambda pair: -wrong[*pair])[:_PAIRS]
    rows = tuple((classes[i], classes[j], f"{wrong[i, j]:,}") for i, j in pairs)
    if rows:
        header = ("true", "taken for", "images")
        section.tables.append(Table(f"{title}: most often confused", header, rows))


def _matrix(title: str, counts: Rows, shares: np.ndarray, classes: Sequence[str]) -> Table:
    """Long names stand in full at the rows, and the columns have those rows' letters."""
    heads, names = list(classes), list(classes)
    if max(map(len, classes)) > 2:
        heads = [chr(ord("A") + i) for i in range(len(classes))]
        names = [f"{head}: {name}" for head, name in zip(heads, classes, strict=True)]
    rows = tuple((name, *map(str, row)) for name, row in zip(names, counts.tolist(), strict=True))
    shades = tuple(map(tuple, shares.round(2).tolist()))
    return Table(title, ("true ↓ taken for →", *heads), rows, shades=shades)
