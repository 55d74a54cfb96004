import json
import re
import shutil

import numpy as np
import pytest
from data_files import CLEAN, kinds, noise, of_kind, rows, rows_by_folder, write_images
from PIL import Image

from tailmean._core.errors import InputError
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._dataset.reader import read_dataset, require_usable, summary


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path / "data", CLEAN)


def test_the_summary_is_checks_json(root):
    found = json.loads(json.dumps(summary(read_dataset(write_images(root, ["north/ant/1.png"])))))
    assert (found["images"], found["classes"], found["usable"]) == (9, ["ant", "cat", "dog"], True)
    assert found["task"] == "class"
    assert found["domains"]["south"] == {"images": 4, "per_class": {"ant": 0, "cat": 2, "dog": 2}}
    assert set(found["problems"][0]) == {"kind", "path", "message", "severity"}


def test_the_manifest_does_not_depend_on_where_the_data_lies(root, tmp_path):
    here, there = read_dataset(root), read_dataset(shutil.copytree(root, tmp_path / "train/x"))
    assert rows(here) == rows(there)
    assert here.manifest.digests == there.manifest.digests
    assert here.problems == there.problems
    assert here.manifest.groups.tolist() == there.manifest.groups.tolist() == list(range(8))


def test_a_digest_changes_with_its_image_alone(root):
    before = read_dataset(root).manifest.digests
    Image.fromarray(noise("other")).save(root / CLEAN[0])
    after = read_dataset(root).manifest.digests
    assert before[0] != after[0] and before[1:] == after[1:]
    assert all(re.fullmatch("[0-9a-f]{32}", digest) for digest in after)


def test_every_path_opens_through_a_source(root):
    manifest = read_dataset(root).manifest
    source = ImageSource(manifest.root)
    assert all(np.array_equal(source.open(path, 4), noise(path)) for path in manifest.paths)


def test_all_unreadable_files_are_named_and_can_be_skipped(root):
    cut, empty = root / "north/cat/cut.jpg", root / "south/dog/empty.png"
    Image.fromarray(noise(0, (1024, 1024))).save(cut)
    cut.write_bytes(cut.read_bytes()[:-1000])
    empty.touch()
    dataset = read_dataset(root)
    assert not summary(dataset)["usable"]
    with pytest.raises(InputError, match=r"(?s)cut\.jpg.*truncated.*empty\.png.*--skip-unreadable"):
        require_usable(dataset)

    skipped = read_dataset(root, Reading(skip_unreadable=True))
    require_usable(skipped)
    assert rows(skipped) == rows(dataset) == rows_by_folder(CLEAN)
    assert [problem.severity for problem in of_kind(skipped, "unreadable")] == ["warning"] * 2


def test_one_class_can_be_evaluated_but_not_trained_on(tmp_path):
    dataset = read_dataset(write_images(tmp_path, ["cat/1.png"]))
    with pytest.raises(InputError, match="at least two classes"):
        require_usable(dataset)
    require_usable(dataset, ignore=("too_few_classes",))


def test_no_readable_image_is_never_usable(root):
    for path in CLEAN:
        (root / path).write_bytes(b"")
    dataset = read_dataset(root, Reading(skip_unreadable=True))
    assert (summary(dataset)["images"], summary(dataset)["usable"]) == (0, False)
    with pytest.raises(InputError, match="No image"):
        require_usable(dataset, ignore=("too_few_classes",))


@pytest.mark.parametrize(
    ("copy", "kind", "severity"),
    [
        ("south/cat/copy.png", "leak", "warning"),
        ("north/dog/copy.png", "conflicting_labels", "warning"),
        ("north/cat/copy.png", "duplicate", "note"),
        ("south/cat/copy.bmp", "leak", "warning"),
    ],
)
def test_the_same_picture_is_reported_and_forms_one_group(root, copy, kind, severity):
    Image.fromarray(noise(CLEAN[0])).save(root / copy)
    dataset = read_dataset(root)
    assert kinds(dataset) == {kind}
    (problem,) = of_kind(dataset, kind)
    assert problem.severity == severity and CLEAN[0] in problem.message and copy in problem.message
    manifest = dataset.manifest
    assert [manifest.paths[i] for i in np.flatnonzero(manifest.groups == 0)] == [CLEAN[0], copy]
    assert len(set(manifest.groups)) == 8


def test_small_and_unequal_data_is_usable_with_warnings(tmp_path):
    paths = [f"north/cat/{i}.png" for i in range(32)] + ["south/cat/1.png", "south/dog/1.png"]
    dataset = read_dataset(write_images(tmp_path, paths))
    require_usable(dataset)
    assert {(problem.kind, problem.path) for problem in dataset.problems} == {
        ("missing_class", "north"),
        ("small_domain", "south"),
        ("small_class", "dog"),
        ("imbalance", "dog"),
    }


def test_aliases_apply_before_rows_are_ordered(root):
    (root / "south/dog").rename(root / "south/beagle")
    dataset = read_dataset(root, aliases={"beagle": "dog"})
    assert dataset.manifest.labels.tolist() == [0, 0, 1, 1] * 2
    assert kinds(dataset) == {"reading"}


def test_progress_rises_to_the_total(tmp_path):
    write_images(tmp_path, [f"{label}/{i}.png" for label in "ab" for i in range(20)])
    calls = []
    read_dataset(tmp_path, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls) and len(calls) > 1 and calls[-1] == (40, 40)


@pytest.mark.parametrize(
    ("name", "message"), [("nowhere", "does not exist"), (CLEAN[0], "not a labelled data set")]
)
def test_what_is_not_a_data_set_is_refused(root, name, message):
    with pytest.raises(InputError, match=message):
        read_dataset(root / name)


@pytest.mark.parametrize(
    ("folders", "marks", "splits"),
    [
        (["test", "val"], (2, 1, 2, 1), (2, 0, 2, 0)),
        (["test"], (2, 2), ()),
        (["."], (), ()),
    ],
)
def test_the_users_marks_are_kept_as_declared(tmp_path, folders, marks, splits):
    write_images(tmp_path, [f"{folder}/{label}/1.png" for folder in folders for label in "abc"])
    dataset = read_dataset(tmp_path, dropped=["c"])
    assert (dataset.marks, dataset.manifest.splits) == (marks, splits)


def test_a_dropped_class_is_neither_opened_nor_complained_about(root):
    (root / "north/ant").mkdir()
    (root / "north/ant/empty.png").touch()
    dataset = read_dataset(root, dropped=["Ant"])
    assert rows(dataset) == rows_by_folder(CLEAN)
    assert kinds(dataset) == {"left_out"}
