"""One image, from a file or from memory, as the upright 8-bit RGB picture that every verb sees.

Nothing here changes Pillow's globals or the warning filters, so any thread may call it.
"""

import io
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._core.installed import PIP
from tailmean._core.scale import EACH_IMAGE, ORIGINAL, Scale
from tailmean._dataset import formats
from tailmean._dataset.pictures import original, pillow
from tailmean._dataset.pictures.samples import Samples, is_opacity, picture_of
from tailmean._dataset.pictures.scaling import misfit, show
from tailmean._dataset.pictures.unreadable import SizeCheck, UnreadableImage, Unsuitable

MAX_PIXELS = 250_000_000
"""Above the 200 megapixels of the largest phone cameras."""
MAX_FILE_BYTES = 2 * 2**30

LEFT_OUT = {
    "pages": "further pages or frames, of which only the first is used",
    "band": "a last band that is not used, such as near infrared",
}
"""What a decoded picture's `info["left_out"]` may say of its file."""

# Huge images are decoded one at a time, so that memory does not grow with the number of threads.
_HUGE_PIXELS = 30_000_000
_huge_image = threading.RLock()


def read_image(path: str | os.PathLike[str], scale: Scale | None = None) -> Image.Image:
    """Read an image file as an upright 8-bit RGB picture, as training and prediction do.

    The content decides the format, not the suffix. EXIF orientation is applied, transparent
    parts are laid on white, and an animation or a stack gives its first frame. DICOM is windowed.

    Parameters
    ----------
    path : str or path
        The image file.
    scale : Scale, optional
        A model's `scale`, to see a deep image (16-bit, float, or DICOM without a window) as that
        model does. Without it, such an image is scaled by its own samples, so that its brightness
        cannot be compared with another's.

    Returns
    -------
    PIL.Image.Image
        If the image does not fit the scale, `info["misfit"]` says why.

    Raises
    ------
    UnreadableImage
        It names the file and the cause.

    Examples
    --------
    >>> tailmean.read_image("photo.heic").mode
    'RGB'
    >>> model = tailmean.load("runs/thermal")
    >>> seen = tailmean.read_image("frame.tif", model.scale)
    """
    if not isinstance(scale, Scale | None):
        raise InputError(f"'scale' must be a model's scale, not {type(scale).__name__}.")
    picture = decode(as_path(path, "path"), scale=scale or EACH_IMAGE)
    picture.info = {key: picture.info[key] for key in ("misfit", "scale") if key in picture.info}
    return picture


def decode(
    path: str | os.PathLike[str], at_least: int | None = None, scale: Scale = EACH_IMAGE
) -> Image.Image:
    """As `read_image`, but a JPEG may come back smaller, with both sides `at_least` pixels long."""
    with open_image_file(path) as file:
        return decode_file(file, path, at_least, scale)


@contextmanager
def open_image_file(path: str | os.PathLike[str]) -> Iterator[io.BufferedReader]:
    """The file's bytes. Whatever the file system refuses becomes an `UnreadableImage`."""
    try:
        if "\0" in os.fspath(path):
            raise FileNotFoundError
        status = Path(path).stat()
        # Opening a named pipe would wait for ever.
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImage(path, "it is a folder or a device. Name an image file.")
        if status.st_size == 0:
            raise UnreadableImage(path, "the file is empty. Copy it again, or remove it.")
        if status.st_size > MAX_FILE_BYTES:
            raise UnreadableImage(
                path, f"the file is past the limit of {MAX_FILE_BYTES >> 30} GiB. Scale it down."
            )
        with Path(path).open("rb") as file:
            yield file
    except FileNotFoundError as error:
        raise UnreadableImage(path, "no such file. Correct the path or the link.") from error
    except UnicodeEncodeError as error:
        cause = "this locale cannot spell its name. Set PYTHONUTF8=1."
        raise UnreadableImage(path, cause) from error
    except OSError as error:
        cause = f"{error.strerror or error}. Check the file and its permissions."
        raise UnreadableImage(path, cause) from error


def decode_file(
    file: IO[bytes], path: str | os.PathLike[str], at_least: int | None, scale: Scale = EACH_IMAGE
) -> Image.Image:
    """`decode` for a file that is already open.

    `info` may have `left_out`, `patient`, `misfit`, and the fixed `scale` that a deep image is on.
    """
    with unscaled(file, path, at_least, scale) as found:
        return on_scale(found, scale)


@contextmanager
def unscaled(
    file: IO[bytes], path: str | os.PathLike[str], at_least: int | None, scale: Scale
) -> Iterator[Image.Image | Samples]:
    """The picture, or a deep image's samples. No other huge image is read in the meantime."""
    with ExitStack() as stack:
        try:
            found = _read(file, os.fspath(path), at_least, partial(_admit, stack), scale)
        except MemoryError:
            raise
        except Unsuitable as error:
            raise UnreadableImage(path, str(error)) from error
        except ModuleNotFoundError as error:  # The runtime leaves imagecodecs to an extra.
            cause = f"its coding needs one more library. Run: {PIP} install {error.name}"
            raise UnreadableImage(path, cause) from error
        except Image.DecompressionBombError as error:
            cause = "it is past Pillow's pixel limit for this format. Scale it down."
            raise UnreadableImage(path, cause) from error
        except Exception as error:
            # Parsers report damage as OSError, SyntaxError, struct.error, EOFError and more.
            cause = (
                "the file is truncated or damaged, or is a variant of its format that is not "
                f"supported ({' '.join(str(error).split())}). If another program opens it, "
                "export it from there. If not, copy it again."
            )
            raise UnreadableImage(path, cause) from error
        yield found


def _admit(stack: ExitStack, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unsuitable(
            f"{width} x {height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Scale it down, or cut it into tiles."
        )
    if width * height > _HUGE_PIXELS:
        stack.enter_context(_huge_image)


def _read(
    file: IO[bytes], path: str, at_least: int | None, check: SizeCheck, scale: Scale
) -> Image.Image | Samples:
    file.seek(0)
    head = file.read(formats.HEAD_BYTES)
    unsupported = formats.unsupported_type(path)
    if formats.is_dicom(head) or formats.is_bare_dicom(path, head):
        return _read_dicom(file, check, scale)
    # Camera RAW files and slides are TIFFs whose first picture may be a mere thumbnail.
    if formats.is_tiff(head) and not unsupported:
        return _read_tiff(file, check, scale)
    if reader := pillow.reader_for(head):
        image = pillow.open_lazily(reader, file, check, at_least)
        animated = getattr(image, "is_animated", False)
        found = _read_opened(image, file, scale)
        found.info = {"left_out": "pages"} if animated else {}
        return found
    if unsupported:
        raise Unsuitable(f"{unsupported} is not supported. Convert it to PNG or JPEG.")
    if head.startswith(b"version https://git-lfs"):
        raise Unsuitable("it is a Git LFS pointer. Run 'git lfs pull'.")
    raise Unsuitable(
        "it is not an image in a known format. Convert it to PNG or JPEG, or keep it apart from "
        "the images."
    )


def _read_dicom(file: IO[bytes], check: SizeCheck, scale: Scale) -> Image.Image | Samples:
    from tailmean._dataset.pictures import dicom

    if scale == ORIGINAL:
        with _unless_refused():
            return original.read_dicom(file, check)
    return dicom.read(file, check)


def _read_tiff(file: IO[bytes], check: SizeCheck, scale: Scale) -> Image.Image | Samples:
    from tailmean._dataset.pictures import tiff

    if scale == ORIGINAL:
        with _unless_refused():
            return original.read_tiff(file, check)
    return tiff.read(file, check)


@contextmanager
def _unless_refused() -> Iterator[None]:
    """No model has learned from a file that its reader refused, so today's reader may try."""
    try:
        yield
    except ModuleNotFoundError:  # That reader did not refuse it, and would give another picture.
        raise
    except Exception:
        return


def _read_opened(image: Image.Image, file: IO[bytes] | None, scale: Scale) -> Image.Image | Samples:
    if scale == ORIGINAL:
        return original.read_opened(image, file)
    return pillow.read(image, file)


def on_scale(found: Image.Image | Samples, scale: Scale) -> Image.Image:
    info: dict[Any, Any] = {
        key: found.info[key] for key in ("left_out", "patient") if key in found.info
    }
    if isinstance(found, Samples):
        picture = show(found, scale)
        why = misfit(found.range, scale) if found.range else ""
        if scale.rule == "fixed":
            info["scale"] = scale
    else:
        picture = found
        why = misfit(None, scale)
    if why:
        info["misfit"] = why
    picture.info = info
    return picture


def to_rgb(image: Image.Image | NDArray[Any], scale: Scale = EACH_IMAGE) -> Image.Image:
    """The rules of `decode` for a PIL image or a uint8 array (H×W, or H×W×1, 3 or 4)."""
    if isinstance(image, Image.Image) and image.mode == "RGB" and image.info.get("scale") == scale:
        # `read_image` has put it on this scale, and has judged whether it fits.
        return image.copy()
    return on_scale(unscaled_object(image, scale), scale)


def unscaled_object(image: Image.Image | NDArray[Any], scale: Scale) -> Image.Image | Samples:
    """As `unscaled`."""
    if isinstance(image, np.ndarray):
        return _read_array(image, scale)
    if not isinstance(image, Image.Image):
        raise InputError(f"Expected a PIL image or a uint8 array, not {type(image).__name__}.")
    if not image.width or not image.height:
        raise InputError(f"The image has no pixels: its size is {image.size}.")
    name = getattr(image, "filename", "") or "<PIL image>"
    # Once it is loaded, the caller may have changed it, and its file no longer tells.
    file = getattr(image, "fp", None) if getattr(image, "tile", None) else None
    if file and isinstance(image, TiffImageFile) and not image.tell() and scale != ORIGINAL:
        with unscaled(file, name, None, scale) as found:
            return found
    try:
        found = _read_opened(image, file, scale)
    except (OSError, SyntaxError, ValueError, RuntimeError) as error:
        raise UnreadableImage(name, f"it is damaged or closed ({error}).") from error
    if found is image:
        found = image.copy()
    # A leftover orientation tag would turn the picture again on a second pass.
    found.info = {}
    return found


def _read_array(array: NDArray[Any], scale: Scale) -> Image.Image:
    if array.dtype != np.uint8 or not is_image_shape(array.shape):
        raise InputError(
            f"An image array must be uint8 (0 to 255) and shaped H×W, H×W×1, H×W×3 or H×W×4, "
            f"but this one is {array.dtype} with shape {array.shape}."
        )
    levels = np.atleast_3d(array)
    if levels.shape[2] < 4:
        return picture_of(levels)
    colour, last = levels[..., :3], levels[..., 3]
    if scale == ORIGINAL or is_opacity(last, colour, 255):
        return picture_of(colour, last)
    picture = picture_of(colour)
    picture.info["left_out"] = "band"
    return picture


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape is one image with its channels last."""
    return all(shape) and (len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4)))
