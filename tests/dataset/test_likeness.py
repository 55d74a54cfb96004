import numpy as np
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
