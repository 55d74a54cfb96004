"""Everyday formats, through Pillow. Samples that it would cut to 8 bits are read beside it."""

import io
import re
from contextlib import suppress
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
from PIL.WebPImagePlugin import WebPImageFile

from tailmean._dataset.pictures.samples import Samples, on_white, plain_samples
from tailmean._dataset.pictures.unreadable import SizeCheck

# By a file's first bytes. Image.open would refuse a 200-megapixel photo, and only a global can
# tell it otherwise.
_READERS: dict[bytes, type[ImageFile.ImageFile]] = {
    rb"\xff\xd8\xff": JpegImageFile,
    rb"\x89PNG\r\n\x1a\n": PngImageFile,
    rb"RIFF....WEBPVP8": WebPImageFile,
    rb"GIF8[79]a": GifImageFile,
    rb"BM": BmpImageFile,
    rb"....ftyp(avif|avis|m[is]f1.{0,48}avi[fs])": AvifImageFile,
    rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)": HeifImageFile,
    rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ": Jpeg2KImageFile,
    rb"P[1-6f]": PpmImageFile,
}
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""What undoes each orientation of EXIF and TIFF."""

_PNG_BITS_AT = 24
# A JPEG 2000 codestream starts with these markers, and has its first band's depth at this offset.
_J2K_START = b"\xff\x4f\xff\x51"
_J2K_BITS_AT = 42


def reader_for(head: bytes) -> type[ImageFile.ImageFile] | None:
    for start, reader in _READERS.items():
        if re.match(start, head, re.DOTALL):
            return reader
    return None


def open_lazily(
    reader: type[ImageFile.ImageFile], file: IO[bytes], check: SizeCheck, at_least: int | None
) -> ImageFile.ImageFile:
    """No pixel is decoded yet. A JPEG will shrink while both sides are `at_least` pixels long."""
    file.seek(0)
    image = reader(file)
    check(image.width, image.height)
    if at_least and isinstance(image, JpegImageFile):
        image.draft(None, (at_least, at_least))
    return image


def read(image: Image.Image, file: IO[bytes] | None) -> Image.Image | Samples:
    """The upright picture, or a deep image's samples. `file` holds an image not loaded yet."""
    values, full = None, None
    if file and not image.tell():
        values, full = _stored_values(image, file)
    if values is None and not is_deep(image):
        return picture(image, file)
    if values is None:
        values = np.asarray(image)
    values = np.atleast_3d(values)
    bands = values.shape[2]
    samples = plain_samples(values[..., : 1 if bands < 3 else 3])
    if bands in (2, 4):
        samples.opacity = (values[..., -1] // ((full or 2**16) // 256)).astype(np.uint8)
    elif "transparency" in image.info:
        visible = (samples.values != image.info["transparency"]).any(axis=2)
        samples.opacity = visible * np.uint8(255)
    if full is not None and full < 2**16 and values.dtype.kind == "u":
        samples.full = full
    samples.turn = turn_of(image)
    return samples


def is_deep(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def picture(image: Image.Image, file: IO[bytes] | None) -> Image.Image:
    """An image of at most 8 bits, upright and RGB."""
    bits = png_bits(image, file) if file and not image.tell() else 8
    image.load()
    turn = turn_of(image)
    key = image.info.get("transparency")
    if image.mode == "L" and bits < 8 and isinstance(key, int):
        # Pillow stretches these samples to 8 bits, but not the value that means transparent.
        top = 2**bits - 1
        image = image.copy()
        image.info["transparency"] = (key & top) * 255 // top
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _through_profile(image)
    image = on_white(image)
    return image if turn is None else image.transpose(turn)


def turn_of(image: Image.Image) -> Image.Transpose | None:
    # Viewers show a picture whose metadata is damaged.
    with suppress(Exception):
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def png_bits(image: Image.Image, file: IO[bytes]) -> int:
    """Of one sample of a PNG, and 8 for any other format."""
    if not isinstance(image, PngImageFile):
        return 8
    file.seek(_PNG_BITS_AT)
    return file.read(1)[0]


def _stored_values(image: Image.Image, file: IO[bytes]) -> tuple[NDArray[Any] | None, int | None]:
    """Deep samples that Pillow would cut or rescale, and the number of values that they can take.

    Its high byte alone leaves 12-bit data in a 16-bit file nearly black.
    """
    if isinstance(image, PpmImageFile):
        return _pnm_values(image, file)
    if isinstance(image, Jpeg2KImageFile):
        return _jpeg_2000_values(file)
    if image.mode in ("RGB", "RGBA") and png_bits(image, file) == 16:
        import imagecodecs

        file.seek(0)
        return imagecodecs.png_decode(file.read()), None
    return None, None


def _pnm_values(image: PpmImageFile, file: IO[bytes]) -> tuple[NDArray[Any] | None, int | None]:
    decoder, _, offset, arguments = image.tile[0]
    # Pillow's own two decoders are given the largest value. Its raw decoder changes no sample.
    if decoder == "raw" or not isinstance(arguments, tuple) or arguments[-1] < 256:
        return None, None
    shape = (image.height, image.width, len(image.getbands()))
    count = int(np.prod(shape))
    file.seek(offset)
    if decoder == "ppm_plain":
        values = np.fromstring(re.sub(rb"#.*", b"", file.read()), np.uint16, sep=" ")[:count]
    else:
        values = np.frombuffer(file.read(2 * count), ">u2").astype(np.uint16)
    return values.reshape(shape), arguments[-1] + 1


def _jpeg_2000_values(file: IO[bytes]) -> tuple[NDArray[Any] | None, int | None]:
    file.seek(0)
    content = file.read()
    bits, _ = _jpeg_2000_depth(content)
    return (jpeg_2000_samples(content), 2**bits) if bits > 8 else (None, None)


def jpeg_2000_samples(content: bytes) -> NDArray[Any]:
    """As they are stored. imagecodecs lets threads decode side by side, which Pillow does not."""
    try:
        import imagecodecs
    except ModuleNotFoundError:  # The runtime leaves it to an extra.
        image, (bits, is_signed) = Jpeg2KImageFile(io.BytesIO(content)), _jpeg_2000_depth(content)
        room = {"L": 8, "RGB": 8, "I;16": 16}.get(image.mode, 0)
        # Pillow would cut deep colour, and convert the colours that a JP2 wrapper names.
        if bits > room or (image.mode == "RGB" and not content.startswith(_J2K_START)):
            raise
        values = np.asarray(image) >> (room - bits)  # It fills its bits, and drops the sign.
        return (values - 2 ** (bits - 1)).view(f"i{room // 8}") if is_signed else values
    return imagecodecs.jpeg2k_decode(content)


def _jpeg_2000_depth(content: bytes) -> tuple[int, bool]:
    """The bits of a sample, and whether it is signed."""
    depth = content[content.index(_J2K_START) + _J2K_BITS_AT]
    return (depth & 0x7F) + 1, depth > 0x7F


def _through_profile(image: Image.Image) -> Image.Image:
    """Inks have no colour without their profile: the plain formula gives garish ones."""
    from PIL import ImageCms

    try:
        profile = io.BytesIO(image.info["icc_profile"])
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    except ImageCms.PyCMSError:
        return image
