"""One image, from a file or from memory, as the upright 8-bit RGB picture that every verb sees.

Nothing here changes Pillow's globals or the warning filters, so any thread may call it.
"""

import io
import os
import re
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from pi_heif import HeifImageFile
from PIL import ExifTags, Image, ImageFile
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._dataset.formats import HEAD_BYTES, is_dicom, suffix_of, unsupported_type
from tailmean._dataset.pictures.depth import from_deep
from tailmean._dataset.pictures.scientific import SizeCheck, Unsuitable, read_dicom, read_tiff

MAX_PIXELS = 250_000_000
"""Above the 200 megapixels of the largest phone cameras."""
MAX_FILE_BYTES = 2 * 2**30

LEFT_OUT = {
    "pages": "further pages or frames, of which only the first is used",
    "band": "a last band that is not used, such as near infrared",
}
"""What a decoded picture's `info["left_out"]` may say of its file."""
_TIFF = rb"(II|MM)([*+]\0|\0[*+])"

# By a file's first bytes. Image.open would refuse a 200-megapixel photo, and only a global can
# tell it otherwise.
_READERS: dict[bytes, type[ImageFile.ImageFile]] = {
    rb"\xff\xd8\xff": JpegImageFile,
    rb"\x89PNG\r\n\x1a\n": PngImageFile,
    rb"RIFF....WEBPVP8": WebPImageFile,
    _TIFF: TiffImageFile,
    rb"GIF8[79]a": GifImageFile,
    rb"BM": BmpImageFile,
    rb"....ftyp(avif|avis|m[is]f1.{0,48}avi[fs])": AvifImageFile,
    rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)": HeifImageFile,
    rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ": Jpeg2KImageFile,
    rb"P[1-6f]": PpmImageFile,
}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Huge images are decoded one at a time, so that memory does not grow with the number of threads.
_HUGE_PIXELS = 30_000_000
_huge_image = threading.RLock()


class UnreadableImage(InputError):
    """A file that cannot be shown as a picture. The message names the file and the cause."""

    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        super().__init__(os.fspath(path), cause)
        self.path = os.fspath(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"Cannot read '{self.path}': {self.cause}"


def read_image(path: str | os.PathLike[str]) -> Image.Image:
    """Read an image file as the upright 8-bit RGB picture that training and prediction see.

    The content decides the format, not the suffix. EXIF orientation is applied, transparent
    parts are laid on white, and an animation or a stack gives its first frame. DICOM is windowed.

    A 16-bit image is taken to have the fewest of 8, 10, 12, 14 or 16 bits that hold its brightest
    sample, and the top 8 of those are kept. So 12-bit data in a 16-bit file keeps its contrast.

    Raises `UnreadableImage`, which names the file and the cause.
    """
    picture = decode(as_path(path, "path"))
    picture.info = {}
    return picture


def decode(path: str | os.PathLike[str], at_least: int | None = None) -> Image.Image:
    """As `read_image`, but a JPEG may come back smaller, with both sides `at_least` pixels long."""
    with open_image_file(path) as file:
        return decode_file(file, path, at_least)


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


def decode_file(file: IO[bytes], path: str | os.PathLike[str], at_least: int | None) -> Image.Image:
    """`decode` for a file that is already open. `info` may have `left_out` and `patient`."""
    try:
        with ExitStack() as stack:
            picture, info = _decoded(file, path, at_least, partial(_admit, stack))
    except (UnreadableImage, MemoryError):
        raise
    except Unsuitable as error:
        raise UnreadableImage(path, str(error)) from error
    except Image.DecompressionBombError as error:
        cause = "it is past Pillow's pixel limit for this format. Scale it down."
        raise UnreadableImage(path, cause) from error
    except Exception as error:
        # Pillow's parsers report damage as OSError, SyntaxError, struct.error, EOFError and more.
        cause = f"the file is truncated or damaged ({error}). Copy it again, or remove it."
        raise UnreadableImage(path, cause) from error
    picture.info = info
    return picture


def _admit(stack: ExitStack, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unsuitable(
            f"{width} x {height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Scale it down, or cut it into tiles."
        )
    if width * height > _HUGE_PIXELS:
        stack.enter_context(_huge_image)


def _decoded(
    file: IO[bytes], path: str | os.PathLike[str], at_least: int | None, admit: SizeCheck
) -> tuple[Image.Image, dict[Any, Any]]:
    file.seek(0)
    head, special = file.read(HEAD_BYTES), None
    if is_dicom(head):
        special = read_dicom(file, admit)
    elif re.match(_TIFF, head) and not unsupported_type(os.fspath(path)):
        special = read_tiff(file, admit)
    if special:
        return special.convert("RGB"), special.info
    image = _identify(file, head, path)
    admit(image.width, image.height)
    if at_least and isinstance(image, JpegImageFile):
        image.draft(None, (at_least, at_least))
    info = {"left_out": "pages"} if getattr(image, "is_animated", False) else {}
    return _as_shown(image, file), info


def to_rgb(image: Image.Image | NDArray[Any]) -> Image.Image:
    """The rules of `read_image` for a PIL image or a uint8 array (H×W, or H×W×1, 3 or 4)."""
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or not is_image_shape(image.shape):
            raise InputError(
                f"An image array must be uint8 (0 to 255) and shaped H×W, H×W×1, H×W×3 or H×W×4, "
                f"but this one is {image.dtype} with shape {image.shape}."
            )
        grey = image.ndim == 3 and image.shape[2] == 1
        return _on_white(Image.fromarray(image[..., 0] if grey else image))
    if not isinstance(image, Image.Image):
        raise InputError(f"Expected a PIL image or a uint8 array, not {type(image).__name__}.")
    if not image.width or not image.height:
        raise InputError(f"The image has no pixels: its size is {image.size}.")
    name = getattr(image, "filename", "") or "<PIL image>"
    try:
        picture = _as_shown(image, getattr(image, "fp", None))
    except (OSError, SyntaxError, ValueError, RuntimeError) as error:
        raise UnreadableImage(name, f"it is damaged or closed ({error}).") from error
    picture = picture.copy() if picture is image else picture
    # A leftover orientation tag would turn the picture again on a second pass.
    picture.info = {}
    return picture


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape is one image with its channels last."""
    return all(shape) and (len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4)))


def _identify(file: IO[bytes], head: bytes, path: str | os.PathLike[str]) -> ImageFile.ImageFile:
    kind = unsupported_type(os.fspath(path))
    for start, reader in _READERS.items():
        # Camera RAW files and slides are TIFFs whose first picture may be a mere thumbnail.
        if re.match(start, head, re.DOTALL) and not (kind and reader is TiffImageFile):
            file.seek(0)
            return reader(file)
    if kind:
        raise UnreadableImage(path, f"{kind} is not supported. Convert it to PNG or JPEG.")
    if suffix_of(os.fspath(path)) in ("dcm", "dicom", "ima"):
        cause = "it lacks DICOM's file header, as old exports do. Add one with: dcmconv +F in out"
        raise UnreadableImage(path, cause)
    if head.startswith(b"version https://git-lfs"):
        raise UnreadableImage(path, "it is a Git LFS pointer. Run 'git lfs pull'.")
    raise UnreadableImage(path, "it is not an image in a known format. Replace it, or remove it.")


def _as_shown(image: Image.Image, file: IO[bytes] | None) -> Image.Image:
    """`file` holds the image, if that is not loaded yet."""
    bits = _stored_bits(image, file) if file and not image.tell() else 8
    samples = None
    if file and bits == 16 and image.mode in ("RGB", "RGBA"):
        samples = _deep_colour(image, file)
    else:
        image.load()
    turn = None
    # Viewers show a picture whose metadata is damaged.
    with suppress(Exception):
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    key = image.info.get("transparency")
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = from_deep(np.asarray(image)[..., None], None, key)
    elif samples is not None:
        colour = samples[..., : 1 if samples.shape[2] < 3 else 3]
        image = from_deep(colour, samples[..., -1] if image.mode == "RGBA" else None, key)
    elif image.mode == "L" and bits < 8 and isinstance(key, int):
        # Pillow stretches these samples to 8 bits, but not the value that means transparent.
        top = 2**bits - 1
        image = image.copy()
        image.info["transparency"] = (key & top) * 255 // top
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _through_profile(image)
    image = _on_white(image)
    return image if turn is None else image.transpose(turn)


def _stored_bits(image: Image.Image, file: IO[bytes]) -> int:
    """Of one sample."""
    if isinstance(image, PngImageFile):
        file.seek(24)
        return file.read(1)[0]
    tags = image.tag_v2 if isinstance(image, TiffImageFile) else {}
    return int(np.max(tags.get(ExifTags.Base.BitsPerSample, 8)))


def _deep_colour(image: Image.Image, file: IO[bytes]) -> NDArray[Any]:
    """[H, W, band]. Pillow keeps the high byte alone, which leaves 12-bit data nearly black."""
    import imagecodecs

    file.seek(0)
    if not isinstance(image, TiffImageFile):
        return imagecodecs.png_decode(file.read())
    samples = imagecodecs.tiff_decode(file.read())
    planes = image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    return np.moveaxis(samples, 0, 2) if planes else samples


def _through_profile(image: Image.Image) -> Image.Image:
    """Inks have no colour without their profile: the plain formula gives garish ones."""
    from PIL import ImageCms

    try:
        profile = io.BytesIO(image.info["icc_profile"])
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    except ImageCms.PyCMSError:
        return image


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    ground = Image.new("RGB", image.size, "white")
    ground.paste(layer, mask=layer)
    return ground
