from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from tailmean import InputError, read_image
from tailmean._dataset.pictures.scaling import fit_scale
from tailmean._dataset.pictures.verify import verify

RAMP = np.tile(np.arange(256), (8, 1))
# The files on disk. pydicom's own way to list them would download more.
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def scan(samples, bits=None, photometric="MONOCHROME2", **elements):
    dataset = item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(samples, photometric, bits or 8 * samples.itemsize)
    dataset.update(elements)
    return dataset


@pytest.fixture
def shown(tmp_path):
    def first_band(dataset):
        dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
        return np.asarray(read_image(tmp_path / "a.dcm"))[..., 0].astype(int)

    return first_band


@pytest.mark.parametrize("groups", ["Shared", "PerFrame"])
def test_enhanced_files_keep_their_rescale_and_window(shown, groups):
    group = item(
        PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024)],
        FrameVOILUTSequence=[item(WindowCenter=64, WindowWidth=128)],
    )
    dataset = scan(np.uint16(RAMP + 1024), **{f"{groups}FunctionalGroupsSequence": [group]})
    assert np.array_equal(shown(dataset), np.rint(255 * (RAMP / 127).clip(0, 1)))


@pytest.mark.parametrize(("vr", "value"), [("SS", -2000), ("US", 2**16 - 2000)])
def test_padding_is_no_part_of_the_range(shown, vr, value):
    samples = np.int16(RAMP)
    samples[:2] = -2000
    dataset = scan(samples)
    dataset.add_new("PixelPaddingValue", vr, value)
    assert np.array_equal(shown(dataset), samples.clip(0))


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_an_inverse_shape_inverts_once(shown, photometric):
    dataset = scan(np.uint16(16 * RAMP), 12, photometric, PresentationLUTShape="INVERSE")
    assert np.array_equal(shown(dataset), 255 - RAMP)


def test_a_palette_has_the_depth_of_its_table_however_dark_the_image(shown):
    dataset = scan(np.uint8(RAMP // 32), photometric="PALETTE COLOR")
    for colour in ("Red", "Green", "Blue"):
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        table = (np.arange(256) * 257).astype("<u2").tobytes()
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", table)
    assert np.array_equal(shown(dataset), RAMP // 32)


def test_a_long_lookup_table_of_bytes_does_not_wrap(shown):
    table = item()
    table.add_new("LUTDescriptor", "US", [1024, 0, 8])
    table.add_new("LUTData", "US", (np.arange(1024) // 4).tolist())
    dataset = scan(np.uint16(8 * RAMP), VOILUTSequence=[table])
    assert np.array_equal(shown(dataset), (2 * RAMP).clip(0, 255))


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGExtended12Bit, lambda a: imagecodecs.jpeg8_encode(a, 100, bitspersample=12)),
        (uid.JPEGLosslessSV1, lambda a: imagecodecs.ljpeg_encode(a, bitspersample=12)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.HTJ2KLossless, lambda a: imagecodecs.htj2k_encode(a, reversible=True)),
    ],
)
def test_compressed_files_need_no_further_decoder(shown, syntax, encode):
    samples = np.uint16(16 * RAMP)
    dataset = scan(samples, 12, PixelData=encapsulate([bytes(encode(samples))]))
    dataset.file_meta.TransferSyntaxUID = syntax
    assert np.abs(shown(dataset) - RAMP).max() <= 1


def test_a_deflated_file_is_read(shown):
    dataset = scan(np.uint16(16 * RAMP))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert np.array_equal(shown(dataset), RAMP)


@pytest.mark.parametrize("window", [{}, {"WindowCenter": 0.25, "WindowWidth": 0.5}])
def test_float_pixels_are_read(shown, window):
    dataset = scan(np.uint8(RAMP), BitsAllocated=32, **window)
    for keyword in ("PixelData", "BitsStored", "HighBit", "PixelRepresentation"):
        del dataset[keyword]
    dataset.FloatPixelData = (RAMP / 510).astype("<f4").tobytes()
    assert np.array_equal(shown(dataset), RAMP)


@pytest.mark.parametrize(
    "odd",
    [
        {"RescaleSlope": None, "RescaleIntercept": None},
        {"WindowCenter": 0, "WindowWidth": 0},
        {"WindowCenter": 2040.5, "WindowWidth": 4081, "VOILUTFunction": ""},
        {"BitsStored": None, "SamplesPerPixel": None, "PhotometricInterpretation": None},
    ],
)
def test_an_odd_header_does_not_cost_the_picture(shown, odd):
    assert np.array_equal(shown(scan(np.uint16(16 * RAMP), **odd)), RAMP)


def test_an_old_export_without_a_file_header_is_read(tmp_path):
    dataset = scan(np.uint16(16 * RAMP))
    del dataset.file_meta
    dataset.save_as(tmp_path / "a.dcm", implicit_vr=True, little_endian=True)
    assert np.array_equal(np.asarray(read_image(tmp_path / "a.dcm"))[..., 0], RAMP)


def test_video_is_named_and_not_called_damaged(shown):
    dataset = scan(np.uint8(RAMP), PixelData=encapsulate([b"film"]))
    dataset.file_meta.TransferSyntaxUID = uid.MPEG4HP41
    with pytest.raises(InputError, match=r"MPEG-4 .* is not supported"):
        shown(dataset)


def test_files_without_a_window_share_a_scale_for_each_depth(tmp_path):
    files = {"full": (16, 12), "dim": (8, 12), "deeper": (256, 16)}
    for name, (gain, bits) in files.items():
        scan(np.uint16(gain * RAMP), bits).save_as(tmp_path / name, enforce_file_format=True)
    scale = fit_scale([found.sample_range for found in verify(tmp_path, list(files))])
    brightest = [np.max(read_image(tmp_path / name, scale)) for name in files]
    assert brightest == [255, 127, 255]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_sound_sample_of_pydicom_is_read_or_holds_no_image():
    broken = {"MR_truncated", "JPEG2000-embedded-sequence-delimiter", "no_meta"}
    paths = [path for path in sorted(SAMPLES.glob("*.dcm")) if path.stem not in broken]
    assert len(paths) > 50
    for path in paths:
        dataset = pydicom.dcmread(path, force=True)
        if "Rows" in dataset:
            assert read_image(path).size == (dataset.Columns, dataset.Rows)
        else:
            with pytest.raises(InputError, match="holds no image") as caught:
                read_image(path)
            assert "remove" not in caught.value.cause.lower()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "plain", "error"),
    [
        ("MR_small_jpeg_ls_lossless", "MR_small", 0),
        ("MR_small_jp2klossless", "MR_small", 0),
        ("SC_rgb_jpeg_gdcm", "SC_rgb_rle", 0),
        ("SC_rgb_jls_lossy_line", "SC_rgb_rle", 2),
        ("SC_rgb_jls_lossy_sample", "SC_rgb_rle", 2),
        ("badVR", "rtdose", 0),
    ],
)
def test_pydicoms_samples_match_their_plain_versions(name, plain, error):
    first, second = (np.asarray(read_image(SAMPLES / f"{n}.dcm"), int) for n in (name, plain))
    assert np.abs(first - second).max() <= error


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGLosslessSV1, imagecodecs.ljpeg_encode),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode),
    ],
)
def test_a_frame_that_is_larger_than_its_header_says_is_refused(shown, syntax, encode):
    samples = np.uint16(16 * RAMP)
    dataset = scan(samples[:2], PixelData=encapsulate([bytes(encode(samples))]))
    dataset.file_meta.TransferSyntaxUID = syntax
    with pytest.raises(InputError, match="damaged"):
        shown(dataset)
