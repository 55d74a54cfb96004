"""Open every image once: prove that it decodes, and fingerprint it."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from tailmean._core.scale import EACH_IMAGE, SampleRange, Scale
from tailmean._dataset.formats import split_reference
from tailmean._dataset.likeness import sketch
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.pictures.samples import Samples
from tailmean._dataset.pictures.scaling import show_with_contrast
from tailmean._dataset.pictures.sources import ImageSource, content_digest

# A reduced JPEG still has all of its data parsed, so truncation shows. Those with a side under
# twice this are decoded whole, and so match a lossless copy of themselves.
_AT_LEAST = 512
_CHUNK = 16
_MAX_THREADS = 8


class Fingerprints(NamedTuple):
    """An image that decodes."""

    digest: str
    """Of the file's bytes, which unlike its pixels do not depend on the decoder's version."""
    picture: bytes
    """Of the decoded pixels: equal for copies, whatever their metadata or container."""
    sketch: bytes
    """Alike for near-duplicates."""
    left_out: str
    patient: str
    sample_range: SampleRange | None = None
    """Of a deep image, for `fit_scale`."""


class ReadFailure(NamedTuple):
    """An image that does not decode. Holding the error itself would keep its frames alive."""

    path: str
    """The whole array file, where the fault is the file's."""
    cause: str


def verify(
    root: Path,
    paths: Sequence[str],
    progress: Callable[[int, int], None] | None = None,
    scale: Scale = EACH_IMAGE,
    held: Mapping[int, Any] | None = None,
) -> list[Fingerprints | ReadFailure]:
    """One result for each path. `progress(done, total)` is called on the caller's thread.

    The results are the same for every scale but `ORIGINAL`, which has readers of its own.
    """
    source = ImageSource(root, scale=scale, held=held)
    results: list[Fingerprints | ReadFailure] = []
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Rows of arrays need no decoding, so threads would only contend for the interpreter.
    files = any(split_reference(path)[1] is None for path in paths)
    threads = min(cores or 1, _MAX_THREADS) if files else 1
    chunks = (paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK))
    pool = ThreadPoolExecutor(threads)
    try:
        for part in pool.map(lambda chunk: [_check(source, path) for path in chunk], chunks):
            results += part
            if progress:
                progress(len(results), len(paths))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def _check(source: ImageSource, path: str) -> Fingerprints | ReadFailure:
    try:
        with source.unscaled(path, _AT_LEAST) as (found, digest):
            return Fingerprints(
                digest=digest,
                picture=content_digest(found),
                sketch=sketch(show_with_contrast(found) if isinstance(found, Samples) else found),
                left_out=found.info.get("left_out", ""),
                patient=found.info.get("patient", ""),
                sample_range=found.range if isinstance(found, Samples) else None,
            )
    except UnreadableImage as error:
        file = split_reference(path)[0]
        return ReadFailure(file if Path(error.path) == source.root / file else path, error.cause)
