"""A deep image's samples: their range, and the picture that they make between two values."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tailmean._core.scale import SampleRange

INTEGER = "integer"
FLOAT = "float"

# Maps mark their gaps with -9999 or less, and netCDF with about 1e37, often without saying so.
_GAP_BELOW = -9999
_GAP_ABOVE = 1e30
# Up to one sample in this many may be a stray, at each end of an image's range.
_STRAY_ONE_IN = 1000
# In an image of fewer samples than this, none can be told for a stray.
_FEWEST_SAMPLES = 64
_STRIP_SAMPLES = 2**20


@dataclass
class Samples:
    """A deep image as its file holds it, before any scale."""

    values: NDArray[Any]
    """[height, width, band], with one band or three."""
    kind: str
    missing: NDArray[np.bool_] | None = None
    """As `values`. Gaps and padding are black, and are no part of the range."""
    opacity: NDArray[np.uint8] | None = None
    """[height, width]"""
    inverted: bool = False
    """Whether low values are white."""
    turn: Image.Transpose | None = None
    """What makes the picture upright."""
    full: int | None = None
    """One more than the largest value possible, where the file declares fewer than 16 bits."""
    info: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def range(self) -> SampleRange | None:
        """None if every sample is missing."""
        present = self.values.ravel() if self.missing is None else self.values[~self.missing]
        if not present.size:
            return None
        if present.size < _FEWEST_SAMPLES:
            return SampleRange(self.kind, float(present.min()), float(present.max()))
        strays = max(self.values.shape[2], present.size // _STRAY_ONE_IN)
        low, high = np.partition(present, [strays, -strays - 1])[[strays, -strays - 1]]
        low, high = self._widened_to_blocks(low, high)
        # Samples that lie near the others are no strays, and should not be clipped.
        reach = (float(high) - float(low)) / 2
        low = present.min(where=present >= float(low) - reach, initial=low)
        high = present.max(where=present <= float(high) + reach, initial=high)
        return SampleRange(self.kind, float(low), float(high))

    def _widened_to_blocks(self, low: Any, high: Any) -> tuple[Any, Any]:
        """A value that 2×2 pixels reach is a small object, however rare, and no sensor's fault."""
        whole: Any = True
        if self.missing is not None:
            whole = ~_over_blocks(np.logical_or, self.missing)
        low = _over_blocks(np.maximum, self.values).min(where=whole, initial=low)
        high = _over_blocks(np.minimum, self.values).max(where=whole, initial=high)
        return low, high

    def picture(self, black: float, white: float) -> Image.Image:
        """Upright and RGB, with the values from `black` to `white` cut into 256 equal steps."""
        levels = np.empty(self.values.shape, np.uint8)
        for rows, strip in self._strips():
            steps = np.clip(np.floor((strip - black) / (white - black) * 256), 0, 255)
            if self.inverted:
                steps = 255 - steps
            levels[rows] = np.nan_to_num(steps)
        picture = picture_of(levels, self.opacity)
        return picture if self.turn is None else picture.transpose(self.turn)

    def digest(self) -> bytes:
        """Equal for equal values, whatever their type or container."""
        digest = hashlib.sha256(f"{self.values.shape} {self.inverted} {self.turn}".encode())
        for _, strip in self._strips():
            digest.update(strip.tobytes())
        if self.opacity is not None:
            digest.update(self.opacity.tobytes())
        return digest.digest()[:16]

    def _strips(self) -> Iterator[tuple[slice, NDArray[np.float64]]]:
        """NaN where missing. A huge image is never held in doubles as a whole."""
        height = max(1, _STRIP_SAMPLES // self.values[0].size)
        for top in range(0, len(self.values), height):
            rows = slice(top, top + height)
            strip = self.values[rows].astype(np.float64)
            if self.missing is not None:
                strip[self.missing[rows]] = np.nan
            yield rows, strip


def _over_blocks(combine: np.ufunc, array: NDArray[Any]) -> NDArray[Any]:
    pairs = combine(array[:-1], array[1:])
    return combine(pairs[:, :-1], pairs[:, 1:])


def plain_samples(values: NDArray[Any], no_data: float | None = None) -> Samples:
    """Of [height, width, band] numbers that come with no unit."""
    missing = None if no_data is None else values == no_data
    if values.dtype.kind != "f":
        return Samples(values, INTEGER, missing)
    values = values.astype(np.result_type(values, np.float32), copy=False)
    gaps = ~((values > _GAP_BELOW) & (values < _GAP_ABOVE))
    return Samples(values, FLOAT, gaps if missing is None else gaps | missing)


def picture_of(levels: NDArray[np.uint8], opacity: NDArray[np.uint8] | None = None) -> Image.Image:
    """The RGB picture of [height, width, band] levels, in one band or three."""
    if opacity is not None:
        levels = np.dstack([levels, opacity])
    return on_white(Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels))


def on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    ground = Image.new("RGB", image.size, "white")
    ground.paste(layer, mask=layer)
    return ground


def is_opacity(band: NDArray[Any], colour: NDArray[Any], opaque: float) -> bool:
    """Whether a last band is opacity, and not a measurement such as near infrared.

    Opacity is mostly all or nothing, and its other values are the edges between the two.
    """
    clear = np.count_nonzero(band == 0)
    solid = np.count_nonzero(band == opaque)
    if solid and clear + solid == band.size:
        return True
    if not clear or 2 * (clear + solid) < band.size:
        return False
    # Zero in every band is as often the border of a map's tile, so it speaks for neither.
    filled = (band != 0) | colour.any(axis=-1)
    ink = colour[filled]
    # Faint ink is nowhere solid. It has one colour, so that the drawing lies in this band alone.
    if (ink == ink[:1]).all():
        return True
    border = band.size - len(ink)
    return bool(solid and 2 * (clear - border + solid) >= len(ink))
