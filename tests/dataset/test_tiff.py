import numpy as np
import pytest
import tifffile
from data_files import noise
from PIL import Image

from tailmean import InputError, read_image

RAMP = np.tile(np.arange(256), (4, 1))


def shown(path, samples, **options):
    tifffile.imwrite(path, samples, **options)
    return np.asarray(read_image(path)).astype(int)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    "samples",
    [
        np.float32(RAMP / 255),
        np.int16(RAMP * 8 - 1000),
        np.int8(RAMP - 128),
        np.uint32(RAMP * 16_000_000),
    ],
    ids=lambda samples: samples.dtype.name,
)
def test_every_type_and_byte_order_gives_the_picture(tmp_path, samples, order):
    picture = shown(tmp_path / "a.tif", samples, byteorder=order, compression="zlib")
    assert np.array_equal(picture[..., 0], RAMP)


@pytest.mark.parametrize("samples", [np.uint8(255 - RAMP), np.uint16(257 * (255 - RAMP))])
def test_white_is_zero_at_any_depth(tmp_path, samples):
    picture = shown(tmp_path / "a.tif", samples, photometric="miniswhite")
    assert np.array_equal(picture[..., 0], RAMP)


def test_jpeg_2000_inside_a_tiff_is_read(tmp_path):
    picture = shown(tmp_path / "a.tif", np.uint8(RAMP), compression="jpeg2000")
    assert np.array_equal(picture[..., 0], RAMP)


@pytest.mark.parametrize(("dtype", "gap"), [("u2", 65535), ("i2", -32768), ("f4", -999)])
def test_gdal_no_data_is_black_and_no_part_of_the_range(tmp_path, dtype, gap):
    samples = np.where(RAMP < 50, gap, RAMP * 16).astype(dtype)
    picture = shown(tmp_path / "a.tif", samples, extratags=[(42113, "s", 0, str(gap))])
    assert np.array_equal(picture[..., 0], np.where(RAMP < 50, 0, RAMP))


def test_infrared_over_water_is_no_opacity(tmp_path):
    samples = noise(0, (10, 10, 4))
    samples[:3, :, 3] = 0
    assert np.array_equal(shown(tmp_path / "a.tif", samples, photometric="rgb"), samples[..., :3])


def test_premultiplied_opacity_is_laid_on_white(tmp_path):
    samples = np.uint8([[[0, 0, 0, 0], [51, 0, 0, 51], [9, 8, 7, 255]]])
    picture = shown(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=[1])
    assert picture[0].tolist() == [[255, 255, 255], [255, 204, 204], [9, 8, 7]]


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", "tiff_lzw"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("CMYK", "jpeg")],
)
def test_ordinary_tiffs_look_as_in_pillow(tmp_path, mode, compression):
    path = tmp_path / "a.tif"
    Image.fromarray(noise(0)).resize((32, 24)).convert(mode).save(path, compression=compression)
    with Image.open(path) as opened:
        assert np.abs(np.asarray(read_image(path), int) - opened.convert("RGB")).max() <= 1


def test_a_compression_that_is_not_read_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.uint8(RAMP))
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as tiff:
        tiff.pages.first.tags["Compression"].overwrite(tifffile.COMPRESSION.JBIG)
    with pytest.raises(InputError, match="compression JBIG is not supported"):
        read_image(tmp_path / "a.tif")


def test_a_jpeg_tiff_that_is_cut_short_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(0, (64, 64, 3)), compression="jpeg")
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:-500])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / "a.tif")
