"""How the problems of a data set are told."""

import shutil

import pytest
from data_files import write_images

import tailmean
from tailmean._api.data import usable
from tailmean._core.recipe import Naming
from tailmean._dataset.listing.entries import Reading


@pytest.fixture
def data(tmp_path):
    """Twelve small classes, and nine pictures that are in both domains."""
    write_images(
        tmp_path, [f"{d}/class{c}/{i}.png" for d in "xy" for c in range(12) for i in (0, 1)]
    )
    for number in range(9):
        shutil.copy(tmp_path / f"x/class{number}/0.png", tmp_path / f"y/class{number}/0.png")
    return tmp_path


def assert_told_once(text):
    lines = [line for line in text.splitlines() if line.startswith("Warning")]
    assert len(lines) == 3
    assert "same picture" in lines[0]
    assert "9 of this kind" in text and "12 of this kind" in text and "'class1'" in text


def test_check_says_each_kind_once_and_the_gravest_first(cli, data):
    assert_told_once(cli("check", data).out)
    listed = [problem["kind"] for problem in tailmean.check(data)["problems"]]
    assert listed[:10] == ["leak"] * 9 + ["small_domain"]


def test_train_says_them_as_check_does(data, capsys):
    usable(data, Naming(), Reading())
    assert_told_once(capsys.readouterr().err)


def test_unreadable_files_are_counted_and_each_keeps_its_cause(cli, data):
    for number in range(30):
        (data / f"x/class0/empty{number:02}.png").touch()
    shown = cli("check", data).out
    assert shown.count("Error: ") == 1
    assert "30 of this kind" in shown and "Cannot read 'x/class0/empty01.png'" in shown
