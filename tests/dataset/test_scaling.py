import io

import numpy as np
import pytest
import tifffile
from data_files import noise
from PIL import Image
from pydantic import TypeAdapter

from tailmean import InputError, read_image
from tailmean._core.scale import ORIGINAL, SampleRange, Scale
from tailmean._dataset.pictures.images import decode, decode_file, to_rgb
from tailmean._dataset.pictures.scaling import fit_scale, misfit
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._dataset.pictures.verify import verify

RAMP = np.tile(np.arange(256), (4, 1))


def write(folder, frames):
    names = [f"{i}.tif" for i in range(len(frames))]
    for name, frame in zip(names, frames, strict=True):
        tifffile.imwrite(folder / name, frame)
    return verify(folder, names)


def fitted(folder, frames):
    return fit_scale([found.sample_range for found in write(folder, frames)])


def grey(path, scale):
    return np.asarray(read_image(path, scale))[..., 0].astype(int)


def spot(peak, background=200):
    frame = np.full((128, 128), background, np.uint16)
    frame[60:62, 60:62] = peak
    return frame


def counts(low, high, images=20):
    return [SampleRange("integer", low, high)] * images


def test_a_background_keeps_its_brightness_whatever_the_brightest_spot(tmp_path):
    scale = fitted(tmp_path, [spot(255), spot(1000), spot(4000)])
    pictures = [grey(tmp_path / f"{i}.tif", scale) for i in range(3)]
    assert [picture[0, 0] for picture in pictures] == [200 >> 4] * 3
    assert [picture.max() for picture in pictures] == [255 >> 4, 1000 >> 4, 4000 >> 4]
    assert [grey(tmp_path / f"{i}.tif", ORIGINAL)[0, 0] for i in range(3)] == [200, 50, 12]


def test_temperatures_are_on_one_scale_and_keep_their_fractions(tmp_path):
    frames = [np.float32(27 + (top - 27) * RAMP / 255) for top in (31.5, 32.5)]
    scale = fitted(tmp_path, frames)
    cool, warm = (grey(tmp_path / f"{i}.tif", scale) for i in range(2))
    assert cool.min() == warm.min()
    assert np.ptp(cool) / np.ptp(warm) == pytest.approx(4.5 / 5.5, abs=0.01)
    assert len(np.unique(cool)) > 150
    assert np.abs(grey(tmp_path / "1.tif", None) - RAMP).max() <= 1


def test_hot_pixels_and_one_odd_file_do_not_set_the_scale(tmp_path):
    frames = [np.uint16(RAMP << 4) for _ in range(9)]
    for frame in frames:
        frame[1, 7] = 65535
    scale = fitted(tmp_path, [*frames, np.uint16(RAMP << 8)])
    assert np.array_equal(grey(tmp_path / "0.tif", scale)[0], RAMP[0])
    assert "misfit" not in read_image(tmp_path / "0.tif", scale).info
    assert "clipped" in read_image(tmp_path / "9.tif", scale).info["misfit"]


def test_8_bit_16_bit_and_float_files_of_one_picture_agree(tmp_path):
    scale = fitted(tmp_path, [np.uint8(RAMP), np.uint16(RAMP * 257), np.float32(RAMP / 255)])
    for i in range(3):
        assert np.array_equal(grey(tmp_path / f"{i}.tif", scale), RAMP)
        assert "misfit" not in read_image(tmp_path / f"{i}.tif", scale).info


def test_a_scale_that_would_blacken_a_site_stops_and_names_it():
    domains = ["north"] * 20 + ["south"] * 20
    with pytest.raises(InputError, match=r"'south' run from 0 to 4095.*16 of 256.*different depth"):
        fit_scale(counts(0, 65535) + counts(0, 4095), domains)
    assert fit_scale(counts(0, 65535) + counts(0, 16383), domains).spans[0].white == 2**16
    # One deep file among a site's 8-bit ones is no instrument.
    assert fit_scale(counts(0, 65535) + counts(0, 4095, 1) + [None] * 19, domains)


@pytest.mark.parametrize(
    ("training", "image", "why"),
    [
        (counts(0, 4000), SampleRange("integer", 0, 60000), "clipped"),
        (counts(0, 60000), SampleRange("integer", 0, 4000), "only 16 of the 256"),
        (counts(29000, 31000), SampleRange("integer", 31260, 31300), "clipped"),
        (counts(0, 4000), SampleRange("float", 0, 1), "trained on integer images"),
        ([None], SampleRange("integer", 0, 4000), "trained on 8-bit images"),
        (counts(29000, 31000), None, "It has 8 bits"),
    ],
)
def test_an_image_that_does_not_fit_is_told_why(training, image, why):
    assert why in misfit(image, fit_scale(training))
    assert misfit(image, ORIGINAL) == ""


def test_images_like_those_of_training_fit():
    scale = fit_scale(counts(190, 4000) + counts(190, 210))
    for image in (SampleRange("integer", 195, 210), SampleRange("integer", 100, 4300), None):
        assert misfit(image, scale) == ""


@pytest.mark.parametrize("value", [0, 200, -5, 10**9])
def test_blank_training_images_still_give_a_span(value):
    span = fit_scale(counts(value, value)).spans[0]
    assert span.black <= value < span.white


def test_every_way_in_gives_the_same_picture(tmp_path):
    scale = fitted(tmp_path, [np.uint16(RAMP + 30000), np.uint16(RAMP + 30100)])
    path = tmp_path / "0.tif"
    expected = read_image(path, scale)
    Image.fromarray(np.uint16(RAMP + 30000)).save(tmp_path / "a.png")
    with Image.open(path) as opened:
        pictures = [
            to_rgb(opened, scale),
            to_rgb(Image.fromarray(np.uint16(RAMP + 30000)), scale),
            to_rgb(expected, scale),
            decode(tmp_path / "a.png", scale=scale),
            decode_file(io.BytesIO(path.read_bytes()), "upload", None, scale),
            ImageSource(tmp_path, scale=scale).open("0.tif"),
        ]
    for picture in pictures:
        assert np.array_equal(picture, expected)
        assert "misfit" not in picture.info


def test_a_scale_goes_through_json():
    scale, adapter = fit_scale(counts(29000, 31000)), TypeAdapter(Scale)
    assert {adapter.validate_json(adapter.dump_json(scale))} == {scale}


def test_deep_images_are_copies_only_if_their_values_are_equal(tmp_path):
    first, second = (30000 + noise(seed, (16, 16)).astype(np.uint16) // 8 for seed in (0, 1))
    found = write(tmp_path, [first, second, np.int32(first), spot(0, 200), spot(0, 800)])
    assert found[0].picture == found[2].picture
    assert len({each.picture for each in found}) == 4
    assert found[0].sketch != found[1].sketch


@pytest.mark.parametrize(
    ("samples", "options", "expected"),
    [
        (np.float32([27, 31.5]), {}, [219, 255]),
        (np.float64([27, 32.5]), {}, [27, 32]),
        (np.uint16([0, 65535]), {"photometric": "miniswhite"}, [0, 255]),
        (np.int16([-1000, -600, 1000]), {}, [0, 51, 255]),
        (np.uint8([0, 9]), {"compression": "jpeg2000"}, [0, 9]),
    ],
)
def test_stored_models_see_what_they_were_trained_on(tmp_path, samples, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", samples[None], **options)
    assert grey(tmp_path / "a.tif", ORIGINAL)[0].tolist() == expected
