from itertools import product

import numpy as np
import pytest
from data_files import noise, of_kind
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tailmean._dataset.reader import read_dataset


def photo(seed):
    return Image.fromarray(noise(seed, (6, 6, 3))).resize((96, 96), Image.Resampling.BICUBIC)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    seed=st.integers(0, 1000),
    size=st.tuples(st.integers(48, 200), st.integers(48, 200)),
    turn=st.sampled_from([None, *Image.Transpose]),
    quality=st.integers(50, 95),
)
def test_a_changed_copy_is_reported_and_grouped(tmp_path_factory, seed, size, turn, quality):
    root = tmp_path_factory.mktemp("copies")
    for i in range(8):
        (root / "ab"[i // 4]).mkdir(exist_ok=True)
        photo((seed, i)).save(root / "ab"[i // 4] / f"{i}.png")
    copy = photo((seed, 7)).resize(size)
    (copy if turn is None else copy.transpose(turn)).save(root / "b/8.jpg", quality=quality)
    dataset = read_dataset(root)
    assert [p.path for p in of_kind(dataset, "near_duplicate")] == ["b/7.png", "b/8.jpg"]
    assert dataset.manifest.groups.tolist() == [*range(8), 7]


def test_blank_pictures_are_no_copies_of_each_other(tmp_path):
    for i in range(6):
        (tmp_path / "ab"[i % 2]).mkdir(exist_ok=True)
        Image.fromarray(np.full((20, 20), 100 + i, np.uint8)).save(
            tmp_path / "ab"[i % 2] / f"{i}.png"
        )
    assert not of_kind(read_dataset(tmp_path), "near_duplicate")


@pytest.mark.parametrize(("scenes", "shots"), [(6, 4), (1, 24)])
def test_a_fixed_cameras_shots_are_no_versions_of_each_other(tmp_path, scenes, shots):
    rng = np.random.default_rng(0)
    for scene, label, shot in product(range(scenes), ("pitted", "sound"), range(shots)):
        pixels = np.asarray(photo(scene)) // 2 + rng.normal(60, 3, (96, 96, 3))
        if label == "pitted":
            y, x = rng.integers(0, 94, 2)
            pixels[y : y + 2, x : x + 2] = 0
        (tmp_path / label).mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(
            tmp_path / label / f"{scene * shots + shot}.png"
        )
    dataset = read_dataset(tmp_path)
    (problem,) = dataset.problems
    assert (problem.kind, "--image-size" in problem.message) == ("small_details", True)
    assert len(set(dataset.manifest.groups)) == 48
