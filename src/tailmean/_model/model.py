"""A loaded model, which answers for any number of images in bounded memory."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from tailmean._core.errors import InputError
from tailmean._core.hardware import keep_freed_memory, memory_advice
from tailmean._dataset.images import UnreadableImage, decode, to_rgb
from tailmean._dataset.inputs import Input, iter_inputs
from tailmean._features.pixels import in_threads
from tailmean._model.ensemble import Ensemble
from tailmean._nets.fast import fast_trunk, for_inference
from tailmean._nets.network import place

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]


@dataclass(frozen=True)
class Answer:
    path: str
    probabilities: NDArray[np.float32] | None = None
    agreement: float = 0.0
    """The share of members whose own answer is the ensemble's."""
    error: UnreadableImage | None = None


class Model:
    """A trained classifier, from `tailmean.load`."""

    @memory_advice()
    def __init__(self, ensemble: Ensemble, device: torch.device) -> None:
        keep_freed_memory()
        self._card, self._resize = ensemble.card, ensemble.card.resize
        self._trunks = [
            fast_trunk(family.trunk, card.architecture.trunk_precision, device)
            for card, family in zip(self._card.families, ensemble.families, strict=True)
        ]
        self._net = for_inference(ensemble, without=[f.trunk for f in ensemble.families])
        place(self._net, device)
        pixels = 8 * 224**2 * (1 if device.type == "cpu" else 16)
        self._batch = max(4, min(256, pixels // self._resize.size**2 // 4 * 4))

    @property
    def classes(self) -> list[str]:
        """The names, in the order of `predict_proba`'s columns."""
        return list(self._card.classes)

    def predict_proba(self, images: Iterable[ImageLike] | ImageLike) -> NDArray[np.float32]:
        """Calibrated probabilities [N, classes] for paths, PIL images or uint8 arrays."""
        rows = []
        for answer in self._answers(_as_inputs(images)):
            if answer.error:
                raise answer.error
            rows.append(answer.probabilities)
        return np.array(rows, dtype=np.float32).reshape(len(rows), len(self.classes))

    def predict(self, images: Iterable[ImageLike] | ImageLike) -> list[str]:
        """The most probable class of each image."""
        return [self._card.classes[i] for i in self.predict_proba(images).argmax(1)]

    def _answers(self, inputs: Iterable[Input]) -> Iterator[Answer]:
        """In order. The next batch is decoded while the network runs."""
        remaining = iter(inputs)
        with ThreadPoolExecutor(1) as decoder:
            batch = list(islice(remaining, self._batch))
            decoding = decoder.submit(in_threads, self._pixels, batch)
            while batch:
                current, decoded = batch, decoding.result()
                batch = list(islice(remaining, self._batch))
                decoding = decoder.submit(in_threads, self._pixels, batch)
                good = [item for item in decoded if isinstance(item, np.ndarray)]
                results = zip(*self._run(np.stack(good)), strict=True) if good else iter(())
                for (path, _), item in zip(current, decoded, strict=True):
                    if isinstance(item, UnreadableImage):
                        yield Answer(path, error=item)
                    else:
                        yield Answer(path, *next(results))

    def _pixels(self, item: Input) -> NDArray[np.uint8] | UnreadableImage:
        try:
            return self._resize(item[1](self._resize.at_least))
        except UnreadableImage as error:
            return error

    @memory_advice()
    @torch.no_grad()
    def _run(self, pixels: NDArray[np.uint8]) -> tuple[NDArray[np.float32], list[float]]:
        logits = self._net.member_logits([t(torch.from_numpy(pixels)) for t in self._trunks])
        probabilities = self._net.probabilities(logits)
        agreement = (torch.cat(logits).argmax(-1) == probabilities.argmax(-1)).float().mean(0)
        return probabilities.cpu().numpy(), agreement.tolist()

    def _images_per_second(self) -> float:
        """Of the networks alone: the best of a few batches."""
        size = self._resize.size
        pixels = np.random.default_rng(0).integers(
            256, size=(self._batch, size, size, 3), dtype=np.uint8
        )
        seconds = []
        for _ in range(4):
            start = time.perf_counter()
            self._run(pixels)
            seconds.append(time.perf_counter() - start)
        return self._batch / min(seconds)


def _as_inputs(images: Any) -> Iterator[Input]:
    if isinstance(images, str | os.PathLike):
        yield from iter_inputs(images)
        return
    # Three axes are one picture if the last is its channels, and otherwise a stack of grey ones.
    array = isinstance(images, np.ndarray) and images.dtype.kind not in "OUS"
    one = array and (images.ndim == 2 or (images.ndim == 3 and images.shape[2] in (1, 3, 4)))
    if one or isinstance(images, Image.Image):
        images = [images]
    if not isinstance(images, Iterable):
        raise InputError(f"Give paths, PIL images or uint8 arrays, not {type(images).__name__}.")
    for image in images:
        opener: Callable[[int | None], Image.Image]
        if isinstance(image, str | os.PathLike):
            opener = partial(decode, image)
        else:  # Converted now: a lazily opened PIL image cannot be read from several threads.
            opener = partial(_given, to_rgb(image))
        yield "", opener


def _given(image: Image.Image, _: int | None) -> Image.Image:
    return image
