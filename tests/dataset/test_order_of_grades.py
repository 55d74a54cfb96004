import json

import numpy as np
import pandas as pd
import pytest
import toy
from PIL import Image

import tailmean
from tailmean import InputError
from tailmean._core.job import Fold
from tailmean._core.recipe import Splitting
from tailmean._dataset.reader import read_dataset
from tailmean._dataset.split import make_split

GRADES = ["spot", "across", "down"]


def named(sites, names, **columns):
    paths = sorted(sites.glob("east/*/*"))
    labels = [names[toy.CLASSES.index(path.parent.name)] for path in paths]
    return pd.DataFrame({"path": list(map(str, paths)), "label": labels, **columns})


def notes(found):
    return " ".join(problem["message"] for problem in found["problems"])


def test_check_lists_the_grades_in_their_order_whatever_their_case(sites, cli):
    found = json.loads(cli("check", sites, "--grades", "Spot, ACROSS,down", "--json").out)
    assert (found["task"], found["classes"]) == ("grade", GRADES)
    assert list(found["domains"]["east"]["per_class"]) == GRADES


@pytest.mark.parametrize(
    ("grades", "words"),
    [
        ("spot,down", "no place for the class 'across'.*drop_classes"),
        ("spot,across,down,ring", "No image has the grade 'ring'"),
        ("spot,acros,down", "No image has the grade 'acros'.*no place for the class 'across'"),
        ("spot,across,down,spot", "the class 'spot' more than once"),
        ("spot,across,Spot,down", "more than once, as 'spot', 'Spot'"),
        ("spot across down", "two or more classes with commas"),
        ({"spot", "across", "down"}, "'grades' takes text"),
    ],
)
def test_grades_that_do_not_fit_the_classes_are_refused(sites, grades, words):
    with pytest.raises(InputError, match=words):
        tailmean.check(sites, grades=grades)


def test_several_labels_have_no_order(sites):
    frame = named(sites, ["a", "a|b", "b"])
    with pytest.raises(InputError, match="--grades is for one class an image"):
        tailmean.check(frame, separator="|", grades="a,b")


def test_aliases_and_dropped_classes_come_first(sites):
    for grades in (["spot", "line"], ["spot", "down"]):
        aliases = {"across": "line", "down": "line"}
        assert tailmean.check(sites, grades=grades, aliases=aliases)["classes"] == ["spot", "line"]
    for grades in (["spot", "down"], GRADES):
        manifest = read_dataset(sites, dropped=["across"], grades=grades).manifest
        assert manifest.classes == ("spot", "down")


@pytest.mark.parametrize(
    ("names", "grades"),
    [
        (["9", "10", "8"], "8,9,10"),
        (["1.0", "2.0", "0.0"], range(3)),
        (["01", "02", "00"], np.arange(3)),
        (["1", "2", "0"], [0.0, 1.0, 2.0]),
        (["0", "1", "-1"], [-1, 0, 1]),
    ],
)
def test_a_number_finds_its_class_however_it_is_written(sites, names, grades):
    found = tailmean.check(named(sites, names), grades=grades)
    assert found["classes"] == [names[2], names[0], names[1]]
    assert "--grades" not in notes(found)


@pytest.mark.parametrize(
    ("names", "flag"),
    [(["9", "10", "8"], "--grades 8,9,10"), (["0", "1", "3"], None), (["0", "1", "1"], None)],
)
def test_check_mentions_the_flag_for_three_consecutive_numbers(sites, names, flag):
    found = tailmean.check(named(sites, names))
    assert found["task"] == "class"
    assert flag in notes(found) if flag else "--grades" not in notes(found)


@pytest.mark.parametrize("ordered", [True, False])
def test_an_ordered_column_is_mentioned_and_changes_nothing(sites, ordered):
    frame = named(sites, toy.CLASSES)
    frame["label"] = pd.Categorical(frame["label"], ["unused", *GRADES], ordered=ordered)
    found = tailmean.check(frame)
    assert (found["task"], found["classes"]) == ("class", list(toy.CLASSES))
    assert (f"grades={GRADES}" in notes(found)) == ordered


def test_folders_that_are_named_as_grades_are_no_series_in_doubt(tmp_path):
    for d, domain in enumerate(toy.DOMAINS[:2]):
        for c in range(3):
            (tmp_path / domain / f"r{c}").mkdir(parents=True)
            Image.fromarray(toy.picture(c, d, 0)).save(tmp_path / domain / f"r{c}" / f"{d}{c}.png")
    with pytest.raises(InputError, match="one series"):
        tailmean.check(tmp_path)
    assert tailmean.check(tmp_path, grades="r2,r1,r0")["classes"] == ["r2", "r1", "r0"]


def test_the_order_changes_neither_the_rows_nor_the_split(sites):
    plain, graded = (read_dataset(sites, grades=grades).manifest for grades in ((), GRADES))
    assert plain.paths == graded.paths
    assert [plain.classes[i] for i in plain.labels] == [graded.classes[i] for i in graded.labels]
    fold = Fold(name="train", sources=plain.domain_names, targets=())
    one, other = (make_split(each, fold, Splitting(), 0) for each in (plain, graded))
    assert one.validation.tolist() == other.validation.tolist()
