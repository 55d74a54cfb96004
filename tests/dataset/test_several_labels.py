"""Several labels for an image, in each of the forms that people save them in."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from data_files import noise, of_kind, write_images
from table_files import suggested

import tailmean
from tailmean._core.errors import InputError
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.reader import read_dataset

AB = {"labels": ["a", "b"]}
FOUR = ["10", "11", "01", "00"]
"""The truths of `a` and `b` in the images 0 to 3 of most tables here."""


@pytest.fixture
def write(tmp_path):
    def write(header, *rows, name="t.csv"):
        """Row N is the image `N.png`, unless it names another."""
        lines = [row if ".png" in row else f"{i}.png,{row}" for i, row in enumerate(rows)]
        write_images(tmp_path, {line.split(",")[0] for line in lines})
        (tmp_path / name).write_text("\n".join([f"path,{header}", *lines]), "utf-8")
        return tmp_path / name

    return write


def read(data, *, aliases=None, dropped=(), **reading):
    return read_dataset(data, Reading(**reading), aliases=aliases, dropped=dropped)


def truths(dataset):
    assert dataset.manifest.task == "labels"
    return ["".join("01?"[truth] for truth in row) for row in dataset.manifest.labels]


def messages(dataset, kind):
    return " ".join(problem.message for problem in of_kind(dataset, kind))


def answers(table, **options):
    """What `check` gives for each command that its stop suggests."""
    with pytest.raises(InputError) as stop:
        tailmean.check(table, **options)
    return [call() for call in suggested(stop.value)]


def present(result):
    return next(iter(result["domains"].values()))["per_class"]


@pytest.mark.parametrize(
    ("yes", "no", "unknown"),
    [
        ("1", "0", "?"),
        ("1.0", "0.0", "-1.0"),
        ('"1,0"', '"0,0"', '"-1,0"'),
        ("TRUE", "False", "-1"),
        ("Yes", "NO", "−1"),
    ],
)
def test_columns_are_read_however_their_truths_are_spelt(write, yes, no, unknown):
    rows = f"{yes},{no}", f"{yes},{yes}", f"{no},{no}", f"{unknown},{yes}"
    dataset = read(write("A,B", *rows), **AB)
    assert (dataset.manifest.classes, truths(dataset)) == (("a", "b"), ["10", "11", "00", "?1"])


def test_the_labels_are_those_that_are_named_in_that_order(write):
    table = write("photo,group,Pleural Effusion,train", "1,0,0,1", "1,1,1,0", "0,0,1,0")
    dataset = read(table, labels=["pleural_effusion", "group", "photo", "train"])
    assert dataset.manifest.classes == ("pleural_effusion", "group", "photo", "train")
    assert truths(dataset) == ["0011", "1110", "1000"]
    assert (dataset.manifest.groups.tolist(), dataset.marks) == ([0, 1, 2], ())


def test_a_workbooks_booleans_are_found_below_a_title_on_another_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    page = book.create_sheet()
    for row in (["Findings"], ["path", "a", "b"], ["0.png", True, False], ["1.png", -1, 1.0]):
        page.append(row)
    book.save(write_images(tmp_path, ["0.png", "1.png"]) / "t.xlsx")
    assert truths(read(tmp_path / "t.xlsx", **AB)) == ["10", "?1"]


@pytest.mark.parametrize(
    ("rows", "absent", "unknown"),
    [
        (["1.0,", "-1.0,1.0", "0.0,0.0", ","], ["10", "?1", "00", "00"], ["1?", "?1", "00"]),
        (["1,", "1,1", "NA,1"], ["10", "11", "01"], ["1?", "11", "?1"]),
    ],
)
def test_a_blank_is_asked_about(write, rows, absent, unknown):
    table = write("a,b", *rows)
    assert [result["images"] for result in answers(table, **AB)] == [len(absent), len(unknown)]
    assert truths(read(table, **AB, blank="absent")) == absent
    assert truths(read(table, **AB, blank="unknown")) == unknown


def test_an_image_of_which_nothing_is_known_is_left_out_with_a_warning(write):
    dataset = read(write("a,b", "1,0", "?,-1", "0,1"), **AB)
    assert dataset.manifest.paths == ("0.png", "2.png")
    assert "'1.png'" in messages(dataset, "unlabelled")


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["a", "a|b", "b", ""], {"separator": "|"}),
        (["a|", " B | a |a", "b", "nan"], {"separator": "|"}),
        (["a", "a + b", "b", ""], {"separator": "+"}),
        (["a", "a  b", "b", ""], {"separator": " "}),
        (["a", '"b, a"', "b", "No Finding"], AB),
        (["a", "a|b", "b", "No Finding"], {"separator": "|", "dropped": ["no finding"]}),
        (["['a']", "\"['a', 'b']\"", "['b']", "[]"], {}),
        (["[a]", r'"[""\u0061"", ""b""]"', "[b]", "[null]"], {}),
        (["[a]", '"[a, b]"', "\"('b',)\"", "[]"], {}),
        (["['a']", "['a' 'b']", "['b']", ""], {"blank": "absent"}),
        (["a", '"{""choices"": [""a"", ""b""]}"', "b", ""], {"blank": "absent"}),
    ],
)
def test_several_labels_in_one_cell(write, cells, options):
    dataset = read(write("label", *cells), **options)
    assert (dataset.manifest.classes, truths(dataset)) == (("a", "b"), FOUR)


@pytest.mark.parametrize("form", ["[{} {}]", "[{}. {}.]", '"[{}, {}]"'])
def test_lists_of_zeros_and_ones_are_no_names(write, form):
    dataset = read(write("label", *(form.format(*row) for row in FOUR)))
    assert (dataset.manifest.classes, truths(dataset)) == (("0", "1"), FOUR)


def test_a_question_mark_in_a_cell_leaves_the_other_labels_unknown(write):
    table = write("label", "a|?", "b", "?", "")
    assert truths(read(table, separator="|")) == ["1?", "01", "00"]
    assert truths(read(table, separator="|", blank="unknown")) == ["1?", "01"]


def test_a_label_that_says_none_is_a_label_until_it_is_left_out(write):
    dataset = read(write("label", "a", "a|b", "b", "No Finding"), separator="|")
    assert dataset.manifest.classes == ("a", "b", "No Finding")
    assert messages(dataset, "class_name").endswith("leave it out with --labels a,b")


def task(number, *annotations):
    results = [[{"from_name": "tags", "value": {"choices": c}}] if c else [] for c in annotations]
    return {"data": {"image": f"{number}.png"}, "annotations": [{"result": r} for r in results]}


@pytest.fixture
def records(tmp_path):
    def records(*items):
        write_images(tmp_path, [f"{i}.png" for i in range(len(items))])
        (tmp_path / "t.json").write_text(json.dumps(items))
        return tmp_path / "t.json"

    return records


def test_label_studios_choices_need_no_flag(records):
    done = task(0, ["a"]), task(1, ["a", "b"], ["b", "a"]), task(2, ["b"]), task(3, [])
    assert truths(read(records(*done))) == FOUR
    assert [result["images"] for result in answers(records(*done, task(4)))] == [5, 4]
    short = ["a", {"choices": ["a", "b"]}, "b"]
    table = records(*({"image": f"{i}.png", "choice": c, "id": i} for i, c in enumerate(short)))
    assert truths(read(table)) == FOUR[:3]


def test_two_opinions_are_not_two_labels(records):
    with pytest.raises(InputError, match="annotators of task 1 disagree: 'a', 'b'"):
        read(records(task(0, ["a"], ["b"]), task(1, ["b"])))


LONG = ["0.png,a,", "1.png,a,p", "2.png,b,", "1.png,b,", "3.png,,"]


def test_an_image_has_the_labels_of_all_its_rows(write):
    dataset = read(write("label,group", *LONG), **AB)
    assert (truths(dataset), dataset.group_names) == (FOUR, {"1.png": "p"})
    with pytest.raises(InputError, match=r"rows 3 and 7 give the image '1\.png' different groups"):
        read(write("label,group", *LONG, "1.png,a,q"), **AB)
    dataset = read(write("label,seen", "0.png,a,1", "0.png,b,0", "1.png,b,1"), **AB)
    assert "whatever it has under 'seen'" in messages(dataset, "unexplained")


@pytest.mark.parametrize(
    ("header", "rows", "counts"),
    [
        ("a,b", ["1,0", "1,1", "0,0"], {"a": 2, "b": 1}),
        ('"a, c",b', ["yes,no", "?,yes", "no,no"], {"a, c": 1, "b": 1}),
        ("label", ["a", "a|b", "b"], {"a": 2, "b": 2}),
        ("label", ["a", "a b", "b", "b c", "a c"], {"a": 3, "b": 3, "c": 2}),
        ("label", ["a", '"a,b"', "b"], {"a": 2, "b": 2}),
        ("label", ["3.png,a", *(f"{i}.png,{c}" for i in range(3) for c in "ab")], {"a": 4, "b": 3}),
    ],
)
def test_evident_labels_stop_with_the_command_that_reads_them(write, header, rows, counts):
    several, *others = answers(write(header, *rows))
    assert (several["task"], present(several)) == ("labels", counts)
    assert [other["task"] for other in others] == ["class"] * (header == "label")


def test_names_of_several_words_are_no_lists(write):
    names = [
        f"{colour} {fruit}" for colour in ("red", "green", "pale") for fruit in ("fig", "pear")
    ]
    assert len(read(write("label", *names)).manifest.classes) == 6


def test_a_table_of_labels_beside_folders_of_sites_is_not_passed_over(write, tmp_path):
    paths = [f"{site}/{site}{i}.png,{site}" for site in ("north", "south") for i in range(3)]
    write(
        "domain,a,b",
        *(f"{path},{row}" for path, row in zip(paths, ["1,0", "1,1", "0,1"] * 2, strict=True)),
    )
    assert [result["task"] for result in answers(tmp_path)] == ["labels", "class"]
    assert read(tmp_path, **AB).manifest.domain_names == ("north", "south")


def test_roboflows_tables_are_read_together(write, tmp_path):
    for split, rows in (("train", ["1,0", "1,1", "0,1"]), ("test", ["0,1"])):
        write_images(tmp_path / split, [f"{i}.png" for i in range(len(rows))])
        lines = [f"{i}.png,{row}" for i, row in enumerate(rows)]
        (tmp_path / split / "_classes.csv").write_text("\n".join(["filename,a,b", *lines]))
    with pytest.raises(InputError, match="--labels a,b"):
        read(tmp_path)
    dataset = read(tmp_path, **AB)
    assert (truths(dataset), dataset.marks) == (["01", "10", "11", "01"], (2, 0, 0, 0))


@pytest.mark.parametrize(
    ("header", "rows", "options", "message"),
    [
        ("a,b", ["1,0", "2,1"], AB, "row 3 has '2' under 'a'"),
        ("a,c", ["1,0"], AB, "no column of zeros and ones for 'b'"),
        ("a,A,b", ["1,0,0"], AB, "more than one column for the label 'a'"),
        ("label", ["a|bb"], AB, "Unknown label in --labels: 'b'. Did you mean 'bb'"),
        ("label", ["a", "a;b", "b"], {"separator": "|"}, "seem to need --separator ';'"),
        ("label", ["a|b", "#N/A"], {"separator": "|"}, "row 3 has '#N/A' as its labels"),
        ("label", ["", ""], {"separator": "|"}, "no label to learn"),
        ("label", [" ".join(map(str, range(2001)))], {"separator": " "}, "past the limit of 2,000"),
        ("label", ["a", "b"], {"blank": "absent"}, "--blank is for several labels"),
        ("a,b", ["1,0"], {**AB, "blank": "no"}, "--blank takes absent or unknown"),
        ("a,b", ["1,0", "0,1", "0,0"], {}, "row 4 has no label.*add --labels a,b"),
        ("a,b", ["1,0"], {**AB, "dropped": ["c"]}, "Unknown label in drop_classes"),
        ("label,confidence,agreement", ["a,1,1"], AB, "needs a column of answers for each"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(write, header, rows, options, message):
    with pytest.raises(InputError, match=message):
        read(write(header, *rows), **options)


def test_class_folders_do_not_pass_for_several_labels(tmp_path):
    write_images(tmp_path, ["a/cat.png", "b/dog.png"])
    with pytest.raises(InputError, match="gives each image one class"):
        read(tmp_path, **AB)


def test_an_alias_joins_two_labels_and_a_dropped_one_takes_no_image_with_it(write):
    table = write("a,b,c", "1,?,0", "0,?,1", "0,0,1", "0,1,0")
    dataset = read(table, labels=[*"abc"], aliases={"b": "a"})
    assert (dataset.manifest.classes, truths(dataset)) == (("a", "c"), ["10", "?1", "01", "10"])
    assert truths(read(table, labels=[*"abc"], dropped=["c"])) == ["1?", "0?", "00", "01"]


def test_patients_are_found_although_each_has_a_combination_of_their_own(write):
    bits = [f"{patient:04b}" for patient in range(16) for _ in range(2)]
    tags = ["|".join(n for n, bit in zip("abcd", own, strict=True) if bit == "1") for own in bits]
    rows = [f"{','.join(own)},K{int(own, 2)},{tag}" for own, tag in zip(bits, tags, strict=True)]
    dataset = read(write("a,b,c,d,code,tags", *rows), labels=[*"abc"])
    assert len(set(dataset.manifest.groups)) == 16
    assert "by the column 'code'" in messages(dataset, "groups")
    assert "tags" not in messages(dataset, "groups") + messages(dataset, "unexplained")


def test_only_copies_that_contradict_each_other_conflict(write, tmp_path):
    table = write("a,b", "1,0", "1,?", "0,1", "0,0")
    shutil.copy(tmp_path / "0.png", tmp_path / "1.png")
    shutil.copy(tmp_path / "2.png", tmp_path / "3.png")
    (conflict,) = of_kind(read(table, **AB), "conflicting_labels")
    assert "disagree about 'b': '2.png', '3.png'" in conflict.message


def test_check_counts_each_label_at_each_site(write):
    rows = ["n,1,1,0,1", "n,0,0,0,1", "n,1,?,0,1", "s,0,?,0,1", "s,0,?,0,1"] * 4
    result = tailmean.check(write("domain,a,b,never,always", *rows), labels="a, b,never,always")
    assert (result["task"], result["usable"]) == ("labels", True)
    assert result["domains"]["n"] == {
        "images": 12,
        "per_class": {"a": 8, "b": 4, "never": 0, "always": 12},
        "absent": {"a": 4, "b": 4, "never": 12, "always": 0},
        "unknown": {"a": 0, "b": 4, "never": 0, "always": 0},
        "without_label": 0,
    }
    found = {(p["kind"], p["path"], p["severity"]) for p in result["problems"]}
    assert {p for p in found if p[0] != "small_domain"} == {
        ("unknown_label", "s", "note"),
        ("missing_class", "s", "warning"),
        ("missing_class", "never", "warning"),
        ("missing_class", "always", "warning"),
        ("small_class", "b", "warning"),
    }


def test_ones_and_minus_ones_alone_cannot_be_trained_on(write):
    result = tailmean.check(write("a,b", "1,-1", "-1,1", "1,1"), **AB)
    assert not result["usable"]
    assert "where a label is absent, write 0" in result["problems"][0]["message"]


def test_a_written_table_is_read_as_it_was_written(write, tmp_path):
    rows = ["n,p,train,1,0,0", "n,p,train,1,?,1", "s,,test,0,0,0", "s,,train,?,?,?", "n,,val,0,1,0"]
    table, out = write('domain,group,split,name,=b,"c, d"', *rows), tmp_path / "out.csv"
    names = ["name", "=b", "c, d"]
    for _ in range(2):  # It may replace its own output.
        tailmean.check(table, labels=names, write=out)
    with out.open() as file:
        header, *written = csv.reader(file)
    assert header == ["path", "label_name", "label_=b", "label_c, d", "domain", "group", "split"]
    assert written[-1] == ["3.png", "?", "?", "?", "s", "", "train"]
    before = read(table, labels=names)
    for after in (read(out), read(out, labels=names)):
        assert truths(after) == truths(before)
        for column in ("paths", "classes", "domain_names", "splits", "group_names"):
            assert getattr(after.manifest, column) == getattr(before.manifest, column)


def test_where_it_stops_check_writes_a_column_for_each_label(write, tmp_path):
    with pytest.raises(InputError, match="now lists the images"):
        tailmean.check(write("label", "a", "a|b", "b", ""), write=tmp_path / "out.csv")
    assert truths(read(tmp_path / "out.csv")) == FOUR


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("A,other,Big Bird", ["1,1,0", "?,0,1"], ["0?1", "1??"]),
        ("a,raven", ["1,0", "0,1"], ["0?1", "1?0"]),
        ("label", ["A", "big bird;a;other"], ["001", "101"]),
        ("label", ["no a", "raven"], ["000", "100"]),
        ("label", ["", ""], ["000", "000"]),
    ],
)
def test_data_for_a_model_gets_its_labels_without_a_flag(write, header, rows, expected):
    labels = ["big_bird", "path", "a"]
    dataset = read(write(header, *rows), expected=labels, aliases={"raven": "big_bird", "x": "y"})
    assert (dataset.manifest.classes, truths(dataset)) == (tuple(labels), expected)


def test_a_sign_in_a_name_is_part_of_it(write):
    dataset = read(write("label", "HER2-|x-ray", "HER2-"), expected=["HER2+", "X ray"])
    assert truths(dataset) == ["01", "00"]


def test_an_array_file_may_hold_a_matrix(tmp_path):
    arrays = {"images": noise(0, (3, 8, 8)), "labels": [[1, 0], [1, -1], [0, 0]]}
    np.savez(tmp_path / "north.npz", **arrays, classes=["a", "b"])
    np.savez(tmp_path / "south.npz", **arrays, classes=["c", "a"])
    assert truths(read(tmp_path)) == ["10?", "1??", "00?", "0?1", "??1", "0?0"]
    np.savez(tmp_path / "south.npz", **arrays | {"labels": [[2, 0]] * 3})
    assert "takes only 1, 0, and -1" in messages(read(tmp_path), "unreadable")


def test_the_order_of_the_rows_does_not_depend_on_the_labels(write):
    one = read(write("a,b", "1,0", "0,1", "1,1", "0,0"), **AB).manifest
    other = read(write("a,b", "0,0", "1,1", "0,1", "1,0"), **AB).manifest
    assert one.paths == other.paths


def test_a_reading_is_the_same_once_it_is_stored():
    plain = Reading(columns={"split": ""})
    assert set(plain.stored()) == {"columns", "root", "layout", "group_pattern", "skip_unreadable"}
    reading = replace(plain, labels=["a"], separator="", blank="absent")
    assert Reading(**json.loads(json.dumps(reading.stored()))) == reading


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("label", ["a/b", "a", "b"], ["11", "10", "01"]),
        ("label", ["a + b", "b + a", "a + c", "c + b", "c"], ["11", "11", "10", "01", "00"]),
        ("label", ["non-a", "a", "non-b"], ["00", "10", "00"]),
        ("label_a,label_b", ["1,0", "0,1"], ["10", "01"]),
        ("label_a,p_a,b", ["1,0.9,0", "0,0.1,1"], ["?0", "?1"]),
    ],
)
def test_a_models_labels_are_found_in_any_form_that_it_trains_on(write, header, rows, expected):
    assert truths(read(write(header, *rows), expected=["a", "b"])) == expected


def test_for_a_model_the_labels_that_are_not_named_are_unknown(write):
    model = {"expected": ["a", "b", "c"]}
    cells = write("label", "a|b", "b", "other")
    assert truths(read(cells, labels=["c", "a", "other"], **model)) == ["1?0", "0?0", "0?0"]
    with pytest.raises(InputError, match="label in --labels: 'd'"):
        read(cells, labels=["a", "d"], **model)
    assert truths(read(write("a,b", "1,1", "0,1"), labels=["a"], **model)) == ["1??", "0??"]


@pytest.mark.parametrize("reading", [AB, {"expected": ["a", "b"]}])
def test_a_blank_among_lists_is_asked_about_where_the_labels_are_named(write, reading):
    with pytest.raises(InputError, match="--blank absent"):
        read(write("label", "\"['a', 'b']\"", "['a']", ""), **reading)
