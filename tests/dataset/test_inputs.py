import numpy as np
import pytest
from data_files import noise, write_images

from tailmean._core.errors import InputError
from tailmean._core.scale import EACH_IMAGE
from tailmean._dataset.inputs import find_site, iter_inputs, start_folder
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.pictures.images import UnreadableImage


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcomes(target):
    """The size of each picture, or why there is none."""
    found = []
    for path, opener in iter_inputs(target):
        try:
            found.append((path, opener(EACH_IMAGE).size))
        except UnreadableImage as error:
            found.append((path, error.cause.split(".")[0]))
    return found


def test_one_file(tmp_path):
    write_images(tmp_path, ["a.png"])
    ((path, opener),) = iter_inputs("a.png")
    assert path == "a.png" and np.array_equal(opener(EACH_IMAGE), noise("a.png"))


def test_a_folder_is_sorted_and_a_bad_file_costs_one_row(tmp_path):
    folder = write_images(tmp_path / "new", ["z.png", "b/c/d/1.JPG", ".hidden/1.png", "._z.png"])
    for name in ("a.jpg", "c.cr2", "cut.npz", "README.md"):
        (folder / name).touch()
    np.savez(folder / "b/rows.npz", images=noise(0, (2, 3, 4)))
    np.savez(folder / "weights.npz", weights=np.zeros(2))
    (folder / "b/loop").symlink_to(folder)
    assert outcomes("new/") == [
        ("new/a.jpg", "the file is empty"),
        ("new/b/c/d/1.JPG", (8, 6)),
        ("new/b/rows.npz#0", (4, 3)),
        ("new/b/rows.npz#1", (4, 3)),
        ("new/c.cr2", "camera RAW is not supported"),
        ("new/cut.npz", "it is truncated, damaged or not an array file (File is not a zip file)"),
        ("new/z.png", (8, 6)),
    ]


@pytest.mark.parametrize("header", ["path", "id;Path;label"])
def test_a_table_needs_no_labels_and_keeps_its_order_and_spelling(tmp_path, header):
    write_images(tmp_path, ["lists/img/b 1.png", "lists/a.png"])
    cells = ["img\\b 1.png", "gone.png", "a.png"]
    lines = cells if header == "path" else [f"1;{cell};" for cell in cells]
    (tmp_path / "lists/t.csv").write_text("\n".join([header, *lines]))
    assert outcomes("lists/t.csv") == list(
        zip(cells, [(8, 6), "no such file", (8, 6)], strict=True)
    )


@pytest.mark.parametrize(
    ("target", "reading", "expected"),
    [
        ("new", Reading(), ["p", "q", "r", "r"]),
        ("new", Reading(group_pattern="^([A-Z])_"), ["A", "A", "B", "B"]),
        ("new/t.csv", Reading(), ["p", "q", "r", "r"]),
        ("new/t.csv", Reading(columns={"group": ""}), [""] * 4),
        ("new/t.csv", Reading(group_pattern="^([A-Z])_"), ["A", "A", "B", "B"]),
    ],
)
def test_each_input_has_the_group_of_its_row_or_its_name(tmp_path, target, reading, expected):
    write_images(tmp_path / "new", ["A_1.png", "A_2.png", "B_1.png", "c.png"])
    (tmp_path / "new/t.csv").write_text("image_id,patient_id\nA_1,p\nA_2,q\nB_1,r\nc,r")
    _, listing = find_site(target, reading)
    assert [entry.group for entry in listing.entries] == expected
    table = listing.table
    assert start_folder(target, table, None) == (tmp_path / "new" if table else tmp_path)


def test_an_array_file_needs_no_labels():
    images = noise(0, (11, 3, 4, 3))
    np.savez("a.npz", images=images)
    paths, openers = zip(*iter_inputs("a.npz"), strict=True)
    assert paths == tuple(f"a.npz#{i}" for i in range(11))
    assert np.array_equal([opener(EACH_IMAGE) for opener in openers], images)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("nowhere", "does not exist"),
        ("", "path is empty"),
        (".", "no images"),
        ("header.csv", "no images"),
        ("gap.csv", "row 3 has no path"),
    ],
)
def test_a_faulty_target_is_refused_before_the_first_row(tmp_path, target, message):
    (tmp_path / "header.csv").write_text("path\n")
    (tmp_path / "gap.csv").write_text("path,id\na.png,1\n,2\n")
    with pytest.raises(InputError, match=message):
        iter_inputs(target)
