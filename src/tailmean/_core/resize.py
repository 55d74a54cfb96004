"""The one way from an image to the square of bytes that a network sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tailmean._core.architecture import Architecture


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
