import io
import os
import pickle
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from data_files import noise
from PIL import Image, ImageOps

from tailmean._core.errors import InputError
from tailmean._core.scale import ORIGINAL
from tailmean._dataset.pictures import images
from tailmean._dataset.pictures.images import UnreadableImage, decode, read_image, to_rgb

RAMP = np.tile(np.arange(256), (4, 1))


def pixels(path):
    image = read_image(path)
    assert image.mode == "RGB"
    return np.asarray(image).astype(int)


def png(width, height, depth, colour_type, rows, transparent=b""):
    """A PNG of a kind that Pillow cannot write."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + zlib.crc32(name + body).to_bytes(4)

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
        + (chunk(b"tRNS", transparent) if transparent else b"")
        + chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
        + chunk(b"IEND", b"")
    )


def deep_png(samples, transparent=b""):
    height, width, bands = samples.shape
    rows = [row.astype(">u2").tobytes() for row in samples]
    return png(width, height, 16, {2: 4, 3: 2, 4: 6}[bands], rows, transparent)


def deep_tiff(samples, order, deflate):
    height, width, _ = samples.shape
    data = samples.astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122}
    tags |= {277: 3, 278: height, 279: len(data)}
    return (
        (b"II" if order == "<" else b"MM")
        + struct.pack(f"{order}HIH", 42, 8, len(tags))
        + b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
        + bytes(4)
        + data
    )


@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        ("a.JPG", "JPEG", "RGB"),
        ("a.jfif", "JPEG", "RGB"),
        ("a.webp", "WEBP", "RGB"),
        ("a.tif", "TIFF", "RGB"),
        ("a.bmp", "BMP", "RGB"),
        ("a.gif", "GIF", "RGB"),
        ("a.avif", "AVIF", "RGB"),
        ("a.jp2", "JPEG2000", "RGB"),
        ("a.ppm", "PPM", "RGB"),
        ("really_png.jpg", "PNG", "RGB"),
        ("really_jpeg.heic", "JPEG", "RGB"),
        ("cmyk.jpg", "JPEG", "CMYK"),
        ("cmyk.tif", "TIFF", "CMYK"),
        ("lab.tif", "TIFF", "LAB"),
        ("palette.png", "PNG", "P"),
    ],
)
def test_every_format_gives_the_colour(tmp_path, name, kind, mode):
    Image.new("RGB", (16, 8), (204, 51, 102)).convert(mode).save(tmp_path / name, kind)
    assert pixels(tmp_path / name).shape == (8, 16, 3)
    assert np.abs(pixels(tmp_path / name) - (204, 51, 102)).max() <= 4


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg"])
def test_orientation_is_applied_once_from_files_and_from_memory(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise(0)).save(tmp_path / name, exif=exif, lossless=True)
    content = (tmp_path / name).read_bytes()
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert upright.shape[:2] == ((8, 6) if orientation > 4 else (6, 8))
    assert np.array_equal(pixels(tmp_path / name), upright)
    assert np.array_equal(to_rgb(read_image(tmp_path / name)), upright)
    assert np.array_equal(to_rgb(to_rgb(Image.open(io.BytesIO(content)))), upright)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\xff\xff"])
def test_damaged_metadata_does_not_cost_the_picture(tmp_path, exif):
    Image.fromarray(noise(0)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(pixels(tmp_path / "a.png"), noise(0))


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGBA"), ("a.png", "LA"), ("a.webp", "RGBA"), ("a.tif", "RGBA")]
)
def test_black_ink_on_a_transparent_ground_is_on_white(tmp_path, name, mode):
    ink = np.zeros((1, 3, 4), np.uint8)
    ink[0, :, 3] = (0, 128, 255)
    Image.fromarray(ink).convert(mode).save(tmp_path / name, lossless=True)
    assert pixels(tmp_path / name)[0].tolist() == [[255] * 3, [127] * 3, [0] * 3]
    assert np.array_equal(to_rgb(ink), pixels(tmp_path / name))


def test_a_transparent_grey_level_of_a_4_bit_png_is_white(tmp_path):
    (tmp_path / "a.png").write_bytes(png(2, 1, 4, 0, [b"\x12"], transparent=b"\0\x01"))
    assert pixels(tmp_path / "a.png")[0, :, 0].tolist() == [255, 34]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_grey_in_16_bit_files_keeps_its_contrast(tmp_path, name, bits):
    Image.fromarray((RAMP << (bits - 8)).astype(np.uint16)).save(tmp_path / name)
    assert np.array_equal(pixels(tmp_path / name), np.dstack([RAMP] * 3))


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize(
    "write",
    [deep_png, *(lambda s, o=o, z=z: deep_tiff(s, o, z) for o in "<>" for z in (False, True))],
)
def test_colour_in_16_bit_files_keeps_its_contrast(tmp_path, write, bits):
    colour = np.dstack([RAMP, 255 - RAMP, RAMP // 2])
    (tmp_path / "a").write_bytes(write(colour << (bits - 8)))
    assert np.array_equal(pixels(tmp_path / "a"), colour)
    with Image.open(tmp_path / "a") as opened:
        assert np.array_equal(to_rgb(opened), colour)


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("kind", ["P6", "P3", "jp2"])
def test_12_bit_colour_in_ppm_and_jpeg_2000_keeps_its_contrast(tmp_path, kind, bits):
    colour = np.dstack([RAMP, 255 - RAMP, RAMP // 2])
    samples = np.uint16(colour << 4)
    header = f"{kind} 256 4 {2**bits - 1}\n".encode()
    contents = {
        "P6": header + samples.astype(">u2").tobytes(),
        "P3": header + " ".join(map(str, samples.ravel())).encode(),
        "jp2": imagecodecs.jpeg2k_encode(samples, level=0, bitspersample=bits),
    }
    (tmp_path / "a").write_bytes(contents[kind])
    assert np.array_equal(pixels(tmp_path / "a"), colour)


@pytest.mark.parametrize("bands", [1, 3])
def test_opacity_does_not_count_as_brightness_in_16_bit_files(tmp_path, bands):
    opacity = np.where(RAMP == 0, 0, 65535)
    (tmp_path / "a.png").write_bytes(deep_png(np.dstack([RAMP << 4] * bands + [opacity])))
    assert np.array_equal(pixels(tmp_path / "a.png")[..., 1], np.where(RAMP == 0, 255, RAMP))


def test_a_transparent_16_bit_colour_is_matched_on_all_its_bits(tmp_path):
    samples = np.array([[[256] * 3, [257] * 3, [40000] * 3]])
    (tmp_path / "a.png").write_bytes(deep_png(samples, transparent=b"\x01\x00" * 3))
    assert pixels(tmp_path / "a.png")[0, :, 0].tolist() == [255, 1, 156]


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.float32([0, 0.2, 1, np.nan]), [0, 51, 255, 0]),
        (np.float32([0, 51, 200]), [0, 51, 200]),
        (np.int32([-1000, -600, 1000]), [0, 51, 255]),
        (np.int32([-5, -5]), [0, 0]),
    ],
)
def test_float_and_signed_samples(tmp_path, samples, expected):
    Image.fromarray(samples[None]).save(tmp_path / "a.tif")
    assert pixels(tmp_path / "a.tif")[0, :, 0].tolist() == expected


def test_an_animation_gives_its_first_frame(tmp_path):
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second])
    assert pixels(tmp_path / "a.gif")[0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize(
    ("at_least", "size"), [(None, (400, 320)), (40, (50, 40)), (81, (200, 160))]
)
def test_a_jpeg_is_reduced_no_further_than_asked(tmp_path, at_least, size):
    Image.new("RGB", (400, 320)).save(tmp_path / "a.jpg")
    assert decode(tmp_path / "a.jpg", at_least).size == size
    assert decode(tmp_path / "a.jpg", 1000).size == (400, 320)


@pytest.mark.parametrize("at_least", [None, 8])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"])
def test_truncation_is_caught_at_any_size(tmp_path, kind, at_least):
    Image.fromarray(noise(0, (64, 64, 3))).save(tmp_path / "cut", kind)
    content = (tmp_path / "cut").read_bytes()
    (tmp_path / "cut").write_bytes(content[: len(content) * 9 // 10])
    with pytest.raises(UnreadableImage, match=r"cut': the file is truncated"):
        decode(tmp_path / "cut", at_least)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jpg", b"", "empty"),
        ("a.jpg", b"<html>404</html>", "not an image"),
        ("a.jpg", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.jpg", b"\0\0\0\x18ftypheic", "truncated"),
        ("a", bytes(128) + b"DICM", "DICOM"),
        ("a.nef", b"II*\0\x08\0\0\0", "camera RAW"),
        ("a.png", png(20_000, 20_000, 8, 0, []), "20000 x 20000 pixels is past the limit"),
        ("a.png", None, "no such file"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableImage, match=cause) as caught:
        read_image(tmp_path / name)
    assert str(tmp_path / name) in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_file_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_FILE_BYTES", 10)
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    with pytest.raises(UnreadableImage, match="past the limit"):
        read_image(tmp_path / "a.png")


@pytest.mark.filterwarnings("error")
def test_a_photo_past_pillows_own_limit_is_read(tmp_path, monkeypatch):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(tmp_path / "a.jpg").size == (64, 64)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(UnreadableImage, match="device"):
        read_image(tmp_path / "a.jpg")


def test_arrays_of_every_accepted_shape():
    grey = noise(0, (5, 7))
    for array in (grey, grey[..., None], np.dstack([grey] * 3), np.asfortranarray(grey)):
        assert np.array_equal(to_rgb(array), np.dstack([grey] * 3))


@pytest.mark.parametrize(("rows", "value"), [(0, 0), (3, 0), (3, 255), (10, 0), (10, 40)])
def test_the_fourth_channel_of_an_array_may_be_infrared(rows, value):
    array = noise(0, (10, 10, 4))
    array[:rows, :, 3] = value
    picture = to_rgb(array)
    assert np.array_equal(picture, array[..., :3])
    assert picture.info == {"left_out": "band"}
    assert np.array_equal(to_rgb(array, ORIGINAL), to_rgb(Image.fromarray(array)))


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((4, 4)),
        noise(0, (3, 8, 8)),
        noise(0, (0, 8)),
        noise(0, (2, 8, 8, 3)),
        "a.png",
        None,
    ],
)
def test_other_things_are_not_images(image):
    with pytest.raises(InputError, match="uint8"):
        to_rgb(image)


def test_the_callers_image_is_left_alone():
    image = Image.fromarray(noise(0))
    image.info["dpi"] = (72, 72)
    assert to_rgb(image) is not image
    assert image.info == {"dpi": (72, 72)}


def test_every_sample_reads_alike_from_threads_and_from_memory(shared):
    paths = sorted(path for path in (shared / "images").rglob("*.*") if "LICENSE" not in path.name)
    assert len(paths) == 179
    with ThreadPoolExecutor(2) as pool:
        for path, picture in zip(paths, pool.map(read_image, paths), strict=True):
            with Image.open(path) as opened:
                assert np.array_equal(to_rgb(opened), picture), path


def test_the_orientation_samples_are_one_upright_picture(shared):
    folder = shared / "images/exif_orientation"
    first, *others = (np.asarray(decode(p, 150), int) for p in sorted(folder.glob("*.jpg")))
    assert first.shape == (150, 225, 3)
    assert all(np.abs(first - other).mean() < 3 for other in others)


def test_the_transparent_samples_are_on_white(shared):
    folder = shared / "images"
    for path in [*folder.glob("pngsuite/tb*.png"), *folder.glob("pillow/transparent.*")]:
        assert pixels(path)[0, 0].tolist() == [255, 255, 255], path


def test_the_deep_and_cmyk_samples(shared):
    folder = shared / "images/pillow"
    for name in ("16bit.cropped.tif", "16bit.MM.cropped.tif"):
        assert (pixels(folder / name).min(), pixels(folder / name).max()) == (291 >> 2, 694 >> 2)
    for name in ("pil_sample_cmyk.jpg", "tiff_strip_cmyk_jpeg.tif"):
        red, green, blue = pixels(folder / name)[1, 3]
        assert red > 200 and green < 50 and blue < 50
