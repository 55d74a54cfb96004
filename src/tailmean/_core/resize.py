"""The one way from an image to the bytes that a network sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tailmean._core.architecture import Architecture, Shape

_NEARLY = 0.85
"""Whole patches make pictures of one size differ by up to this factor in their pixels."""


@dataclass(frozen=True)
class Resize:
    """The whole picture, in the model's shape: nothing at its edges is cropped away."""

    height: int
    width: int
    interpolation: str

    @classmethod
    def of(cls, architecture: Architecture) -> "Resize":
        """To the picture that this network is handed."""
        return cls(*architecture.picture_shape, architecture.interpolation)

    @property
    def shape(self) -> Shape:
        return self.height, self.width

    @property
    def sides(self) -> dict[str, int | None]:
        """As an exported model states them. Only a square has an `image_size`."""
        size = self.height if self.height == self.width else None
        return {"image_height": self.height, "image_width": self.width, "image_size": size}

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        method = Image.Resampling[self.interpolation.upper()]
        return np.asarray(image.resize((self.width, self.height), method))


def grid_of(size: int, aspect: float, patch: int) -> Shape:
    """The rows and columns of patches that hold about `size` squared pixels, `aspect` times as
    wide as high."""
    if aspect == 1:
        return size // patch, size // patch
    stretch = math.sqrt(aspect)
    rows, columns = max(1, round(size / stretch / patch)), max(1, round(size * stretch / patch))
    if rows != columns and math.sqrt(rows * columns).is_integer():
        # timm resizes the positions of a square grid only if their number changes.
        columns += 1
    return rows, columns


def share_one_picture(architectures: Sequence[Architecture]) -> list[Architecture]:
    """The same networks, each set to take the largest one's picture and to resample it.

    So a model has one input, which gives the same answers in Python and in ONNX, and no family
    sees a picture that was enlarged after its detail had gone.
    """
    if not architectures:
        return []
    most = max(math.prod(each.shape) for each in architectures)
    largest = next(each for each in architectures if math.prod(each.shape) >= _NEARLY * most)
    return [
        replace(
            each,
            picture_size=0 if each.shape == largest.shape else largest.image_size,
            picture_width=0 if each.shape == largest.shape else largest.image_width,
            interpolation=largest.interpolation,
        )
        for each in architectures
    ]
