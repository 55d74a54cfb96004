"""The one way from an image to the square of bytes that a network sees."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from tailmean._core.manifest import Manifest, Rows
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._nets.network import Architecture

T = TypeVar("T")
R = TypeVar("R")
_SAMPLE = 8


@dataclass(frozen=True)
class Resize:
    """The whole picture, squeezed to a square: nothing at its edges is cropped away."""

    size: int
    interpolation: str

    @classmethod
    def of(cls, architecture: Architecture) -> "Resize":
        """To the picture that this network is handed."""
        return cls(architecture.picture_size or architecture.image_size, architecture.interpolation)

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        method = Image.Resampling[self.interpolation.upper()]
        return np.asarray(image.resize((self.size, self.size), method))


def share_one_picture(architectures: Sequence[Architecture]) -> list[Architecture]:
    """The same networks, each set to take the largest one's picture and to resample it.

    So a model has one input, which gives the same answers in Python and in ONNX, and no family
    sees a picture that was enlarged after its detail had gone.
    """
    if not architectures:
        return []
    largest = max(architectures, key=lambda each: each.image_size)
    return [
        replace(
            each,
            picture_size=0 if each.image_size == largest.image_size else largest.image_size,
            interpolation=largest.interpolation,
        )
        for each in architectures
    ]


class Pictures:
    """A manifest's images as uint8 [row, size, size, 3]. While `kept`, each is read once."""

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
        return statistics.median(self._times)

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
    """Pillow decodes and resizes without the interpreter lock. A job keeps to its share."""
    listed = list(items)
    threads = min(torch.get_num_threads(), 16, len(listed)) or 1
    share = -(-len(listed) // threads) or 1
    parts = [listed[i : i + share] for i in range(0, len(listed), share)]
    with ThreadPoolExecutor(threads) as pool:
        return [r for part in pool.map(lambda part: [work(i) for i in part], parts) for r in part]
