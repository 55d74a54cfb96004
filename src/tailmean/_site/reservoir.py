"""A uniform sample of a stream whose length is not known."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")


class Reservoir(Generic[T]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._seen = 0
        self._rng = np.random.default_rng(0)
        self._kept: dict[int, tuple[int, T]] = {}

    def offer(self, row: int, make: Callable[[], T]) -> None:
        """`make` is called at once, and only if the row is kept."""
        place = self._seen if self._seen < self._size else int(self._rng.integers(self._seen + 1))
        self._seen += 1
        if place < self._size:
            self._kept[place] = row, make()

    def by_row(self) -> dict[int, T]:
        return dict(sorted(self._kept.values(), key=lambda kept: kept[0]))
