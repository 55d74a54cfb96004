"""A decoding plugin for pydicom, through imagecodecs. pydicom asks for these two functions."""

import io
from typing import Any

from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

from tailmean._dataset.pictures.pillow import jpeg_2000_samples

_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_2000 = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)


def is_available(syntax: str) -> bool:
    return syntax in (*_JPEG, *_JPEG_2000, *uid.JPEGLSTransferSyntaxes)


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in _JPEG_2000:
        # Only the header's size has been checked against the limit.
        if Jpeg2KImageFile(io.BytesIO(frame)).size != (runner.columns, runner.rows):
            raise ValueError("the header and the compressed frame differ in size")
        values = jpeg_2000_samples(frame)
    else:
        import imagecodecs

        # A frame that is larger than its header says does not fit in here, and is refused.
        room: Any = bytearray(2 * runner.rows * runner.columns * runner.samples_per_pixel)
        if runner.transfer_syntax in _JPEG:
            # Equal colour spaces leave the bands as stored, for pydicom to convert.
            space = "RGB" if runner.samples_per_pixel == 3 else None
            values = imagecodecs.jpeg8_decode(
                frame, colorspace=space, outcolorspace=space, out=room
            )
        else:
            values = imagecodecs.jpegls_decode(frame, out=room)
    if values.shape == (3, runner.rows, runner.columns) != (runner.rows, runner.columns, 3):
        values = values.transpose(1, 2, 0)
    runner.set_option("planar_configuration", 0)
    return values.astype(runner.pixel_dtype).tobytes()
