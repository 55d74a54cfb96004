"""What a saved model's trunk gave for a site's pictures, kept on disk for the next command."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailmean._store import atomic
from tailmean._store.shards import Shards, cache_limit, cache_root

_SHARD_BYTES = 16 << 20
_MOST_BYTES = 2 << 30
"""That one pass adds. A large batch is seldom seen twice, and must not push out all else."""


def key_of(weights: Mapping[str, Any], facts: object) -> str:
    """Of a trunk with these weights. `facts` are all else that decides its output, as JSON."""
    return f"{atomic.checksum_of_arrays(weights)} {json.dumps(facts, sort_keys=True)}"


class TrunkCache:
    """A trunk that first looks a picture up by its pixels. `save` stores the last ones.

    `compute` must give a picture the same output in any batch. `key` names all that decides that
    output, and `example` is one.
    """

    def __init__(
        self,
        key: str,
        example: NDArray[Any],
        compute: Callable[[NDArray[np.uint8]], NDArray[Any]],
    ) -> None:
        self._example, self._compute = example, compute
        self._shards = Shards(cache_root(), f"{key} {example.shape}", example.nbytes)
        self._stored = self._shards.listed()
        self._waiting: dict[str, NDArray[Any]] = {}
        self._room = min(_MOST_BYTES, cache_limit()) // example.nbytes

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        digests = [hashlib.sha256(picture.tobytes()).hexdigest()[:32] for picture in pixels]
        self._shards.index(self._stored.intersection(digests))
        outputs = np.empty((len(pixels), *self._example.shape), self._example.dtype)
        raw = outputs.reshape(len(pixels), -1).view(np.uint8)
        absent = [i for i, digest in enumerate(digests) if not self._shards.read(digest, raw[i])]
        if absent:
            outputs[absent] = self._compute(pixels[absent])
        for i in absent[: self._room - len(self._waiting)]:
            self._waiting[digests[i]] = outputs[i].copy()
        if len(self._waiting) * self._example.nbytes >= _SHARD_BYTES:
            self.save()
        return outputs

    def save(self) -> None:
        waiting, self._waiting = self._waiting, {}
        if waiting:
            self._shards.reserve(len(waiting))
            has_fitted = self._shards.add(list(waiting), np.stack(list(waiting.values())))
            self._room = self._room - len(waiting) if has_fitted else 0
