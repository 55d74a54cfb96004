"""A loaded model, which answers for any number of images in bounded memory."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._core.hardware import memory_advice
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.progress import progress, warn
from tailmean._dataset.inputs import Input, iter_inputs
from tailmean._dataset.pictures.images import LEFT_OUT, UnreadableImage, decode, to_rgb
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._features.pixels import in_threads
from tailmean._model.ensemble import Ensemble, Outputs
from tailmean._nets.fast import fast_trunk

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]
Images = Iterable[ImageLike] | ImageLike
NO_SUMMARY = (
    "This model is of format 1, which keeps nothing about its training images, so it cannot tell "
    "{}. Repeat its train command, which trains nothing again and saves a model that can."
)


class Answer(NamedTuple):
    """One image's row of `Outputs`, or why it has none."""

    path: str
    outputs: Outputs | None = None
    error: UnreadableImage | None = None


class Model:
    """A trained classifier, from `tailmean.load`. It serves wherever a model's path does."""

    @memory_advice()
    def __init__(
        self, ensemble: Ensemble, device: torch.device, folder: Path | None = None
    ) -> None:
        self._ensemble, self._device, self._folder = ensemble, device, folder
        self._card, self._resize = ensemble.card, ensemble.card.resize
        self._trunks = [
            fast_trunk(family.trunk, card.architecture.trunk_precision, device)
            for card, family in zip(self._card.families, ensemble.families, strict=True)
        ]
        self._net = ensemble.behind_trunks(device)
        pixels = 8 * 224**2 * (1 if device.type == "cpu" else 16)
        self._batch = max(4, min(256, pixels // self._resize.size**2 // 4 * 4))

    def __fspath__(self) -> str:
        return str(self._folder)

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, so that the other process needs no folder."""
        return _unpickled, (*self._ensemble.packed(), self._device, self._folder)

    @property
    def classes(self) -> list[str]:
        """The names, in the order of `predict_proba`'s columns."""
        return list(self._card.classes)

    def predict_proba(self, images: Images) -> NDArray[np.float32]:
        """Calibrated probabilities [N, classes] for paths, PIL images or uint8 arrays."""
        rows = [each.logits.softmax(-1).numpy() for each in self._each(_as_inputs(images))]
        return np.array(rows, dtype=np.float32).reshape(len(rows), len(self.classes))

    def predict(self, images: Images) -> list[str]:
        """The most probable class of each image."""
        return [self._card.classes[i] for i in self.predict_proba(images).argmax(1)]

    def novelty(self, images: Images) -> NDArray[np.float32]:
        """[N] how far each image is from the training images. Higher is stranger."""
        if not self._card.familiar:
            raise InputError(NO_SUMMARY.format("how novel an image is"))
        return np.array(
            [float(each.novelty) for each in self._each(_as_inputs(images))], np.float32
        )

    def unfamiliar(self, images: Images) -> NDArray[np.bool_]:
        """[N] whether each image is too novel for its label to be trusted."""
        novelty = self.novelty(images)
        return novelty > (self._card.familiar.limit if self._card.familiar else 0)

    def _each(self, inputs: Iterable[Input]) -> Iterator[Outputs]:
        for _, outputs, error in self._answers(inputs):
            if outputs is None:
                raise error or AssertionError
            yield outputs

    def _on_rows(self, manifest: Manifest, rows: Rows, text: str) -> Iterator[Outputs]:
        source, paths = ImageSource(manifest.root), (manifest.paths[row] for row in rows)
        with progress(text, len(rows)) as advance:
            inputs = ((path, partial(source.open, path)) for path in paths)
            for done, outputs in enumerate(self._each(inputs), 1):
                advance(done)
                yield outputs

    def _answers(self, inputs: Iterable[Input]) -> Iterator[Answer]:
        """In order. The next batch is decoded while the network runs."""
        remaining, left_out = iter(inputs), Counter[str]()
        with ThreadPoolExecutor(1) as decoder:
            batch = list(islice(remaining, self._batch))
            decoding = decoder.submit(in_threads, self._pixels, batch)
            while batch:
                current, decoded = batch, decoding.result()
                batch = list(islice(remaining, self._batch))
                decoding = decoder.submit(in_threads, self._pixels, batch)
                good = [item for item, _ in decoded if isinstance(item, np.ndarray)]
                results = map(Outputs, *self._run(np.stack(good))) if good else iter(())
                for (path, _), (item, unused) in zip(current, decoded, strict=True):
                    left_out[unused] += 1
                    if isinstance(item, UnreadableImage):
                        yield Answer(path, error=item)
                    else:
                        yield Answer(path, next(results))
        for kind in (kind for kind in LEFT_OUT if left_out[kind]):
            warn(f"{left_out[kind]:,} of the files have {LEFT_OUT[kind]}.")

    def _pixels(self, item: Input) -> tuple[NDArray[np.uint8] | UnreadableImage, str]:
        try:
            picture = item[1]()
        except UnreadableImage as error:
            return error, ""
        return self._resize(picture), picture.info.get("left_out", "")

    @memory_advice()
    @torch.no_grad()
    def _run(self, pixels: NDArray[np.uint8]) -> Outputs:
        images = torch.from_numpy(pixels)
        pairs = zip(self._ensemble.families, self._trunks, strict=True)
        outputs = self._net.outputs([family.trunk.stored(run(images)) for family, run in pairs])
        return Outputs(*(each.cpu() for each in outputs))

    def _images_per_second(self) -> float:
        """Of the networks alone: the best of a few batches."""
        shape = (self._batch, self._resize.size, self._resize.size, 3)
        pixels, seconds = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), []
        for _ in range(4):
            start = time.perf_counter()
            self._run(pixels)
            seconds.append(time.perf_counter() - start)
        return self._batch / min(seconds)


def _unpickled(fields: Any, content: bytes, device: torch.device, folder: Path | None) -> Model:
    return Model(Ensemble.unpacked(fields, content), device, folder)


def _as_inputs(images: Any) -> Iterator[Input]:
    if isinstance(images, str | os.PathLike):
        yield from iter_inputs(images)
        return
    array = isinstance(images, np.ndarray) and images.dtype.kind not in "OUS"
    # Three axes are one picture if the last is its channels, and otherwise a stack of grey ones.
    one = array and (images.ndim < 3 or (images.ndim == 3 and images.shape[2] in (1, 3, 4)))
    if array and not one and images.ndim == 3 and len(images) in (3, 4):
        raise InputError(
            f"An array of shape {images.shape} may be one image with its channels first, or "
            f"{len(images)} grey ones. For one image pass array.transpose(1, 2, 0), and for "
            "several list(array)."
        )
    if one or isinstance(images, Image.Image):
        images = [images]
    if not isinstance(images, Iterable) or isinstance(images, bytes | torch.Tensor):
        raise InputError(f"Give paths, PIL images or uint8 arrays, not {type(images).__name__}.")
    for image in images:
        if isinstance(image, str | os.PathLike):
            yield "", partial(decode, as_path(image, "images"))
        else:  # Converted now: a lazily opened PIL image cannot be read from several threads.
            yield "", to_rgb(image).copy
