"""The picture behind any path of a manifest."""

import hashlib
import io
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tailmean._core.errors import InputError
from tailmean._core.manifest import Manifest
from tailmean._core.scale import EACH_IMAGE, Scale
from tailmean._dataset.formats import held_number, split_reference
from tailmean._dataset.pictures.arrays import image_shape, load_images
from tailmean._dataset.pictures.images import (
    UnreadableImage,
    decode_file,
    on_scale,
    open_image_file,
    to_rgb,
    unscaled,
    unscaled_object,
)
from tailmean._dataset.pictures.samples import Samples

ARRAY_BUDGET = 2**30
"""Bytes of array files that one source keeps in memory."""


Opener = Callable[[Scale], Image.Image]
"""Gives a picture on a model's scale, or raises `UnreadableImage`."""


def unpacked_bytes(root: Path, paths: Iterable[str]) -> int:
    """What a source takes, in memory and in temporary files, for the array files among `paths`."""
    files = {file for file, index in map(split_reference, paths) if index is not None}
    return sum(math.prod(image_shape(root / file)) for file in files)


class ImageSource:
    """Opens any image of a manifest on one scale, from any thread.

    That is a file below `root`, a row of an array file there, or one of the `held` images: a PIL
    image, an array or a file's bytes, which stay the caller's and are never kept in another form.

    Array files past the budget are mapped from temporary files. None is ever evicted: batches
    draw from all domains at once, so each step would unpack a whole file again.
    """

    def __init__(
        self,
        root: Path,
        budget: int = ARRAY_BUDGET,
        scale: Scale = EACH_IMAGE,
        held: Mapping[int, Any] | None = None,
    ) -> None:
        self.root = Path(root)
        self.scale = scale
        self._held: Mapping[int, Any] = {} if held is None else held
        self._budget = budget
        self._unpacked = 0
        self._arrays: dict[str, NDArray[np.uint8] | str] = {}
        self._lock = threading.Lock()

    @classmethod
    def of(cls, manifest: Manifest) -> "ImageSource":
        return cls(manifest.root, scale=manifest.scale, held=manifest.held)

    def open(self, path: str, at_least: int | None = None) -> Image.Image:
        """The upright RGB picture at `path`: a file, `name.npz#17` or `memory#17`. See `decode`."""
        return self.open_on(path, at_least, self.scale)

    def open_on(self, path: str, at_least: int | None, scale: Scale) -> Image.Image:
        with self._raw(path) as raw:
            if _is_file(raw):
                return decode_file(raw, self._name(path), at_least, scale)
            return to_rgb(raw, scale)

    @contextmanager
    def unscaled(
        self, path: str, at_least: int | None
    ) -> Iterator[tuple[Image.Image | Samples, str]]:
        """The picture or a deep image's samples, and the digest that a manifest has for it."""
        with self._raw(path) as raw:
            if _is_file(raw):
                with unscaled(raw, self._name(path), at_least, self.scale) as found:
                    # Hashed after it is decoded, and through one handle, so no edit slips between.
                    yield found, _file_digest(raw)
            else:
                found = unscaled_object(raw, self.scale)
                yield found, content_digest(found).hex()

    def digest(self, path: str) -> str:
        with self._raw(path) as raw:
            if _is_file(raw):
                return _file_digest(raw)
            return content_digest(unscaled_object(raw, self.scale)).hex()

    def open_unchanged(self, path: str, digest: str) -> Image.Image:
        """Refuses an image that is no longer the one with this digest: caches are keyed on it."""
        with self.unscaled(path, None) as (found, now):
            if now != digest:
                cause = "it has changed since this command checked it. Repeat the command."
                raise UnreadableImage(self._name(path), cause)
            return on_scale(found, self.scale)

    def _name(self, path: str) -> str | Path:
        return self.root / path if held_number(path) is None else path

    @contextmanager
    def _raw(self, path: str) -> Iterator[Any]:
        """An open file, a PIL image or an array."""
        file, index = split_reference(path)
        if (number := held_number(path)) is not None:
            with self._held_image(number, path) as image:
                yield image
        elif index is None:
            with open_image_file(self.root / path) as opened:
                yield opened
        else:
            images = self._images(file)
            if index >= len(images):
                cause = f"the images of that file are numbered 0 to {len(images) - 1}."
                raise UnreadableImage(self.root / path, cause)
            yield images[index]

    @contextmanager
    def _held_image(self, number: int, path: str) -> Iterator[Any]:
        if number not in self._held:
            cause = (
                "it was an image in a program's memory. Pass that data frame in place of a file."
            )
            raise UnreadableImage(path, cause)
        image = self._held[number]
        # One that Pillow has not loaded yet reads from a file, which threads cannot share.
        with self._lock if getattr(image, "tile", None) else nullcontext():
            try:
                yield io.BytesIO(image) if isinstance(image, bytes) else image
            except UnreadableImage as error:
                raise UnreadableImage(path, error.cause) from error
            except InputError as error:
                raise UnreadableImage(path, str(error)) from error

    def _images(self, file: str) -> NDArray[np.uint8]:
        path = self.root / file
        with self._lock:
            if file not in self._arrays:
                try:
                    size = math.prod(image_shape(path))
                    fits = self._unpacked + size <= self._budget
                    self._arrays[file] = load_images(path, in_memory=fits)
                    if fits:
                        self._unpacked += size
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


def _is_file(raw: Any) -> bool:
    return isinstance(raw, io.IOBase)


def content_digest(found: Image.Image | Samples) -> bytes:
    """Of the decoded pixels: equal for copies, whatever their metadata or container."""
    # A deep image has no scale yet, and one of its own would make unlike images equal.
    return found.digest() if isinstance(found, Samples) else _pixel_digest(found)


def _pixel_digest(image: Image.Image) -> bytes:
    width, height = image.size
    digest = hashlib.sha256(f"{width}x{height}".encode())
    # Strip by strip, so that a huge image is not held twice.
    rows = max(1, 2**22 // width)
    for top in range(0, height, rows):
        box = (0, top, width, min(top + rows, height))
        digest.update((image if rows >= height else image.crop(box)).tobytes())
    return digest.digest()[:16]


def _file_digest(file: Any) -> str:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()[:32]
