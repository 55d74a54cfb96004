"""Folders and domains that the user has set apart for testing."""

import pytest
from data_files import CLEAN, kinds, write_images

import tailmean
from tailmean import InputError
from tailmean._core.manifest import TEST
from tailmean._dataset.folds import make_folds
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.reader import read_dataset


def write(root, *folders):
    return write_images(root, [f"{f}/{c}/{i}.png" for f in folders for c in "ab" for i in range(5)])


def folders_for_testing(dataset):
    marked = zip(dataset.manifest.paths, dataset.marks, strict=True)
    return {path.split("/")[0] for path, mark in marked if mark == TEST}


@pytest.mark.parametrize(
    "name", ["external_test", "Test-External", "internal test set", "external_validation"]
)
def test_an_external_test_folder_is_a_test_split(tmp_path, name):
    dataset = read_dataset(write(tmp_path, "train", "val", name))
    assert (folders_for_testing(dataset), len(dataset.manifest.domain_names)) == ({name}, 1)


@pytest.mark.parametrize(
    ("sources", "tests"),
    [
        (("north", "south"), ("external_test",)),
        (("north", "south"), ("external_test", "internal_test")),
        (("north", "south"), ("Test Set 2", "test2", "test_2023", "test_external_site")),
        (("seg_train",), ("seg_test",)),
    ],
)
def test_a_domain_named_like_a_test_set_is_never_trained_on(tmp_path, sources, tests):
    dataset = read_dataset(write(tmp_path, *sources, *tests))
    (fold,) = make_folds("train", dataset.manifest, 1)
    assert (fold.sources, fold.targets) == (sources, tests)
    assert kinds(dataset) == {"own_split"}


def test_an_empty_split_column_turns_the_marks_of_folders_off(tmp_path):
    everything = Reading(columns={"split": ""})
    assert read_dataset(write(tmp_path / "a", "train", "test"), everything).marks == ()
    assert read_dataset(write(tmp_path / "b", "north", "test"), everything).marks == ()
    assert read_dataset(write_images(tmp_path / "c", CLEAN), everything).marks == ()


def test_data_that_is_all_test_is_not_trained_on(tmp_path):
    data = write(tmp_path / "data", "test")
    result = tailmean.check(data)
    assert (result["usable"], result["problems"][0]["kind"]) == (False, "only_test")
    with pytest.raises(InputError, match="marked as test"):
        tailmean.train(data, tmp_path / "run")


def test_a_validation_domain_beside_a_training_one_is_not_trained_on(tmp_path):
    data = write(tmp_path, "seg_train", "seg_val")
    assert kinds(read_dataset(data, Reading(columns={"split": ""}))) == set()
    result = tailmean.check(data)
    assert (result["usable"], result["problems"][0]["kind"]) == (False, "cannot_split")


@pytest.mark.parametrize("name", ["list.csv", "test.csv"])
@pytest.mark.parametrize("other", ["test", "images"])
def test_a_tables_images_in_a_test_folder_are_marked(tmp_path, name, other):
    write_images(tmp_path, ["test/0.png", f"{other}/1.png"])
    (tmp_path / name).write_text(f"path,label\ntest/0.png,a\n{other}/1.png,b")
    assert folders_for_testing(read_dataset(tmp_path / name)) == {"test"}
