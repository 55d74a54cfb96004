"""Progress in Jupyter: one bar for each cell, which needs no widgets."""

import html
from typing import Any

_bars: dict[int, Any] = {}
"""The latest cell's display, by that cell's number."""


def show_bar(text: str, share: float | None, left: str) -> None:
    """Each stage of the work takes over the bar of the one before it."""
    from IPython import get_ipython
    from IPython.display import display

    value = "" if share is None else f' value="{share:.3f}"'
    amount = "" if share is None else f"{share:.0%}"
    content = {
        "text/html": f"{html.escape(text)} <progress{value}></progress> {amount} {left}",
        "text/plain": f"{text} {amount} {left}".strip(),
    }
    cell = get_ipython().execution_count
    if cell in _bars:
        _bars[cell].update(content, raw=True)
    else:
        _bars.clear()
        _bars[cell] = display(content, raw=True, display_id=True)
