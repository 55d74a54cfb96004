"""Weights stored in 8 or 16 bits. They are widened as they are read, by one exact step, so a model
still computes in float32 and answers alike on every CPU.

Each row of a large tensor becomes whole numbers and one step. Members are much alike, so each but
the first is stored as its difference from the first, and all is then deflated. That loses nothing.
"""

import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailmean._core.tensors import prefixed, under

Arrays = Mapping[str, NDArray[Any]]
KINDS: dict[int, Any] = {8: np.dtype("<i1"), 16: np.dtype("<i2")}
_NARROW = "narrow"
_FEWEST = 4096
"""A smaller tensor saves little, and is often a sensitive one."""


def narrowed(arrays: Arrays, bits: int, *, but: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    """As they are stored. Those whose names end as one of `but` stay as they are."""
    stored, levels = dict(arrays), {}
    for name, array in arrays.items():
        is_large = array.dtype == np.float32 and array.size >= _FEWEST and array.squeeze().ndim > 1
        if is_large and not name.endswith(but) and np.isfinite(array).all():
            rows = array.reshape(len(array.squeeze()), -1)
            steps = np.abs(rows).max(1, keepdims=True) / np.float32(np.iinfo(KINDS[bits]).max)
            steps = np.maximum(steps, np.finfo(np.float32).tiny)
            levels[name] = np.rint(rows / steps).astype(KINDS[bits])
            stored[f"{_NARROW}/steps/{name}"] = steps
            stored[f"{_NARROW}/shape/{name}"] = np.array(stored.pop(name).shape, np.int64)
    for name, own in levels.items():
        first = _of_first_member(name)
        deflater = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
        content = (own if first == name else own - levels[first]).tobytes()  # It wraps around.
        content = deflater.compress(content) + deflater.flush()
        stored[f"{_NARROW}/levels/{name}"] = np.frombuffer(content, np.uint8)
    return stored | prefixed(_NARROW, {"bits": np.array(bits, np.int64)})


def bits_of(stored: Arrays) -> int:
    return int(stored.get(f"{_NARROW}/bits", 32))


def widened(stored: Arrays) -> dict[str, NDArray[Any]]:
    """The inverse of `narrowed`, but for its rounding."""
    arrays = {name: each for name, each in stored.items() if not name.startswith(f"{_NARROW}/")}
    levels = {
        name: np.frombuffer(zlib.decompress(content), KINDS[bits_of(stored)])
        for name, content in under(f"{_NARROW}/levels", stored).items()
    }
    for name, own in levels.items():
        first, steps = _of_first_member(name), stored[f"{_NARROW}/steps/{name}"]
        rows = (own if first == name else own + levels[first]).reshape(len(steps), -1)
        arrays[name] = (rows * steps).reshape(stored[f"{_NARROW}/shape/{name}"])
    return arrays


def _of_first_member(name: str) -> str:
    return re.sub(r"/member/\d+/", "/member/0/", name)
