"""Figures as images inside the page."""

import base64
import importlib.util
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast

from PIL import Image

from tailmean._core.errors import InputError
from tailmean._dataset.pictures.sources import ImageSource

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = {"online": "#c8641e", "sma": "#1f63b5"}
_STYLE = {
    "text.parse_math": False,  # A name with dollar signs is not a formula.
    "svg.fonttype": "none",  # The browser draws the text, and has fonts for every script.
    "svg.hashsalt": "tailmean",
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 10,
}


@dataclass
class Picture:
    caption: str
    source: str = ""
    """A data address."""
    thumbnail: bool = False


def data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def photograph(image: Image.Image, side: int) -> str:
    """The data address of a copy that is at most `side` pixels long."""
    small = image.copy()
    small.info = {}  # A JPEG's comment may name a patient.
    small.thumbnail((side, side))
    content = io.BytesIO()
    small.save(content, "JPEG", quality=80)
    return data_address(content.getvalue(), "jpeg")


def thumbnail(caption: str, source: ImageSource, path: str) -> Picture:
    """The caption stands alone where the data is gone."""
    picture = Picture(caption, thumbnail=True)
    with suppress(InputError):
        picture.source = photograph(source.open(path, 128), 128)
    return picture


class _NoAxes:
    """It takes whatever is drawn, and keeps nothing."""

    def __getattr__(self, _: str) -> Self:
        return self

    def __call__(self, *_: Any, **__: Any) -> Self:
        return self


@contextmanager
def drawing(
    into: list[Picture], caption: str, x: str, y: str, *, square: bool = False
) -> Iterator["Axes"]:
    """One small chart. The page lays many of them out to fit its width."""
    if importlib.util.find_spec("matplotlib") is None:  # The runtime leaves it to an extra.
        yield cast("Axes", _NoAxes())
        into.append(Picture(f"{caption}: this chart needs matplotlib (pip install matplotlib)."))
        return
    import matplotlib as mpl
    from matplotlib.figure import Figure

    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(3.7, 3.5 if square else 2.7))
        # Fixed margins: automatic layout would draw everything twice.
        left, bottom = (0.2, 0.2) if square else (0.2, 0.19)
        axes = figure.add_axes((left, bottom, 0.97 - left, 0.97 - bottom))
        axes.set(xlabel=x, ylabel=y)
        yield axes
        if 0 < len(axes.get_legend_handles_labels()[0]) <= 8:
            axes.legend()
        content = io.BytesIO()
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    into.append(Picture(caption, data_address(content.getvalue(), "svg+xml")))
