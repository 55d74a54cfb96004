import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from data_files import kinds, noise, of_kind, rows

from tailmean._core.errors import InputError
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.pictures.images import UnreadableImage
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._dataset.reader import read_dataset, summary

IMAGES = noise(0, (3, 5, 6))


def save(path, **arrays):
    arrays = {"images": IMAGES, "labels": [1, 0, 1], "classes": ["cat", "dog"]} | arrays
    np.savez_compressed(path, **{name: a for name, a in arrays.items() if a is not None})
    return path


def test_domains_mix_sizes_and_colours_and_match_classes_by_name(tmp_path):
    save(tmp_path / "grey.npz")
    save(tmp_path / "rgb.npz", images=noise(1, (3, 8, 8, 3)), classes=["dog", "cat"])
    dataset = read_dataset(tmp_path)
    assert rows(dataset) == [
        ("grey.npz#1", "cat", "grey"),
        ("grey.npz#0", "dog", "grey"),
        ("grey.npz#2", "dog", "grey"),
        ("rgb.npz#0", "cat", "rgb"),
        ("rgb.npz#2", "cat", "rgb"),
        ("rgb.npz#1", "dog", "rgb"),
    ]
    assert kinds(dataset) == set()
    assert rows(read_dataset(tmp_path / "grey.npz")) == rows(dataset)[:3]


def test_rows_of_a_class_keep_the_files_order(tmp_path):
    path = save(tmp_path / "a.npz", images=noise(0, (12, 2, 2)), labels=[0] * 12)
    assert read_dataset(path).manifest.paths == tuple(f"a.npz#{i}" for i in range(12))


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"labels": [[1], [0], [1]]}, ("cat", "dog")),
        ({"labels": [1.0, 0.0, 1.0]}, ("cat", "dog")),
        ({"classes": [b"cat", b"dog"]}, ("cat", "dog")),
        ({"labels": ["dog", "cat", "dog"], "classes": None}, ("cat", "dog")),
        ({"labels": [7, 3, 7], "classes": None}, ("3", "7")),
    ],
)
def test_other_ways_to_store_labels(tmp_path, arrays, expected):
    manifest = read_dataset(save(tmp_path / "a.npz", **arrays)).manifest
    assert (manifest.classes, manifest.paths[0]) == (expected, "a.npz#1")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": None, "x": IMAGES}, "no array 'images', only .*'x'"),
        ({"labels": None}, "no array 'labels'"),
        ({"images": IMAGES / 255}, "float64.*uint8"),
        ({"images": noise(0, (3, 3, 8, 8))}, "channels last"),
        ({"images": IMAGES[:0]}, "no images"),
        ({"labels": [0, 1]}, "one label for each of 3"),
        ({"labels": [0, 2, 1]}, "image 1 has the label 2"),
        ({"labels": [0, 1, -1]}, "image 2 has the label -1"),
        ({"labels": [0, np.nan, 1]}, "image 1 has the label nan"),
        ({"classes": np.array(["cat", "dog"], object)}, "pickled"),
        ({"classes": ["cat", " "]}, "empty name"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, arrays, message):
    with pytest.raises(InputError, match=f"a.npz.*{message}"):
        read_dataset(save(tmp_path / "a.npz", **arrays))


def test_a_file_past_the_limit_is_refused_from_its_header(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 224, 224, 3)}
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("images.npy", "w") as f:
        np.lib.format.write_array_header_1_0(f, header)
    with pytest.raises(InputError, match="past the limit"):
        read_dataset(tmp_path)


def test_damaged_files_are_each_named_once_and_can_be_skipped(tmp_path):
    save(tmp_path / "sound.npz")
    big = save(tmp_path / "cut.npz", images=noise(1, (3, 99, 99))).read_bytes()
    (tmp_path / "cut.npz").write_bytes(big[:-50])
    (tmp_path / "flipped.npz").write_bytes(big[:20_000] + bytes(8) + big[20_008:])
    dataset = read_dataset(tmp_path, Reading(skip_unreadable=True))
    assert [p.path for p in of_kind(dataset, "unreadable")] == ["cut.npz", "flipped.npz"]
    assert dataset.manifest.domain_names == ("sound",)
    assert summary(dataset)["usable"]


def test_the_same_picture_is_found_in_grey_and_in_colour(tmp_path):
    save(tmp_path / "a.npz")
    save(tmp_path / "b.npz", images=np.stack([IMAGES] * 3, axis=-1))
    assert read_dataset(tmp_path).manifest.groups.tolist() == [0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize("budget", [0, IMAGES.nbytes, 2**20])
def test_a_source_gives_the_same_pixels_within_and_beyond_its_budget(tmp_path, budget):
    save(tmp_path / "a.npz")
    save(tmp_path / "b#1.npz", images=np.asfortranarray(IMAGES))
    source = ImageSource(tmp_path, budget)
    paths = [f"{name}.npz#{i}" for i in range(3) for name in ("a", "b#1")]
    with ThreadPoolExecutor(2) as pool:
        for path, image in zip(paths, pool.map(source.open, paths), strict=True):
            assert np.array_equal(image, np.dstack([IMAGES[int(path[-1])]] * 3))
    assert sum(a.nbytes for a in source._arrays.values() if type(a) is np.ndarray) <= budget
    with pytest.raises(UnreadableImage, match="numbered 0 to 2"):
        source.open("a.npz#3")


def test_cifar_and_stl_share_nine_classes(shared):
    found = summary(read_dataset(shared / "objects"))
    cifar, stl = (domain["per_class"] for domain in found["domains"].values())
    assert (found["images"], len(found["classes"])) == (9500, 11)
    assert [name for name in found["classes"] if not (cifar[name] and stl[name])] == [
        "frog",
        "monkey",
    ]
