"""The pictures that runs and models of formats 1 and 2 were trained on, byte for byte.

Each deep image is scaled by its own samples, and some files are misread. A model has learned
those pictures, so nothing here may be corrected.
"""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from tailmean._dataset.pictures import pillow
from tailmean._dataset.pictures.samples import on_white
from tailmean._dataset.pictures.unreadable import SizeCheck

# Maps mark gaps with this, or with less.
_NO_DATA = -9999
# Fractions below this were taken for no 8-bit levels.
_SMALL = 32


def read_dicom(file: IO[bytes], check: SizeCheck) -> Image.Image:
    import pydicom
    from pydicom import pixels

    file.seek(0)
    header = pydicom.dcmread(file, stop_before_pixels=True)
    check(header.Columns, header.Rows)
    file.seek(0)
    samples: Any = pixels.pixel_array(file, index=0)  # type: ignore[arg-type]
    if header.PhotometricInterpretation == "PALETTE COLOR":
        samples = pixels.apply_color_lut(samples, header)
    if samples.ndim == 2:
        shown = _windowed(pixels.apply_modality_lut(samples, header), header)
        inverted = header.PhotometricInterpretation == "MONOCHROME1"
        samples = np.rint(255 * (1 - shown if inverted else shown)).astype(np.uint8)[..., None]
    picture = _from_deep(samples, None, None)
    picture.info["patient"] = str(header.get("PatientID") or "")
    if int(header.get("NumberOfFrames") or 1) > 1:
        picture.info["left_out"] = "pages"
    return picture


def _windowed(values: Any, header: Any) -> Any:
    """From 0 to 1: through the file's first window or lookup table, or else over its range."""
    from pydicom import pixels

    if header.get("VOILUTSequence"):
        bits = header.VOILUTSequence[0].LUTDescriptor[2]
        return pixels.apply_voi_lut(np.rint(values).astype(int), header) / (2**bits - 1)
    values = values.astype(np.float64)
    if header.get("WindowWidth") and header.get("WindowCenter") is not None:
        # pydicom maps a window onto the range of the stored values, which its far ends reveal.
        centre, width = (
            float(np.ravel(header[key].value)[0]) for key in ("WindowCenter", "WindowWidth")
        )
        ends = np.array([centre - 20 * width, centre + 20 * width])
        values, (low, high) = (pixels.apply_voi_lut(v, header) for v in (values, ends))
    elif header.BitsStored == 8 and values.min() >= 0 and values.max() <= 255:
        low, high = 0, 255
    else:
        low, high = values.min(), values.max()
    return (values - low) / (high - low or 1)


def read_tiff(file: IO[bytes], check: SizeCheck) -> Image.Image:
    picture = _unusual_tiff(file, check)
    if picture is None:
        image = pillow.open_lazily(TiffImageFile, file, check, None)
        info: dict[Any, Any] = {"left_out": "pages"} if getattr(image, "is_animated", False) else {}
        picture = read_opened(image, file)
        picture.info = info
    return picture


def _unusual_tiff(file: IO[bytes], check: SizeCheck) -> Image.Image | None:
    """None for those that were Pillow's to read."""
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        bands = page.samplesperpixel
        rgb = page.photometric == tifffile.PHOTOMETRIC.RGB
        opacity = any(page.extrasamples[-1:])
        if not rgb and page.photometric != tifffile.PHOTOMETRIC.MINISBLACK:
            return None
        if bands - opacity not in (1, 3) and not (rgb and bands == 4):
            raise ValueError(f"it has {bands} bands")
        ordinary = page.sampleformat == tifffile.SAMPLEFORMAT.UINT and page.bitspersample <= 16
        floats = page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP
        if bands == 1 and (not floats or page.bitspersample == 32):
            return None
        if ordinary and bands == (3 if rgb else 2):
            return None
        check(page.imagewidth, page.imagelength)
        if bands == 1:
            samples = page.asarray()[..., None]
        else:
            samples = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
        if ordinary and opacity:
            last = samples[..., -1]
            partial = (last > 0) & (last < np.iinfo(samples.dtype).max)
            if partial.mean() <= 0.9 or np.ptp(last) == 0:
                return None
        picture = _from_deep(samples[..., : 3 if bands > 2 else 1], None, None)
        if bands in (2, 4):
            picture.info["left_out"] = "band"
        elif tiff.pages.is_multipage:
            picture.info["left_out"] = "pages"
        return picture


def read_opened(image: Image.Image, file: IO[bytes] | None) -> Image.Image:
    """An image of Pillow's. `file` holds it, if it is not loaded yet."""
    if file and not image.tell() and image.mode in ("RGB", "RGBA") and _bits(image, file) == 16:
        samples = _deep_colour(image, file)
    elif pillow.is_deep(image):
        samples = np.asarray(image)[..., None]
    else:
        return pillow.picture(image, file)
    turn = pillow.turn_of(image)
    colour = samples[..., : 1 if samples.shape[2] < 3 else 3]
    alpha = samples[..., -1] if image.mode == "RGBA" else None
    picture = _from_deep(colour, alpha, image.info.get("transparency"))
    return picture if turn is None else picture.transpose(turn)


def _bits(image: Image.Image, file: IO[bytes]) -> int:
    if isinstance(image, TiffImageFile):
        return int(np.max(image.tag_v2.get(ExifTags.Base.BitsPerSample, 8)))
    return pillow.png_bits(image, file)


def _deep_colour(image: Image.Image, file: IO[bytes]) -> NDArray[Any]:
    """[H, W, band]. Pillow keeps the high byte alone, which leaves 12-bit data nearly black."""
    import imagecodecs

    file.seek(0)
    if not isinstance(image, TiffImageFile):
        return imagecodecs.png_decode(file.read())
    samples = imagecodecs.tiff_decode(file.read())
    planes = image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    return np.moveaxis(samples, 0, 2) if planes else samples


def _from_deep(colour: NDArray[Any], alpha: NDArray[Any] | None, key: Any) -> Image.Image:
    """An 8-bit image from H×W×C samples, their 16-bit opacity and the transparent colour."""
    bands = [_eight_bits(colour)]
    if alpha is not None:
        bands.append((alpha >> 8).astype(np.uint8))
    elif key is not None:
        bands.append((colour != key).any(axis=2).astype(np.uint8) * np.uint8(255))
    pixels = np.dstack(bands)
    return on_white(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def _eight_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    if samples.dtype.kind == "f":
        samples = samples.astype(np.result_type(samples, np.float32))
        samples[samples <= _NO_DATA] = np.nan
        finite = samples[np.isfinite(samples)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        samples = np.nan_to_num(samples, nan=low, neginf=low, posinf=high)
        if low >= 0 and (high <= 1 or (high < _SMALL and (finite % 1).any())):
            return np.rint(samples * (255 / max(high, 1))).astype(np.uint8)
    low, high = float(samples.min()), float(samples.max())
    if low >= 0 and high < 2**16:
        bits = next(bits for bits in (8, 10, 12, 14, 16) if high < 2**bits)
        return (samples.astype(np.uint16, copy=False) >> (bits - 8)).astype(np.uint8)
    return np.rint((samples.astype(np.float64) - low) * (255 / (high - low or 1))).astype(np.uint8)
