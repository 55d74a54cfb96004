"""An ensemble on a device, which answers for any number of images in bounded memory.

Every picture that a model sees, from a file, an upload or the caller's memory, passes `prepare`.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailmean._core.architecture import Shape
from tailmean._core.devices import CPU
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.progress import progress, warn
from tailmean._core.threads import MOST_THREADS, in_threads
from tailmean._dataset.pictures.images import LEFT_OUT, UnreadableImage
from tailmean._dataset.pictures.sources import ImageSource, Opener, Unopened
from tailmean._dataset.usual import patient_id
from tailmean._model.decision import Decision, Rule, decisions
from tailmean._model.ensemble import Ensemble
from tailmean._model.outputs import Outputs


class Prepared(NamedTuple):
    """A picture as the networks take it, and what was noticed in reading it."""

    pixels: NDArray[np.uint8]
    """[height, width, 3]"""
    left_out: str
    """What else its file holds, as a key of `LEFT_OUT`, or empty."""
    misfit: str
    """A sentence on why the model cannot see it as it saw its training images, or empty."""
    group: str = ""
    """Its patient, where a DICOM header names one."""


class Answer(NamedTuple):
    """All that the model says about one image."""

    outputs: Outputs
    decision: Decision
    picture: Prepared


NamedImage = tuple[str, Opener | Prepared]
"""The path to show, and the image."""
_Run = Callable[[NDArray[np.uint8]], Outputs]


def _all_readable(stream: Iterable[tuple[str, Answer | UnreadableImage]]) -> Iterator[Answer]:
    for _, answer in stream:
        if isinstance(answer, UnreadableImage):
            raise answer
        yield answer


class Runner:
    """What the verbs and the server work with. Users hold it inside a `Model`."""

    def __init__(self, ensemble: Ensemble, device: object) -> None:
        """`device` is a `torch.device`, or its name."""
        self.ensemble = ensemble
        self.card = ensemble.card
        self.device = str(device)
        self.rule = Rule.of(self.card)
        self.engine = ensemble.networks.engine(self.card, self.device)
        self.batch_size = _batch_size(self.card.resize.shape, self.device, self.engine.threads)

    def prepare(self, opener: Opener) -> Prepared:
        picture = opener(self.card.scale)
        return Prepared(
            pixels=self.card.resize(picture),
            left_out=picture.info.get("left_out", ""),
            misfit=picture.info.get("misfit", ""),
            group=patient_id(picture.info.get("patient", "")),
        )

    def outputs(self, pixels: NDArray[np.uint8]) -> Outputs:
        """For one batch [N, height, width, 3], on the CPU."""
        return self.ensemble.outputs(self.engine(pixels))

    def answer(self, batch: Sequence[Prepared], rule: Rule | None = None) -> list[Answer]:
        """`rule` takes the place of the model's own."""
        return self._answer(self.outputs, batch, rule)

    def _answer(self, run: _Run, batch: Sequence[Prepared], rule: Rule | None) -> list[Answer]:
        if not batch:
            return []
        outputs = run(np.stack([picture.pixels for picture in batch]))
        misfits = [picture.misfit for picture in batch]
        decided = decisions(self.card.classes, rule or self.rule, outputs, misfits)
        return list(map(Answer, map(Outputs, *outputs), decided, batch))

    def stream(
        self, images: Iterable[NamedImage], rule: Rule | None = None
    ) -> Iterator[tuple[str, Answer | UnreadableImage]]:
        """Each path with its answer, or with why it has none, in order. It uses the cache."""
        with self.engine.caching() as engine:
            yield from self._stream(lambda x: self.ensemble.outputs(engine(x)), images, rule)

    def _stream(
        self, run: _Run, images: Iterable[NamedImage], rule: Rule | None = None
    ) -> Iterator[tuple[str, Answer | UnreadableImage]]:
        left_out, misfits = Counter[str](), Counter[str]()
        for batch in self._prepared_batches(images):
            readable = [picture for _, picture in batch if isinstance(picture, Prepared)]
            left_out.update(picture.left_out for picture in readable if picture.left_out)
            misfits.update(picture.misfit for picture in readable if picture.misfit)
            answers = iter(self._answer(run, readable, rule))
            for path, picture in batch:
                yield path, next(answers) if isinstance(picture, Prepared) else picture
        for kind, count in left_out.items():
            warn(f"{count:,} of the files have {LEFT_OUT[kind]}.")
        if misfits:
            ((commonest, _),) = misfits.most_common(1)
            warn(f"{misfits.total():,} of the images do not fit the model. {commonest}")

    def answers(self, images: Iterable[NamedImage]) -> Iterator[Answer]:
        """In order. An unreadable image raises its error. Nothing is kept on disk."""
        return _all_readable(self._stream(self.outputs, images))

    def on_rows(self, manifest: Manifest, rows: Rows, text: str) -> Iterator[Answer]:
        """For these rows of a manifest, under a progress bar that shows `text`."""
        source = ImageSource.of(manifest)
        paths = (manifest.paths[row] for row in rows)
        with progress(text, len(rows)) as advance:
            images = ((path, Unopened(source, path)) for path in paths)
            for done, answer in enumerate(_all_readable(self.stream(images)), 1):
                advance(done)
                yield answer

    def images_per_second(self) -> float:
        """Of the networks alone: the best of a few batches."""
        shape = (self.batch_size, *self.card.resize.shape, 3)
        pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        seconds = []
        for _ in range(4):
            start = time.perf_counter()
            self.outputs(pixels)
            seconds.append(time.perf_counter() - start)
        return self.batch_size / min(seconds)

    def _prepared_batches(
        self, images: Iterable[NamedImage]
    ) -> Iterator[list[tuple[str, Prepared | UnreadableImage]]]:
        """The next batch is decoded while the caller works on this one."""
        remaining = iter(images)
        prepared = partial(in_threads, self._try_to_prepare, threads=self.engine.threads)
        with ThreadPoolExecutor(1) as decoder:
            following = list(islice(remaining, self.batch_size))
            decoding = decoder.submit(prepared, following)
            while following:
                batch = decoding.result()
                following = list(islice(remaining, self.batch_size))
                decoding = decoder.submit(prepared, following)
                yield batch

    def _try_to_prepare(self, named: NamedImage) -> tuple[str, Prepared | UnreadableImage]:
        path, image = named
        if isinstance(image, Prepared):
            return path, image
        try:
            return path, self.prepare(image)
        except UnreadableImage as error:
            return path, error


def _batch_size(picture: Shape, device: str, threads: int) -> int:
    """As many pixels as 8 pictures of 224 px on a CPU, and 128 on a GPU, in whole fours.

    A CPU's threads take equal shares of it.
    """
    at_224 = 8 if device == CPU else 128
    pictures = at_224 * 224**2 // math.prod(picture)
    size = max(4, min(256, pictures // 4 * 4))
    threads = min(threads, MOST_THREADS) if device == CPU else 1
    return math.ceil(size / threads) * threads
