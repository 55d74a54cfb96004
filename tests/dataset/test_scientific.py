import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from data_files import kinds, noise, of_kind
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

import tailmean
from tailmean import InputError
from tailmean._dataset.reader import read_dataset

SEEDED = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def dicom(path, samples, photometric="MONOCHROME2", **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = uid.SecondaryCaptureImageStorage
    file.set_pixel_data(samples, photometric, 8 * samples.itemsize)
    file.update(tags)
    path.parent.mkdir(exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


@SEEDED
@given(centre=st.integers(-600, 900), width=st.integers(2, 1500), inverted=st.booleans())
def test_dicom_is_windowed_as_its_standard_says(tmp_path_factory, centre, width, inverted):
    stored = np.arange(0, 4000, 40, dtype=np.uint16).reshape(10, 10)
    tags = {
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "WindowCenter": [centre, 0],
        "WindowWidth": [width, 9],
    }
    kind = f"MONOCHROME{2 - inverted}"
    picture = tailmean.read_image(
        dicom(tmp_path_factory.getbasetemp() / "ct", stored, kind, **tags)
    )
    shown = ((stored - 1024.0 - (centre - 0.5)) / (width - 1) + 0.5).clip(0, 1)
    np.testing.assert_allclose(
        np.asarray(picture)[..., 0], 255 * np.abs(inverted - shown), atol=0.51
    )


def test_a_dicom_patient_is_a_group_and_further_frames_are_named(tmp_path):
    for i, patient in enumerate("ppqr"):
        samples = noise(i, (3, 8, 8) if patient == "r" else (8, 8))
        dicom(tmp_path / "ab"[i // 2] / f"IM{i}", samples, PatientID=patient)
    dataset = read_dataset(tmp_path)
    assert dataset.manifest.groups.tolist() == [0, 0, 1, 2]
    assert of_kind(dataset, "left_out")[0].path == "b/IM3"
    np.testing.assert_array_equal(
        np.asarray(tailmean.read_image(tmp_path / "a/IM0"))[..., 0], noise(0, (8, 8))
    )


@SEEDED
@given(seed=st.integers(0, 99), planar=st.booleans(), bands=st.sampled_from([3, 4]))
def test_a_float_tiff_keeps_its_colours(tmp_path_factory, seed, planar, bands):
    pixels, path = noise(seed, (6, 8, bands)), tmp_path_factory.getbasetemp() / "float.tif"
    samples = (pixels.transpose(2, 0, 1) if planar else pixels) / np.float32(255)
    tifffile.imwrite(
        path, samples, photometric="rgb", planarconfig="separate" if planar else "contig"
    )
    np.testing.assert_allclose(tailmean.read_image(path), pixels[..., :3].astype(int), atol=1)


def test_no_band_or_page_is_dropped_without_a_word(tmp_path, cnn_run, capsys):
    for name in "ab":
        (tmp_path / name).mkdir()
    tifffile.imwrite(
        tmp_path / "a/nir.tif", noise(0, (9, 9, 4)), photometric="rgb", extrasamples=[2]
    )
    tifffile.imwrite(tmp_path / "b/stack.tif", noise(1, (5, 9, 9)), photometric="minisblack")
    assert kinds(read_dataset(tmp_path)) == {"left_out"}
    np.testing.assert_array_equal(
        tailmean.read_image(tmp_path / "a/nir.tif"), noise(0, (9, 9, 4))[..., :3]
    )
    tailmean.load(cnn_run).predict(tmp_path)
    assert capsys.readouterr().err.count("1 of the files have") == 2
    tifffile.imwrite(
        tmp_path / "13.tif", noise(2, (9, 9, 13)), photometric="minisblack", planarconfig="contig"
    )
    with pytest.raises(InputError, match="has 13 bands"):
        tailmean.read_image(tmp_path / "13.tif")


def heic(path, seed=0, turn=1):
    picture, exif = Image.fromarray(noise(seed, (2, 3, 3))).resize((96, 64)), Image.Exif()
    exif[0x0112] = turn
    pillow_heif.encode(
        "RGB", picture.size, picture.tobytes(), path, quality=95, exif=exif.tobytes()
    )
    return picture


@settings(SEEDED, max_examples=5)
@given(seed=st.integers(0, 99), turned=st.booleans())
def test_a_heic_photo_is_read_upright(tmp_path_factory, seed, turned):
    path = tmp_path_factory.getbasetemp() / "photo.HEIC"
    picture = heic(path, seed, 6 if turned else 1)
    expected = np.rot90(picture, -turned).astype(int)
    assert np.abs(np.asarray(tailmean.read_image(path)) - expected).mean() < 3


WRITERS = {
    "dcm": lambda path: dicom(path, noise(0, (64, 96))),
    "tif": lambda path: tifffile.imwrite(path, noise(0, (64, 96, 3)) / 255, photometric="rgb"),
    "heic": heic,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_an_image_past_the_limit_or_cut_short_is_refused(tmp_path, monkeypatch, suffix):
    WRITERS[suffix](path := tmp_path / f"a.{suffix}")
    with monkeypatch.context() as patch:
        patch.setattr("tailmean._dataset.pictures.images.MAX_PIXELS", 1000)
        with pytest.raises(InputError, match="96 x 64 pixels is past the limit"):
            tailmean.read_image(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated or damaged"):
        tailmean.read_image(path)
