"""The picture behind any path of a manifest."""

import hashlib
import io
import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tailmean._core.scale import EACH_IMAGE, Scale
from tailmean._dataset.formats import split_reference
from tailmean._dataset.pictures.arrays import image_shape, load_images
from tailmean._dataset.pictures.images import (
    UnreadableImage,
    decode,
    decode_file,
    open_image_file,
    to_rgb,
)

ARRAY_BUDGET = 2**30
"""Bytes of array files that one source keeps in memory."""


Opener = Callable[[Scale], Image.Image]
"""Gives a picture on a model's scale, or raises `UnreadableImage`."""


def unpacked_bytes(root: Path, paths: Iterable[str]) -> int:
    """What a source takes, in memory and in temporary files, for the array files among `paths`."""
    files = {file for file, index in map(split_reference, paths) if index is not None}
    return sum(math.prod(image_shape(root / file)) for file in files)


class ImageSource:
    """Opens image files and rows of array files below `root`, on one scale, from any thread.

    Array files past the budget are mapped from temporary files. None is ever evicted: batches
    draw from all domains at once, so each step would unpack a whole file again.
    """

    def __init__(self, root: Path, budget: int = ARRAY_BUDGET, scale: Scale = EACH_IMAGE) -> None:
        self.root = Path(root)
        self.scale = scale
        self._budget = budget
        self._held = 0
        self._arrays: dict[str, NDArray[np.uint8] | str] = {}
        self._lock = threading.Lock()

    def open(self, path: str, at_least: int | None = None) -> Image.Image:
        """The upright RGB picture at `path`, a file or `name.npz#17`. See `decode`."""
        return self.open_on(path, at_least, self.scale)

    def digest(self, path: str) -> str:
        """As a manifest has it."""
        if split_reference(path)[1] is not None:
            return pixel_digest(self.open(path)).hex()
        with open_image_file(self.root / path) as file:
            return file_digest(file)

    def open_on(self, path: str, at_least: int | None, scale: Scale) -> Image.Image:
        file, index = split_reference(path)
        if index is None:
            return decode(self.root / path, at_least, scale)
        images = self._images(file)
        if index >= len(images):
            cause = f"the images of that file are numbered 0 to {len(images) - 1}."
            raise UnreadableImage(self.root / path, cause)
        return to_rgb(images[index], scale)

    def open_unchanged(self, path: str, digest: str) -> Image.Image:
        """Refuses an image that is no longer the one with this digest: caches are keyed on it."""
        if split_reference(path)[1] is None:
            with open_image_file(self.root / path) as file:
                # Hashed after it is decoded, and through the same handle, so no edit slips between.
                image = decode_file(file, self.root / path, None, self.scale)
                found = file_digest(file)
        else:
            image = self.open(path)
            found = pixel_digest(image).hex()
        if found != digest:
            cause = "it has changed since this command checked it. Repeat the command."
            raise UnreadableImage(self.root / path, cause)
        return image

    def _images(self, file: str) -> NDArray[np.uint8]:
        path = self.root / file
        with self._lock:
            if file not in self._arrays:
                try:
                    size = math.prod(image_shape(path))
                    fits = self._held + size <= self._budget
                    self._arrays[file] = load_images(path, in_memory=fits)
                    if fits:
                        self._held += size
                except UnreadableImage as error:
                    # Damage shows only at the end of unpacking, which no later row should repeat.
                    self._arrays[file] = error.cause
            images = self._arrays[file]
        if isinstance(images, str):
            raise UnreadableImage(path, images)
        return images


@dataclass(frozen=True, slots=True)
class Unopened:
    """An `Opener` for a model, which opens the image when it is ready and brings its own scale."""

    source: ImageSource
    path: str

    def __call__(self, scale: Scale) -> Image.Image:
        return self.source.open_on(self.path, None, scale)


def pixel_digest(image: Image.Image) -> bytes:
    width, height = image.size
    digest = hashlib.sha256(f"{width}x{height}".encode())
    # Strip by strip, so that a huge image is not held twice.
    rows = max(1, 2**22 // width)
    for top in range(0, height, rows):
        box = (0, top, width, min(top + rows, height))
        digest.update((image if rows >= height else image.crop(box)).tobytes())
    return digest.digest()[:16]


def file_digest(file: io.BufferedReader) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()[:32]
