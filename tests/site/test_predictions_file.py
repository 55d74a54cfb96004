import csv
import shutil

from new_sites import fill_in
from PIL import Image
from toy import picture

import tailmean
from tailmean._api.data import labelled
from tailmean._core.scale import EACH_IMAGE
from tailmean._dataset.listing.entries import Reading


def rows_of(file):
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def write_images(folder, first):
    folder.mkdir(parents=True)
    for i in range(4):
        Image.fromarray(picture(i % 2, 2, first + i)).save(folder / f"p{i // 2}_{i}.png")


def test_a_file_written_from_another_folder_opens_the_pictures_that_were_predicted(
    cnn_run, tmp_path, monkeypatch
):
    write_images(tmp_path / "siteA/images", 100)
    write_images(tmp_path / "siteB/images", 200)
    monkeypatch.chdir(tmp_path / "siteB")
    tailmean.predict(cnn_run, "images", tmp_path / "siteA/out.csv", to_label=4)
    fill_in(tmp_path / "siteA/out.csv", lambda row: "down")
    monkeypatch.chdir(tmp_path / "siteA")
    manifest = labelled("out.csv", None, Reading(), EACH_IMAGE).manifest
    files = {(manifest.root / path).resolve() for path in manifest.paths}
    assert files == set((tmp_path / "siteB/images").resolve().iterdir())


def test_a_file_that_moves_with_its_images_still_finds_them(cnn_run, tmp_path, monkeypatch):
    write_images(tmp_path / "here/images", 100)
    monkeypatch.chdir(tmp_path / "here")
    tailmean.predict(cnn_run, "images", "out.csv", to_label=4)
    fill_in(tmp_path / "here/out.csv", lambda row: "down")
    monkeypatch.chdir(tmp_path)
    there = shutil.move(tmp_path / "here", tmp_path / "there")
    assert len(labelled(there / "out.csv", None, Reading(), EACH_IMAGE).manifest) == 4


def test_a_patterns_groups_are_written_and_read_back(cnn_run, tmp_path):
    write_images(tmp_path / "images", 100)
    out = tmp_path / "out.csv"
    tailmean.predict(cnn_run, tmp_path / "images", out, to_label=4, group_pattern=r"^(p\d)_")
    assert [row["group"] for row in rows_of(out)] == ["p0", "p0", "p1", "p1"]
    fill_in(out, lambda row: "down")
    assert set(labelled(out, None, Reading(), EACH_IMAGE).group_names.values()) == {"p0", "p1"}


def test_ids_in_names_are_groups_without_a_flag(cnn_run, tmp_path, capsys):
    (tmp_path / "site").mkdir()
    for i in range(16):
        Image.fromarray(picture(i % 3, 0, 100 + i)).save(tmp_path / f"site/kuh{i // 2}_{i:02}.png")
    out = tmp_path / "out.csv"
    tailmean.predict(cnn_run, tmp_path / "site", out, to_label=4)
    assert "8 groups by a part of their names" in capsys.readouterr().err
    assert [row["group"] for row in rows_of(out)] == [f"kuh{i // 2}" for i in range(16)]
