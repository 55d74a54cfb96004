"""A table of plain text, before it is rendered in any format."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    note: str = ""
    main: int | None = None
    """The row that matters most, which a page shows in bold."""
    shades: tuple[tuple[float, ...], ...] = ()
    """For a confusion matrix: how dark each cell after a row's first is, from 0 to 1."""
