"""TIFF, through tifffile."""

from contextlib import suppress
from typing import IO, Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import COMPRESSION_INFO, TiffImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT, TiffPage

from tailmean._dataset.pictures import pillow
from tailmean._dataset.pictures.samples import Samples, is_opacity, picture_of, plain_samples
from tailmean._dataset.pictures.unreadable import SizeCheck, Unsuitable

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_COLOUR_MODES: dict[int, str] = {
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.CIELAB: "LAB",
}
_JPEG = (COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_PLAIN = ((PHOTOMETRIC.MINISBLACK, 1, 8), (PHOTOMETRIC.MINISBLACK, 1, 16), (PHOTOMETRIC.RGB, 3, 8))
"""With the bands, and the bits of each."""


def read(file: IO[bytes], check: SizeCheck) -> Image.Image | Samples:
    """The first page. Its `info` says what is `left_out`."""
    file.seek(0)
    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        check(page.imagewidth, page.imagelength * page.imagedepth)
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        # The decoders of JPEG and of fax would fill in what is missing.
        if page.compression != COMPRESSION.NONE and max(ends) > tiff.filehandle.size:
            raise EOFError("the pixels end early")
        found = _through_libtiff(page, file) if _needs_libtiff(page) else _read_page(page)
        if tiff.pages.is_multipage or page.imagedepth > 1:
            found.info.setdefault("left_out", "pages")
        return found


def _needs_libtiff(page: TiffPage) -> bool:
    """The few old codings that tifffile does not decode, or not in all their variants."""
    if page.compression == COMPRESSION.OJPEG:
        return True
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEG:
        return page.subsampling != (1, 1)
    if page.compression in tifffile.TIFF.DECOMPRESSORS:
        return False
    if not _is_plain_lzw(page):
        import imagecodecs  # noqa: F401 (without it, libtiff would give other pictures)
    return True


def _is_plain_lzw(page: TiffPage) -> bool:
    """Whether libtiff reads it as tifffile does where that has imagecodecs."""
    is_plain = (page.photometric, page.samplesperpixel, page.bitspersample) in _PLAIN
    is_unsigned = page.sampleformat == SAMPLEFORMAT.UINT
    return (
        page.compression == COMPRESSION.LZW and is_plain and is_unsigned and _no_data(page) is None
    )


def _through_libtiff(page: TiffPage, file: IO[bytes]) -> Image.Image | Samples:
    if page.compression not in COMPRESSION_INFO:
        name = getattr(page.compression, "name", page.compression)
        raise Unsuitable(f"TIFF compression {name} is not supported. Save it with LZW or Deflate.")
    file.seek(0)
    return pillow.read(TiffImageFile(file), None)


def _read_page(page: TiffPage) -> Image.Image | Samples:
    turn = pillow.UPRIGHT.get(page.tags.valueof("Orientation"))
    decoded_as_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG
    found: Image.Image | Samples
    if page.dtype is None or page.dtype.kind == "c":
        raise Unsuitable("this TIFF's samples are not real numbers. Export their magnitude.")
    if page.photometric in (*_GREY, PHOTOMETRIC.RGB) or decoded_as_rgb:
        found = _grey_or_rgb(page)
    elif page.photometric == PHOTOMETRIC.PALETTE:
        found = _palette(page)
    elif page.photometric in _COLOUR_MODES:
        found = _other_colours(page)
    else:
        name = getattr(page.photometric, "name", page.photometric)
        raise Unsuitable(f"TIFF colours in {name} are not supported. Convert it to RGB.")
    if isinstance(found, Samples):
        found.turn = turn
        return found
    return found if turn is None else found.transpose(turn)


def _values(page: TiffPage) -> NDArray[Any]:
    """[height, width, band], whether the file stores its bands together or apart."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    values = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
    return values.view(np.uint8) if values.dtype == bool else values


def _grey_or_rgb(page: TiffPage) -> Image.Image | Samples:
    bands = page.samplesperpixel
    declared = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    has_alpha = declared != EXTRASAMPLE.UNSPECIFIED
    if bands - has_alpha not in (1, 3) and (page.photometric, bands) != (PHOTOMETRIC.RGB, 4):
        raise Unsuitable(
            f"this TIFF has {bands} bands, and a picture has one or three. Export the three "
            "that matter, such as with: gdal_translate -b 4 -b 3 -b 2 in.tif out.tif"
        )
    values = _values(page)
    colour = values[..., : 1 if bands < 3 else 3]
    opacity = None
    info = {}
    if bands in (2, 4):
        last = values[..., -1]
        opaque = 1 if values.dtype.kind == "f" else 2**page.bitspersample - 1
        if declared == EXTRASAMPLE.ASSOCALPHA:
            opacity = _as_levels(last, opaque)
            colour = _unmultiplied(colour, last, opaque)
        elif has_alpha and _is_opacity(last, colour, opaque):
            opacity = _as_levels(last, opaque)
        else:
            info["left_out"] = "band"
    found = _shallow_or_deep(page, colour, opacity)
    found.info = info
    return found


def _is_opacity(band: NDArray[Any], colour: NDArray[Any], opaque: int) -> bool:
    """Writers file any fourth band as opacity, near infrared too, so the tag is not enough."""
    return bool(band.min() == band.max() > 0) or is_opacity(band, colour, opaque)


def _as_levels(values: NDArray[Any], top: int) -> NDArray[np.uint8]:
    if values.dtype == np.uint8 and top == 255:
        return values
    levels = np.nan_to_num(values * np.float32(255 / top))
    return np.rint(levels).clip(0, 255).astype(np.uint8)


def _unmultiplied(colour: NDArray[Any], alpha: NDArray[Any], opaque: int) -> NDArray[Any]:
    share = alpha[..., None] / np.float32(opaque)
    plain = colour / np.where(share > 0, share, 1)
    if colour.dtype.kind != "f":
        plain = np.minimum(np.rint(plain), opaque)
    return plain.astype(colour.dtype)


def _shallow_or_deep(
    page: TiffPage, colour: NDArray[Any], opacity: NDArray[np.uint8] | None
) -> Image.Image | Samples:
    inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    no_data = _no_data(page)
    # tifffile widens the unequal bands of 5-6-5 colour to 8 bits.
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    if colour.dtype == np.uint8:
        levels = _as_levels(colour, 2**bits - 1)
        if inverted:
            levels = 255 - levels
        if no_data is not None:
            levels[(colour == no_data).all(axis=2)] = 0
        return picture_of(levels, opacity)
    samples = plain_samples(colour, no_data)
    samples.opacity = opacity
    samples.inverted = inverted
    if colour.dtype.kind == "u" and bits < 16:
        samples.full = 2**bits
    return samples


def _no_data(page: TiffPage) -> float | None:
    # `page.nodata` is 0 where the tag is absent, and also where its value does not fit the type.
    with suppress(ValueError):
        return float(str(page.tags.valueof("GDAL_NODATA", "")).replace(",", "."))
    return None


def _palette(page: TiffPage) -> Image.Image:
    colours = np.asarray(page.colormap).T
    # The standard asks for 16-bit colours, and some writers store 8.
    if colours.max() > 255:
        colours = colours >> 8
    values = _values(page)
    opacity = None
    if values.shape[2] == 2 and any(page.extrasamples):
        opacity = _as_levels(values[..., 1], 2**page.bitspersample - 1)
    return picture_of(colours.astype(np.uint8)[values[..., 0]], opacity)


def _other_colours(page: TiffPage) -> Image.Image:
    mode = _COLOUR_MODES[page.photometric]
    bands = Image.getmodebands(mode)
    if page.samplesperpixel < bands or page.bitspersample not in (8, 16):
        raise Unsuitable(f"this variant of TIFF in {mode} is not supported. Convert it to RGB.")
    levels = (_values(page)[..., :bands] >> (page.bitspersample - 8)).astype(np.uint8)
    image = Image.frombytes(mode, (page.imagewidth, page.imagelength), levels.tobytes())
    image.info["icc_profile"] = page.tags.valueof("InterColorProfile")
    return pillow.picture(image, None)
