"""DICOM, through pydicom: the first frame, as a viewer shows it."""

from contextlib import suppress
from typing import IO, Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, pixels, uid
from pydicom.pixels.decoders.base import Decoder

from tailmean._dataset.pictures import dicom_codecs
from tailmean._dataset.pictures.samples import Samples, picture_of, plain_samples
from tailmean._dataset.pictures.unreadable import SizeCheck, Unsuitable

_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PADDING = (
    ("PixelPaddingValue", "PixelPaddingRangeLimit"),
    ("FloatPixelPaddingValue", "FloatPixelPaddingRangeLimit"),
    ("DoubleFloatPixelPaddingValue", "DoubleFloatPixelPaddingRangeLimit"),
)
_SYNTAX_BY_ENCODING: dict[Any, uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
"""By whether a file without a header has implicit types, and is little-endian."""


def read(file: IO[bytes], check: SizeCheck) -> Image.Image | Samples:
    """Grey without a window is deep. `info` has the `patient`, and what is `left_out`."""
    file.seek(0)
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    if not header.get("Rows"):
        _refuse_without_image(header)
    check(header.Columns, header.Rows)
    stored = _first_frame(file, header)
    found: Image.Image | Samples
    if header.get("PhotometricInterpretation") == "PALETTE COLOR":
        found = picture_of(_through_palette(stored, header))
    elif stored.ndim == 2:
        found = _grey(stored, header)
    elif stored.dtype == np.uint8:
        found = picture_of(stored)
    else:
        found = plain_samples(stored)
    found.info = {"patient": str(header.get("PatientID") or "")}
    if _frame_count(header) > 1:
        found.info["left_out"] = "pages"
    return found


def _refuse_without_image(header: Dataset) -> None:
    sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    name = getattr(sop_class, "name", "")
    if "Image Storage" in name:
        raise Unsuitable(
            f"this DICOM file ({name}) holds no image, only a header. Export it with its pixels."
        )
    known = f" ({name})" if name else ""
    raise Unsuitable(f"this DICOM file{known} holds no image. Keep it apart from the images.")


def _number(item: Dataset, keyword: str) -> float | None:
    """The first value of an element, or None if that is absent, empty or no number."""
    with suppress(KeyError, IndexError, TypeError, ValueError):
        number = float(str(np.ravel(item[keyword].value)[0]).replace(",", "."))
        if np.isfinite(number):
            return number
    return None


def _frame_count(header: Dataset) -> int:
    return int(_number(header, "NumberOfFrames") or 1)


def _first_frame(file: IO[bytes], header: Dataset) -> NDArray[Any]:
    """The stored values, [row, column], or [row, column, 3] in RGB."""
    declared = header.file_meta.get("TransferSyntaxUID")
    syntax = declared or _SYNTAX_BY_ENCODING[header.original_encoding]
    decoder = _decoder(syntax)
    options = _pixel_options(header)
    file.seek(0)
    is_plain = declared and header.preamble and not (syntax.is_compressed or syntax.is_deflated)
    if is_plain and _frame_count(header) > 1:
        # This reads the one frame alone, out of what may be gigabytes.
        return pixels.pixel_array(file, index=0, **options)  # type: ignore[arg-type]
    whole = pydicom.dcmread(file, force=True)
    keyword = next((keyword for keyword in _PIXELS if keyword in whole), None)
    if keyword is None:
        raise EOFError("it has a header and no pixels")
    frame, _ = decoder.as_array(
        whole[keyword].value,
        index=0,
        # Another plugin that happens to be installed would round differently.
        decoding_plugin="pillow" if syntax == uid.JPEGBaseline8Bit else "",
        pixel_keyword=keyword,  # type: ignore[arg-type]
        pixel_vr=whole[keyword].VR,  # type: ignore[arg-type]
        **options,
    )
    return frame


def _decoder(syntax: uid.UID) -> Decoder:
    if dicom_codecs.is_available(syntax):
        if syntax not in uid.JPEG2000TransferSyntaxes:
            import imagecodecs  # noqa: F401 (the runtime may lack it, and pydicom hides the error)

        # A decoder of our own leaves pydicom as it was for the rest of the user's program.
        decoder = Decoder(syntax)
        decoder.add_plugin("imagecodecs", (dicom_codecs.__name__, "decode_frame"))
        return decoder
    try:
        return pixels.get_decoder(syntax)
    except NotImplementedError as error:
        raise Unsuitable(
            f"DICOM in {syntax.name} is not supported. Export it uncompressed, or as PNG."
        ) from error


def _pixel_options(header: Dataset) -> dict[str, Any]:
    """How the pixels are laid out, with the usual value for what a careless writer left out."""
    bands = header.get("SamplesPerPixel") or 1
    usual_colours = "MONOCHROME2" if bands == 1 else "RGB"
    allocated = header.BitsAllocated
    return {
        "rows": header.Rows,
        "columns": header.Columns,
        "samples_per_pixel": bands,
        "number_of_frames": _frame_count(header),
        "photometric_interpretation": header.get("PhotometricInterpretation") or usual_colours,
        "planar_configuration": header.get("PlanarConfiguration") or 0,
        "bits_allocated": allocated,
        "bits_stored": min(header.get("BitsStored") or allocated, allocated),
        "pixel_representation": header.get("PixelRepresentation") or 0,
    }


def _grey(stored: NDArray[Any], header: Dataset) -> Image.Image | Samples:
    missing = _padding(stored, header)
    values = _rescaled(stored, _of_first_frame(header, "PixelValueTransformationSequence"))
    inverted = (
        header.get("PhotometricInterpretation") == "MONOCHROME1"
        or header.get("PresentationLUTShape") == "INVERSE"
    )
    shown = _windowed(values, _of_first_frame(header, "FrameVOILUTSequence"))
    bits = _pixel_options(header)["bits_stored"]
    if shown is None and bits <= 8 and values.min() >= 0 and values.max() < 2**bits:
        shown = values / (2**bits - 1)
    if shown is None:
        kind = _kind(header, stored, bits)
        return Samples(values[..., None], kind, missing[..., None], inverted=inverted)
    if inverted:
        shown = 1 - shown
    shown[missing] = 0
    return picture_of(np.rint(255 * shown).astype(np.uint8)[..., None])


def _kind(header: Dataset, stored: NDArray[Any], bits: int) -> str:
    """Hounsfield units are the same on every scanner. Other values grow with its depth."""
    modality = str(header.get("Modality") or "")
    if modality == "CT":
        return "DICOM CT"
    depth = "float" if stored.dtype.kind == "f" else f"{bits}-bit"
    return f"{depth} DICOM {modality}".strip()


def _of_first_frame(header: Dataset, keyword: str) -> Dataset:
    """Enhanced files keep in functional groups what classic ones have in the header itself."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if header.get(groups) and header[groups][0].get(keyword):
            return header[groups][0][keyword][0]
    return header


def _padding(stored: NDArray[Any], header: Dataset) -> NDArray[np.bool_]:
    missing = ~np.isfinite(stored)
    for first, last in _PADDING:
        ends = [end for end in (_number(header, first), _number(header, last)) if end is not None]
        if stored.dtype.kind == "i":
            ends = [_signed(end) for end in ends]
        if ends:
            missing |= (stored >= min(ends)) & (stored <= max(ends))
    return missing


def _signed(value: float) -> float:
    """Writers often file a negative 16-bit number as an unsigned one."""
    return value - 2**16 if value >= 2**15 else value


def _rescaled(stored: NDArray[Any], item: Dataset) -> NDArray[np.float64]:
    values = stored.astype(np.float64)
    if item.get("ModalityLUTSequence"):
        return _looked_up(values, item.ModalityLUTSequence[0])[0]
    return values * (_number(item, "RescaleSlope") or 1) + (_number(item, "RescaleIntercept") or 0)


def _windowed(values: NDArray[np.float64], item: Dataset) -> NDArray[np.float64] | None:
    """From 0 to 1, through the first lookup table or window (PS3.3 C.11.2), if there is one.

    pydicom's own functions wrap round in tables of 8-bit entries, and find no window in a group.
    """
    if item.get("VOILUTSequence") and item.VOILUTSequence[0].get("LUTData"):
        shown, top = _looked_up(values, item.VOILUTSequence[0])
        return shown / top
    centre = _number(item, "WindowCenter")
    width = _number(item, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return None
    function = item.get("VOILUTFunction")
    if function == "SIGMOID":
        return (1 + np.tanh(2 * (values - centre) / width)) / 2
    if function == "LINEAR_EXACT" or width <= 1:
        return ((values - centre) / width + 0.5).clip(0, 1)
    return ((values - (centre - 0.5)) / (width - 1) + 0.5).clip(0, 1)


def _looked_up(values: NDArray[np.float64], item: Dataset) -> tuple[NDArray[np.float64], int]:
    """The table's entry for each value, and the largest entry that it can have."""
    count, first, bits = item.LUTDescriptor
    table = _table(item.LUTData, count, item)
    if first + len(table) > 2**16 or values.min() < 0:
        first = _signed(first)
    places = np.rint(np.nan_to_num(values) - first).clip(0, len(table) - 1).astype(np.intp)
    return table[places].astype(np.float64), max(2**bits - 1, int(table.max()))


def _table(data: Any, count: int, owner: Dataset) -> NDArray[Any]:
    """Entries are stored as numbers, as bytes or as 16-bit words. A count of 0 means 65,536."""
    count = count or 2**16
    if not isinstance(data, bytes):
        return np.ravel(data)
    if len(data) < 2 * count:
        return np.frombuffer(data, np.uint8)[:count]
    little_endian = owner.original_encoding[1]
    return np.frombuffer(data, "<u2" if little_endian else ">u2", count)


def _through_palette(stored: NDArray[Any], header: Dataset) -> NDArray[np.uint8]:
    count, first, _ = header.RedPaletteColorLookupTableDescriptor
    if "RedPaletteColorLookupTableData" in header:
        names = (f"{colour}PaletteColorLookupTableData" for colour in ("Red", "Green", "Blue"))
        colours = np.stack([_table(header[name].value, count, header) for name in names], axis=1)
    else:
        colours = pixels.apply_color_lut(first + np.arange(count or 2**16), header)[:, :3]
    # The whole palette tells its depth: some writers put 8-bit colours in 16-bit words.
    if colours.max() > 255:
        colours = colours >> 8
    places = (stored.astype(np.intp) - first).clip(0, len(colours) - 1)
    return colours.astype(np.uint8)[places]
