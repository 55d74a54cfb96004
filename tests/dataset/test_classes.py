import pytest
from data_files import CLEAN, kinds, of_kind, rows, rows_by_folder, write_images

from tailmean._dataset.reader import read_dataset


def read(root, classes, **options):
    return read_dataset(write_images(root, [f"{name}/1.png" for name in classes]), **options)


@pytest.mark.parametrize(
    "name", ["no_label", "Unlabeled", "_unlabelled", "not labeled", "to_label"]
)
def test_a_folder_of_unlabelled_images_is_no_class(tmp_path, name):
    dataset = read_dataset(write_images(tmp_path, [*CLEAN, f"north/{name}/1.png"]))
    assert rows(dataset) == rows_by_folder(CLEAN)
    assert kinds(dataset) == {"unlabelled"}
    assert name in of_kind(dataset, "unlabelled")[0].message


@pytest.mark.parametrize("classes", [("label_ok", "no_label"), ("none", "other", "unknown")])
def test_classes_that_only_sound_unlabelled_stay(tmp_path, classes):
    assert read(tmp_path, classes).manifest.classes == classes


def test_an_alias_keeps_a_class_that_sounds_unlabelled(tmp_path):
    dataset = read(tmp_path, ["no_label", "sound"], aliases={"no_label": "no_label"})
    assert dataset.manifest.classes == ("no_label", "sound")


def test_names_that_a_spreadsheet_rewrites_are_named_once(tmp_path):
    rewritten = ["03", "2.10", "4-5", "7E2", "MAR1", "1234567890123456"]
    kept = ["0", "0.5", "10", "2.1", "cat", "may", "20-29x", "40-49"]
    (problem,) = of_kind(read(tmp_path, rewritten + kept), "class_name")
    assert [name for name in rewritten + kept if f"'{name}'" in problem.message] == rewritten
