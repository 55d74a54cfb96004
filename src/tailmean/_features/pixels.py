"""A manifest's images, decoded and resized."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from tailmean._core import threads
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.resize import Resize
from tailmean._dataset.pictures.sources import ImageSource

T = TypeVar("T")
R = TypeVar("R")
_SAMPLE = 8


class Pictures:
    """A manifest's images as uint8 [row, height, width, 3]. While `kept`, each is read once."""

    def __init__(self, manifest: Manifest, resize: Resize) -> None:
        self.resize, self._manifest = resize, manifest
        self._source = ImageSource.of(manifest)
        self._kept: dict[int, NDArray[np.uint8]] | None = None
        self._sample: dict[int, NDArray[np.uint8]] = {}
        self._times: deque[float] = deque(maxlen=_SAMPLE)

    @contextmanager
    def kept(self) -> Iterator[None]:
        self._kept = dict(self._sample)
        try:
            yield
        finally:
            self._kept = None

    def sample(self) -> torch.Tensor:
        """A few from all over the manifest. They are kept for good."""
        rows = np.unique(np.linspace(0, len(self._manifest) - 1, _SAMPLE).astype(int))
        pictures = self[rows]
        self._sample = dict(zip(rows, pictures.numpy().copy(), strict=True))
        return pictures

    @property
    def seconds(self) -> float:
        """What decoding one image takes, by the last few."""
        if not self._times:
            self.sample()
        return self.seconds_so_far

    @property
    def seconds_so_far(self) -> float:
        """Likewise, but it decodes none to find out, and is 0 until one has been."""
        return statistics.median(self._times or [0.0])

    def __getitem__(self, rows: Rows) -> torch.Tensor:
        known = dict(self._sample) if self._kept is None else self._kept
        new = [row for row in rows if row not in known]
        known.update(zip(new, in_threads(self._read, new), strict=True))
        return torch.from_numpy(np.stack([known[row] for row in rows]))

    def _read(self, row: int) -> NDArray[np.uint8]:
        path, digest = self._manifest.paths[row], self._manifest.digests[row]
        start = time.thread_time()
        picture = self.resize(self._source.open_unchanged(path, digest))
        self._times.append(time.thread_time() - start)
        return picture


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """A job keeps to its share of the cores."""
    return threads.in_threads(work, items, torch.get_num_threads())
