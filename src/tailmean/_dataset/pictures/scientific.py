"""DICOM, and the TIFFs that Pillow misreads or cannot read. Each field's own library reads them."""

from collections.abc import Callable
from typing import IO, Any

import numpy as np
from PIL import Image

from tailmean._dataset.pictures.depth import from_deep

SizeCheck = Callable[[int, int], None]
"""Given a width and a height before any decoding, it may refuse."""


class Unsuitable(Exception):
    """A sound file that is no picture. The message gives the cause and the fix."""


def read_dicom(file: IO[bytes], check: SizeCheck) -> Image.Image:
    """The first frame as a viewer shows it. `info` has the `patient`, and what is `left_out`."""
    import pydicom
    from pydicom import pixels

    file.seek(0)
    header = pydicom.dcmread(file, stop_before_pixels=True)
    if "Rows" not in header:
        raise Unsuitable("this DICOM file holds no image. Remove it.")
    check(header.Columns, header.Rows)
    syntax = header.file_meta.TransferSyntaxUID
    if syntax.is_compressed and not pixels.get_decoder(syntax).is_available:
        raise Unsuitable(f"DICOM in {syntax.name} needs a decoder. Run: pip install python-gdcm")
    file.seek(0)
    samples: Any = pixels.pixel_array(file, index=0)  # type: ignore[arg-type]
    if header.PhotometricInterpretation == "PALETTE COLOR":
        samples = pixels.apply_color_lut(samples, header)
    if samples.ndim == 2:
        shown = _windowed(pixels.apply_modality_lut(samples, header), header)
        inverted = header.PhotometricInterpretation == "MONOCHROME1"
        samples = np.rint(255 * (1 - shown if inverted else shown)).astype(np.uint8)[..., None]
    picture = from_deep(samples, None, None)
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


def read_tiff(file: IO[bytes], check: SizeCheck) -> Image.Image | None:
    """None for an ordinary picture, which is Pillow's. `info` says what is `left_out`."""
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        bands, rgb = page.samplesperpixel, page.photometric == tifffile.PHOTOMETRIC.RGB
        opacity = (
            bool(page.extrasamples) and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED
        )
        if not rgb and page.photometric != tifffile.PHOTOMETRIC.MINISBLACK:
            return None
        if bands - opacity not in (1, 3) and not (rgb and bands == 4):
            raise Unsuitable(
                f"this TIFF has {bands} bands, and a picture has one or three. Export the three "
                "that matter, such as with: gdal_translate -b 4 -b 3 -b 2 in.tif out.tif"
            )
        ordinary = page.sampleformat == tifffile.SAMPLEFORMAT.UINT and page.bitspersample <= 16
        if (
            bands == 1
            and page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP
            and page.bitspersample != 32
        ):
            check(page.imagewidth, page.imagelength)
            picture = from_deep(page.asarray()[..., None], None, None)
            picture.info |= {"left_out": "pages"} if tiff.is_multipage else {}
            return picture
        if bands == 1 or (ordinary and bands == (3 if rgb else 2)):
            return None
        check(page.imagewidth, page.imagelength)
        samples = np.moveaxis(page.asarray(), page.axes.index("S"), -1)
        last, top = (
            samples[..., -1],
            1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max,
        )
        # Opacity is mostly all or nothing. Near infrared is often filed as opacity, and is neither.
        data = not opacity or (((last > 0) & (last < top)).mean() > 0.9 and np.ptp(last) > 0)
        if ordinary and opacity and not data:
            return None
        picture = from_deep(samples[..., : 3 if bands > 2 else 1], None, None)
        if bands in (2, 4) or tiff.is_multipage:
            picture.info["left_out"] = "band" if bands in (2, 4) else "pages"
        return picture
