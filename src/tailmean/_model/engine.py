"""What runs a model's networks. It is all that differs between PyTorch and ONNX Runtime."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._model.outputs import NetworkOutputs

Pixels = NDArray[np.uint8]
"""[N, height, width, 3]"""


class Engine(Protocol):
    @property
    def threads(self) -> int:
        """Its share of the cores, which decoding keeps to as well."""

    def __call__(self, pixels: Pixels) -> NetworkOutputs: ...

    def caching(self) -> AbstractContextManager[Callable[[Pixels], NetworkOutputs]]:
        """The same, but what a trunk gives is kept on disk, for any model with that trunk."""

    def patch_logits(self, family: int, pixels: Pixels) -> tuple[Floats, Floats]:
        """Of a family that pools patches, as its members' mean: [N, class, patch], and pooled."""
