"""Array files: an .npz of `images`, `labels` and `classes` is one domain.

MedMNIST's files have a pair of arrays for each split, which are read as one after another.
"""

import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from tailmean._core.errors import InputError, TailmeanError
from tailmean._core.manifest import TEST, TRAIN, VALIDATION
from tailmean._core.text import some
from tailmean._dataset.listing.entries import Entry, Listing
from tailmean._dataset.names import tidy
from tailmean._dataset.pictures.images import MAX_PIXELS, UnreadableImage, is_image_shape

MAX_ARRAY_BYTES = 16 * 2**30
MAX_ARRAY_IMAGES = 5_000_000
_MAX_LABEL_BYTES = 2**30
_PREFIXES = {"": TRAIN, "train_": TRAIN, "val_": VALIDATION, "test_": TEST}
_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, ValueError, RuntimeError)


def split_reference(path: str) -> tuple[str, int | None]:
    """`usps.npz#17` as its file and its index. Any other path has no index."""
    file, _, index = path.rpartition("#")
    if file.lower().endswith(".npz") and index.isascii() and index.isdigit() and len(index) < 19:
        return file, int(index)
    return path, None


def is_foreign(path: Path) -> bool:
    """Whether this is a sound .npz of something else, such as statistics or weights."""
    try:
        with _archive(path) as archive:
            known = {f"{p}{name}.npy" for p in _PREFIXES for name in ("images", "labels")}
            return not known & set(archive.namelist())
    except UnreadableImage:
        return False


def _prefixes(archive: zipfile.ZipFile) -> list[str]:
    found = [prefix for prefix in _PREFIXES if f"{prefix}images.npy" in archive.namelist()]
    return found if found and "" not in found else [""]


def image_shape(path: Path) -> tuple[int, ...]:
    """Of the file's `images`, checked against the limits without unpacking them."""
    with _archive(path) as archive:
        headers = []
        for prefix in _prefixes(archive):
            with _member(archive, path, f"{prefix}images") as file:
                headers.append(_header(file))
    first, _, dtype = headers[0]
    shape = (sum(sum(each[:1]) for each, _, _ in headers), *first[1:])
    if len(headers) > 1 and any(h[1] or (h[0][1:], h[2]) != (first[1:], dtype) for h in headers):
        cause = "its splits differ in size or type, or are in Fortran order. Store them alike."
    elif dtype != np.uint8:
        cause = f"'images' is {dtype}. Scale it to 0..255 and store it as uint8."
    elif not is_image_shape(shape[1:]):
        cause = f"'images' has shape {shape}. Store N×H×W, or N×H×W×3 with the channels last."
        cause += " Volumes are not read." * (len(shape) == 4 and min(shape[1:]) > 4)
    elif not shape[0]:
        cause = "it holds no images. Remove it."
    elif math.prod(shape) > MAX_ARRAY_BYTES or shape[0] > MAX_ARRAY_IMAGES:
        cause = (
            f"'images' has shape {shape}, past the limit of {MAX_ARRAY_BYTES >> 30} GiB and "
            f"{MAX_ARRAY_IMAGES:,} images. Store fewer or smaller images, or image files."
        )
    elif shape[1] * shape[2] > MAX_PIXELS:
        cause = f"its images are past the limit of {MAX_PIXELS // 10**6} megapixels. Scale down."
    else:
        return shape
    raise UnreadableImage(path, cause)


def load_images(path: Path, *, in_memory: bool) -> NDArray[np.uint8]:
    """The `images` that `image_shape` has passed: in memory, or mapped from a temporary file."""
    shape = image_shape(path)
    with _archive(path) as archive, ExitStack() as stack:
        files = [stack.enter_context(archive.open(f"{p}images.npy")) for p in _prefixes(archive)]
        if in_memory:
            parts = [npy.read_array(file, allow_pickle=False) for file in files]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        try:
            with tempfile.TemporaryFile() as copy:
                for file in files:
                    _, fortran, _ = _header(file)
                    shutil.copyfileobj(file, copy, 2**22)
                copy.flush()
                return np.memmap(copy, np.uint8, "r", shape=shape, order="F" if fortran else "C")
        except OSError as error:
            raise TailmeanError(
                f"Cannot unpack '{path}' into {tempfile.gettempdir()}: {error.strerror}. It needs "
                f"{math.prod(shape) / 2**30:.1f} GiB there; free some, or set TMPDIR."
            ) from error


def list_arrays(root: Path, names: list[str]) -> Listing:
    """One domain for each of these files in `root`. A faulty file is a problem, unless all are."""
    listing = Listing(root, "Domains are the .npz files, and classes are their labels.")
    for name in names:
        try:
            labels, classes, splits = _labels(root / name)
        except UnreadableImage as error:
            listing.report("unreadable", name, f"Cannot read '{name}': {error.cause}", "error")
            continue
        domain = Path(name).stem
        listing.declared |= {(domain, label) for label in classes}
        listing.entries += [
            Entry(f"{name}#{i}", label, domain, split=splits[i]) for i, label in enumerate(labels)
        ]
    if not listing.entries:
        raise InputError("\n".join(problem.message for problem in listing.problems))
    return listing


def _labels(path: Path) -> tuple[list[str], list[str], list[int]]:
    """The class name of each image, the file's own class list, and each image's split."""
    image_shape(path)
    parts, splits = [], []
    with _archive(path) as archive:
        for prefix in _prefixes(archive):
            with archive.open(f"{prefix}images.npy") as file:
                size = _header(file)[0][0]
            part = _small_array(archive, path, f"{prefix}labels")
            if part.shape not in ((size,), (size, 1)):
                several = " Several labels an image are not read." * (part.shape[:-1] == (size,))
                cause = f"has shape {part.shape}. Give one label for each of {size:,} images."
                raise UnreadableImage(path, f"'{prefix}labels' {cause}{several}")
            parts.append(part.ravel())
            splits += [_PREFIXES[prefix]] * size
        named = "classes.npy" in archive.namelist()
        classes = _texts(_small_array(archive, path, "classes").ravel()) if named else []
    labels = np.concatenate(parts)
    if labels.dtype.kind in "SU":
        names = _texts(labels)
    elif labels.dtype.kind not in "biuf":
        raise UnreadableImage(path, f"'labels' is {labels.dtype}. Store whole numbers or names.")
    else:
        valid = (labels >= 0) & (labels < (len(classes) if named else 2**62))
        if labels.dtype.kind == "f":
            valid &= labels == np.floor(labels)
        if not valid.all():
            row = int(valid.argmin())
            span = f"from 0 to {len(classes) - 1}, to index 'classes'" if named else "from 0"
            raise UnreadableImage(
                path, f"image {row} has the label {labels[row]}. Use whole numbers {span}."
            )
        names = [classes[i] if named else str(i) for i in labels.astype(np.int64).tolist()]
    if not all(map(tidy, {*names, *classes})):
        raise UnreadableImage(path, "a class has an empty name. Name every class.")
    return names, classes, splits


def _texts(array: NDArray[Any]) -> list[str]:
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in array.tolist()]


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    if not path.is_file():
        raise UnreadableImage(path, "no such file. Correct the path or the link.")
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except TailmeanError:
        raise
    except OSError as error:
        raise UnreadableImage(path, f"{error.strerror or error}. Check the file.") from error
    except _DAMAGE as error:
        cause = f"it is truncated, damaged or not an array file ({error}). Copy or save it again."
        raise UnreadableImage(path, cause) from error


def _member(archive: zipfile.ZipFile, path: Path, name: str) -> IO[bytes]:
    if f"{name}.npy" not in archive.namelist():
        present = some(member.removesuffix(".npy") for member in archive.namelist()) or "nothing"
        raise UnreadableImage(
            path,
            f"it has no array '{name}', only {present}. "
            "Save it with numpy.savez(file, images=..., labels=..., classes=...).",
        )
    return archive.open(f"{name}.npy")


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """`numpy.load` would allocate the array before its shape could be refused."""
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def _small_array(archive: zipfile.ZipFile, path: Path, name: str) -> NDArray[Any]:
    with _member(archive, path, name) as file:
        shape, _, dtype = _header(file)
        if dtype.hasobject:
            cause = (
                f"pickled Python objects, which are never loaded. Save numpy.array(list({name}))"
            )
            raise UnreadableImage(path, f"'{name}' holds {cause} instead.")
        if math.prod(shape) > min(MAX_ARRAY_IMAGES, _MAX_LABEL_BYTES // max(dtype.itemsize, 1)):
            cause = f"'{name}' has shape {shape}, past the limit of one value an image."
            raise UnreadableImage(path, cause)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
