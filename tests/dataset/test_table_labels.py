"""Labels as workbooks, JSON and Label Studio hold them, and tables that lack a column."""

import json

import openpyxl
import pytest
from data_files import write_images
from table_files import by_name

from tailmean._core.errors import InputError
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.reader import read_dataset


def labels_of(table, **columns):
    dataset = read_dataset(table, Reading(columns=columns))
    return by_name(dataset, [dataset.manifest.classes[i] for i in dataset.manifest.labels])


SHOWN = [
    (2.1, "0.00", "2.10"),
    (2.1, "General", "2.1"),
    (7, "000", "007"),
    (1234, "00", "1234"),
    (3, "0.0#", "3.0"),
    (3, "0.##", "3"),
    (2.14, "0.0", "2.14"),
    (2.5, "0", "2.5"),
    (0.07, "0%", "7%"),
    (5, '"grade "00', "grade 05"),
    (5, '0.0" mm"', "5.0 mm"),
    (1203, r"00\-00", "12-03"),
    (1500, "#,##0.00_);[Red](#,##0.00)", "1500.00"),
    (700, "0.00E+00", "7.00E+02"),
    (123456, "0.00E+00", "123456"),
    (0.1 + 0.2, "General", "0.3"),
    (4, "@", "4"),
]


def test_a_workbooks_numbers_are_read_as_shown_and_never_rounded(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["path", "label"])
    for i, (number, number_format, _) in enumerate(SHOWN):
        write_images(tmp_path, [f"{i:02}.png"])
        book.active.append([f"{i:02}.png", number])
        book.active.cell(i + 2, 2).number_format = number_format
    book.save(tmp_path / "list.xlsx")
    assert labels_of(tmp_path / "list.xlsx") == [text for _, _, text in SHOWN]


def records(folder, items):
    write_images(folder, [f"{i}.png" for i in range(len(items))])
    (folder / "list.json").write_text(json.dumps(items))
    return folder / "list.json"


@pytest.mark.parametrize(
    "label",
    [
        {"id": 3, "name": "x"},
        {"name": "x", "colour": "red"},
        [{"label": "x", "score": 0.9}],
        {"choices": ["x"]},
        {"species": "x"},
        "{'id': 3, 'name': 'x'}",
    ],
)
def test_an_object_gives_the_label_in_it(tmp_path, label):
    assert labels_of(records(tmp_path, [{"path": "0.png", "label": label}])) == ["x"]


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ({"cat": 1}, "row 1 has an object as its label"),
        ({"genus": "x", "colour": "red"}, "row 1 has an object as its label"),
    ],
)
def test_an_object_without_one_label_is_refused(tmp_path, label, message):
    with pytest.raises(InputError, match=message):
        labels_of(records(tmp_path, [{"path": "0.png", "label": label}]))


def task(image, **controls):
    results = [{"from_name": name, "value": {"choices": [c]}} for name, c in controls.items()]
    return {"data": {"image": image}, "annotations": [{"result": results}]}


def test_one_of_label_studios_controls_can_be_chosen(tmp_path):
    tasks = [task("0.png", kind="fern", focus="sharp"), task("1.png", focus="soft", kind="moss")]
    table = records(tmp_path, tasks)
    with pytest.raises(InputError, match=r"controls: 'kind', 'focus'.*--column label=kind"):
        labels_of(table)
    assert labels_of(table, label="kind") == ["fern", "moss"]
    assert labels_of(table, label="focus") == ["sharp", "soft"]


COCO = {"images": [{"id": 1, "file_name": "0.png"}], "annotations": [], "categories": []}
BOX = {"data": {"image": "0.png"}, "annotations": [{"result": [{"value": {"x": 1}}]}]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.json", json.dumps(COCO), "is a COCO file.*columns path and label"),
        ("t.json", json.dumps(COCO, indent=1), "is a COCO file"),
        ("t.json", json.dumps({"0.png": "a"}, indent=1), "is one JSON object"),
        ("t.json", json.dumps([BOX]), "boxes, outlines and taxonomies are not read"),
        ("t.csv", ",filename,species\n0,0.png,a\n1,1.png,b", "with --column label=species"),
        ("t.csv", ",x,tissue_class\n0,0,a\n1,48,b\n2,96,a", "No column.*names an image.*row 1,"),
        ("t.csv", "emotion,pixels\n5,70 80\n6,3 4", "pixels are in the table itself"),
        ("t.csv", "n,code,dx\n7,0,a\n8,1,b", "--column path=code --column label=dx"),
        ("t.csv", "path\n0.png", "no column for the label.*Add one"),
    ],
)
def test_what_is_not_read_is_named_for_what_it_is(tmp_path, name, text, message):
    write_images(tmp_path, ["0.png", "1.png"])
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path / name)
