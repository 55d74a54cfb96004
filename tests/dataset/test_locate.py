"""A table's cell gives the picture that it means, or no picture."""

import numpy as np
import pytest
from data_files import noise, write_images

from tailmean._core.errors import InputError
from tailmean._core.scale import EACH_IMAGE
from tailmean._dataset.inputs import iter_inputs
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.pictures.images import UnreadableImage


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Which of `files` each row of a table opens, when it is read from the folder `cwd`."""

    def opened(files, table, lines, cwd=".", root=None):
        write_images(tmp_path, files)
        for folder in ((tmp_path / table).parent, tmp_path / cwd):
            folder.mkdir(parents=True, exist_ok=True)
        (tmp_path / table).write_text("\n".join(lines))
        monkeypatch.chdir(tmp_path / cwd)
        reading = Reading(root=root and str(tmp_path / root))
        found = []
        for _, opener in iter_inputs(tmp_path / table, reading):
            try:
                found += [file for file in files if np.array_equal(opener(EACH_IMAGE), noise(file))]
            except UnreadableImage:
                found.append(None)
        return found

    return opened


A, B = "siteA/images/0.png", "siteB/images/0.png"


@pytest.mark.parametrize(
    ("table", "cell", "options"),
    [
        ("t.csv", B, {}),
        ("t.csv", B, {"root": "."}),
        ("siteA/t.csv", B, {}),
        ("siteA/images/t.csv", B, {}),
        ("siteA/t.csv", f"/mnt/{B}", {}),
        ("siteA/images/t.csv", "D:\\siteB\\images\\0.png", {}),
        ("siteB/t.csv", "images/0.png", {"cwd": "siteA"}),
    ],
)
def test_another_folders_picture_is_never_opened(opened, table, cell, options):
    with pytest.raises(InputError, match=r"siteA/images/0\.png' has the same name.*--root"):
        opened([A], table, ["path", cell], **options)


@pytest.mark.parametrize(
    ("table", "cell", "options"),
    [
        ("t.csv", "images/0", {}),
        ("siteA/t.csv", A, {"cwd": "elsewhere"}),
        ("siteA/t.csv", f"/home/ann/{A}", {}),
        ("lists/t.csv", A, {}),
        ("t.csv", B, {"root": "siteA"}),
    ],
)
def test_pictures_that_have_evidently_moved_are_found(opened, table, cell, options):
    assert opened([A], table, ["path", cell], **options) == [A]


def test_a_hash_is_found_in_any_folder(opened):
    file = "img/9f14025af006.png"
    assert opened([file], "t.csv", ["path", "s3://bucket/x/9f14025af006.png"]) == [file]


@pytest.mark.parametrize("other", ["masks", "older"])
def test_a_missing_picture_is_not_made_up_from_another_folder(opened, other):
    files = [*(f"scans/{i}.png" for i in range(4)), f"{other}/0.png", f"{other}/4.png"]
    assert opened(files, "t.csv", ["path", *"01234"]) == [*files[:4], None]


OLD = ["path,label,confidence,agreement,to_label", "images/0.png,a,1,1,true"]


@pytest.mark.parametrize(
    ("files", "table", "cwd"),
    [([A, B], "siteA/p.csv", "siteB"), ([A, B], "p.csv", "siteB"), ([A, B], "p.csv", ".")],
)
def test_predictions_that_fit_two_folders_are_refused(opened, files, table, cwd):
    with pytest.raises(InputError, match="does not say in which folder predict was run"):
        opened(files, table, OLD, cwd)
    assert opened(files, table, OLD, cwd, root="siteB") == [B]


@pytest.mark.parametrize(
    ("table", "cwd"), [("siteB/p.csv", "."), ("out/p.csv", "siteB"), ("p.csv", "out")]
)
def test_predictions_that_fit_one_folder_are_read(opened, table, cwd):
    assert opened([B], table, OLD, cwd) == [B]


def test_predictions_that_name_their_folder_are_read_from_anywhere(opened, tmp_path):
    def lines(*sites):
        return [f"{OLD[0]},relative_to", *(f"{OLD[1]},{tmp_path / site}" for site in sites)]

    assert opened([A, B], "siteA/p.csv", lines("siteB"), "siteA") == [B]
    assert opened([A, B], "siteA/p.csv", lines("siteB", "siteA"), "siteA") == [B, A]
    assert opened([A, B], "siteA/p.csv", lines("moved/siteA"), "siteA") == [A]
    with pytest.raises(InputError, match="may be another picture"):
        opened([A, B], "siteA/p.csv", lines("gone"), "siteA")


def test_predictions_whose_folder_has_lost_its_pictures_get_no_others(opened, tmp_path):
    lines = [f"{OLD[0]},relative_to", *(f"new/{i}.png,a,1,1,true,{tmp_path}" for i in range(2))]
    for root in (None, "."):
        with pytest.raises(InputError, match="may be another picture"):
            opened(["cat/0.png", "dog/1.png"], "p.csv", lines, root=root)


@pytest.mark.parametrize(
    ("file", "cell"),
    [
        ("my leaf (2).png", "/data/upload/1/8f3a12b0-my_leaf_2.png"),
        ("Blätter.png", "/data/upload/1/8f3a12b0-Bl%C3%A4tter.png"),
        ("upload/1/8f3a12b0-Blätter.png", "/data/upload/1/8f3a12b0-Bl%C3%A4tter.png"),
        ("a b.png", "http://labels.example/data/upload/3/8f3a12b0-a_b.png"),
    ],
)
def test_label_studios_renamed_uploads_are_found(opened, file, cell):
    assert opened([file, "other.png"], "t.csv", ["image", cell]) == [file]


def test_two_uploads_of_one_name_are_not_one_file(opened):
    cells = ["/data/upload/1/8f3a12b0-0.png", "/data/upload/1/11111111-0.png"]
    with pytest.raises(InputError, match=r"could each be '0\.png'"):
        opened(["0.png"], "t.csv", ["image", *cells])


def test_images_in_an_archive_or_at_an_address_are_named_as_such(opened, tmp_path):
    with pytest.raises(InputError, match=r"lists addresses.*none is fetched"):
        opened([], "t.csv", ["path", "https://photos.example/0.png"])
    (tmp_path / "train.hdf5").touch()
    with pytest.raises(InputError, match=r"inside 'train\.hdf5' are not read"):
        opened([], "t.csv", ["image_id", "leaf_1"])


@pytest.mark.parametrize(
    ("file", "table", "lines", "root"),
    [
        (A, "siteB.csv", ["path", "images/0.png"], "siteA"),
        ("paris/0.png", "berlin_labels.csv", ["path", "0.png"], "paris"),
        ("siteA/0.png", "t.csv", ["path,domain", "0.png,siteB"], "siteA"),
        ("train/0.png", "test.csv", ["path", "0.png"], "train"),
        ("train_images/0.png", "t.csv", ["path,split", "0.png,test"], "train_images"),
    ],
)
def test_a_folder_that_contradicts_the_table_must_be_named(opened, file, table, lines, root):
    with pytest.raises(InputError, match=f"may be another picture.*--root .*{root}$"):
        opened([file], table, lines)
    assert opened([file], table, lines, root=root) == [file]


@pytest.mark.parametrize("table", ["labels.csv", "siteA_labels.csv", "train.csv"])
def test_a_folder_that_fits_the_tables_name_is_found(opened, table):
    assert opened([A], table, ["path", "0.png"]) == [A]
