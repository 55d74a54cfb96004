"""What data frames and Hugging Face's data sets hold outside their plain columns."""

from pathlib import Path

import datasets
import pandas as pd
import pytest
from data_files import write_images

import tailmean
from tailmean import InputError


@pytest.fixture
def frame(tmp_path):
    paths = [f"{i:02}.png" for i in range(24)]
    write_images(tmp_path, paths)
    rows = [(str(tmp_path / p), "ab"[i // 12], f"A{i // 4}") for i, p in enumerate(paths)]
    return pd.DataFrame(rows, columns=["path", "label", "patient_id"])


@pytest.fixture
def embedded(frame):
    names = [f"{patient}_{i}.png" for i, patient in enumerate(frame.patient_id)]
    images = [
        {"bytes": Path(path).read_bytes(), "path": name}
        for path, name in zip(frame.path, names, strict=True)
    ]
    dataset = datasets.Dataset.from_dict({"image": images, "label": list(frame.label)})
    return dataset.cast_column("image", datasets.Image())


@pytest.mark.parametrize("title", ["path", "patient_id"])
def test_an_index_is_a_column(frame, title):
    assert tailmean.check(frame.set_index(title))["groups"] == 6


def test_a_split_in_the_index_is_kept(frame):
    parts = pd.concat({"train": frame[:20], "test": frame[20:]}, names=["split", None])
    assert any("20 train, 4 test" in p["message"] for p in tailmean.check(parts)["problems"])


def test_text_as_bytes_is_text(frame):
    assert tailmean.check(frame.assign(patient_id=frame.patient_id.map(str.encode)))["groups"] == 6


def test_minus_one_is_questioned(frame):
    with pytest.raises(InputError, match="is -1"):
        tailmean.check(frame.assign(label=[-1, 0, 1] * 8))


@pytest.mark.parametrize("pattern", [None, r"^(A\d)_"])
def test_embedded_files_keep_their_names(embedded, pattern):
    assert tailmean.check(embedded, group_pattern=pattern)["groups"] == 6


def test_a_transform_is_not_passed_over(embedded):
    with pytest.raises(InputError, match="has a transform"):
        tailmean.check(embedded.with_transform(lambda batch: batch))


def test_pictures_in_an_archive_are_named_as_such():
    cell = {"bytes": None, "path": "zip://a/0.png::pictures.zip"}
    with pytest.raises(InputError, match="lie in an archive"):
        tailmean.check(pd.DataFrame({"image": [cell], "label": ["a"]}))
