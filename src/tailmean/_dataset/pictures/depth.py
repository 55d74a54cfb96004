"""From samples of any depth to 8 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_NO_DATA, _SMALL = -9999, 32
"""Maps mark gaps with the first, or with less. Floats below the second are no 8-bit levels."""


def from_deep(colour: NDArray[Any], alpha: NDArray[Any] | None, key: Any) -> Image.Image:
    """An 8-bit image from H×W×C samples, their 16-bit opacity and the transparent colour."""
    bands = [_eight_bits(colour)]
    if alpha is not None:
        bands.append((alpha >> 8).astype(np.uint8))
    elif key is not None:
        bands.append((colour != key).any(axis=2).astype(np.uint8) * np.uint8(255))
    pixels = np.dstack(bands)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _eight_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    if samples.dtype.kind == "f":
        samples = samples.astype(np.result_type(samples, np.float32))
        samples[samples <= _NO_DATA] = np.nan
        finite = samples[np.isfinite(samples)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        samples = np.nan_to_num(samples, nan=low, neginf=low, posinf=high)
        if low >= 0 and (high <= 1 or (high < _SMALL and (finite % 1).any())):
            return np.rint(samples * (255 / max(high, 1))).astype(np.uint8)
    low, high = float(samples.min()), float(samples.max())
    if low >= 0 and high < 2**16:
        bits = next(bits for bits in (8, 10, 12, 14, 16) if high < 2**bits)
        return (samples.astype(np.uint16, copy=False) >> (bits - 8)).astype(np.uint8)
    return np.rint((samples.astype(np.float64) - low) * (255 / (high - low or 1))).astype(np.uint8)
