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

from tailmean._core.errors import TailmeanError
from tailmean._core.manifest import TEST, TRAIN, VALIDATION
from tailmean._core.text import some
from tailmean._dataset.pictures.images import MAX_PIXELS, UnreadableImage, is_image_shape

MAX_ARRAY_BYTES = 16 * 2**30
MAX_ARRAY_IMAGES = 5_000_000
SPLITS = {"": TRAIN, "train_": TRAIN, "val_": VALIDATION, "test_": TEST}
"""The split that each prefix of an array's name stands for."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, EOFError, ValueError, RuntimeError)


def split_prefixes(archive: zipfile.ZipFile) -> list[str]:
    found = [prefix for prefix in SPLITS if f"{prefix}images.npy" in archive.namelist()]
    return found if found and "" not in found else [""]


def image_shape(path: Path) -> tuple[int, ...]:
    """Of the file's `images`, checked against the limits without unpacking them."""
    with open_archive(path) as archive:
        headers = []
        for prefix in split_prefixes(archive):
            with open_member(archive, path, f"{prefix}images") as file:
                headers.append(read_header(file))
    first, _, dtype = headers[0]
    count = sum(own_shape[0] for own_shape, _, _ in headers if own_shape)
    shape = (count, *first[1:])
    can_be_joined = all(
        own_shape[1:] == first[1:] and own_dtype == dtype and not fortran
        for own_shape, fortran, own_dtype in headers
    )
    if len(headers) > 1 and not can_be_joined:
        cause = "its splits differ in size or type, or are in Fortran order. Store them alike."
    elif dtype != np.uint8:
        cause = f"'images' is {dtype}. Scale it to 0..255 and store it as uint8."
    elif not is_image_shape(shape[1:]):
        cause = f"'images' has shape {shape}. Store N×H×W, or N×H×W×3 with the channels last."
        if len(shape) == 4 and min(shape[1:]) > 4:
            cause += " Volumes are not read."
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
    with open_archive(path) as archive, ExitStack() as stack:
        files = [
            stack.enter_context(archive.open(f"{p}images.npy")) for p in split_prefixes(archive)
        ]
        if in_memory:
            parts = [npy.read_array(file, allow_pickle=False) for file in files]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        try:
            with tempfile.TemporaryFile() as copy:
                for file in files:
                    _, fortran, _ = read_header(file)
                    shutil.copyfileobj(file, copy, 2**22)
                copy.flush()
                return np.memmap(copy, np.uint8, "r", shape=shape, order="F" if fortran else "C")
        except OSError as error:
            raise TailmeanError(
                f"Cannot unpack '{path}' into {tempfile.gettempdir()}: {error.strerror}. It needs "
                f"{math.prod(shape) / 2**30:.1f} GiB there; free some, or set TMPDIR."
            ) from error


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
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


def open_member(archive: zipfile.ZipFile, path: Path, name: str) -> IO[bytes]:
    if f"{name}.npy" not in archive.namelist():
        present = some(member.removesuffix(".npy") for member in archive.namelist()) or "nothing"
        raise UnreadableImage(
            path,
            f"it has no array '{name}', only {present}. "
            "Save it with numpy.savez(file, images=..., labels=..., classes=...).",
        )
    return archive.open(f"{name}.npy")


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """`numpy.load` would allocate the array before its shape could be refused."""
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
