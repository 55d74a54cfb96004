"""The table that `check --write` saves."""

import csv
import shutil
from itertools import product

import pytest
from data_files import rows, write_images

import tailmean
from tailmean import InputError
from tailmean._dataset.reader import read_dataset

PATHS = [
    f"{split}/{site}/{label}/{site[0]}{split}{k}{len(label)}_{shot}.png"
    for split, site, label, k, shot in product(
        ("train", "test"), ("north", "south"), ("=cat", "nan"), range(4), range(2)
    )
]


def cells(file):
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def save(file, lines):
    with file.open("w", newline="") as opened:
        writer = csv.DictWriter(opened, list(lines[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(lines)


@pytest.fixture
def data(tmp_path):
    return write_images(tmp_path / "data", PATHS)


def test_the_written_table_reads_as_its_data_did(cli, data, tmp_path):
    table = tmp_path / "lists/table.csv"
    assert cli("check", data, "--write", table).status == 0
    assert list(cells(table)[0]) == ["path", "label", "domain", "group", "split"]
    before, after = read_dataset(data), read_dataset(table)
    assert [row[1:] for row in rows(before)] == [row[1:] for row in rows(after)]
    assert before.manifest.groups.max() == 31
    assert before.manifest.groups.tolist() == after.manifest.groups.tolist()
    for column in ("digests", "splits", "group_names"):
        assert getattr(before.manifest, column) == getattr(after.manifest, column)


def test_an_edited_table_is_read_as_it_is_and_never_replaced(data, tmp_path):
    table = tmp_path / "table.csv"
    tailmean.check(data, write=table)
    save(table, [line | {"group": "", "split": "train", "domain": ""} for line in cells(table)])
    manifest = read_dataset(table).manifest
    assert (len(set(manifest.groups)), manifest.splits, manifest.domain_names) == (
        64,
        (),
        ("table",),
    )
    with pytest.raises(InputError, match=r"--write .* has been edited"):
        tailmean.check(data, write=table)


def test_a_reading_in_doubt_is_written_with_its_groups(data, tmp_path):
    for split in ("train", "test"):
        shutil.move(data / split / "north", data / split / "part1")
        shutil.move(data / split / "south", data / split / "part2")
    with pytest.raises(InputError, match=r"(?s)may be no sites.*now lists the images"):
        tailmean.check(data, write=tmp_path / "table.csv")
    found = tailmean.check(tmp_path / "table.csv")
    assert (found["groups"], list(found["domains"])) == (32, ["part1", "part2"])


def test_images_without_labels_are_written_to_be_filled_in(tmp_path):
    data = write_images(tmp_path / "data", [f"P{k}_{i}.png" for k in range(8) for i in range(2)])
    table = tmp_path / "table.csv"
    with pytest.raises(InputError, match="no class folders"):
        tailmean.check(data, write=table)
    save(table, [line | {"label": "ab"[i // 8]} for i, line in enumerate(cells(table))])
    found = tailmean.check(table)
    assert (found["usable"], found["images"], found["groups"]) == (True, 16, 8)
