"""One contract for every kind of source, and properties of the readers of tables."""

import csv
import json
import shutil

import numpy as np
import openpyxl
import pytest
from data_files import kinds, noise, write_images
from hypothesis import given, settings
from hypothesis import strategies as st

import tailmean
from tailmean import InputError
from tailmean._dataset.listing.sheets.sheet import ColumnRequest
from tailmean._dataset.listing.table import read_sheet
from tailmean._dataset.pictures.sources import ImageSource
from tailmean._dataset.reader import read_dataset

ROWS = [(f"img/{i}.png", label) for i, label in enumerate(["0", "1"] * 3)]
SEEDED = settings(derandomize=True, deadline=None, max_examples=30, database=None)


def text(path, rows, delimiter=","):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["About this export"])
    sheet = book.create_sheet("Cells")
    for row in [["Laboratory export"], [], *rows]:
        sheet.append(row)
    book.save(path)
    return path


def lines(path, rows):
    header, *rest = rows
    path.write_text("".join(json.dumps(dict(zip(header, r, strict=True))) + "\n" for r in rest))
    return path


def tasks(path, rows):
    def task(image, label):
        chosen = {"result": [{"type": "choices", "value": {"choices": [label]}}]}
        skipped = {"result": [{"value": {"choices": ["other"]}}], "was_cancelled": True}
        return {
            "data": {"image": f"/data/local-files/?d={image}"},
            "annotations": [chosen, skipped],
        }

    path.write_text(json.dumps([task(*row) for row in rows]))
    return path


def metadata(root, write, suffix):
    write(root / f"img/metadata.{suffix}", [("file_name", "label"), *((p[4:], c) for p, c in ROWS)])
    return root


def folders(root, pattern):
    for path, label in ROWS:
        copy = root / "data" / pattern.format(label=label, name=path[4:-4])
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / path, copy)
    return root / "data"


def medmnist(root):
    images, labels = np.stack([noise(p) for p, _ in ROWS]), np.array([[int(c)] for _, c in ROWS])
    parts = {"train": slice(2), "val": slice(2, 4), "test": slice(4, 6)}
    arrays = {"images": images, "labels": labels}
    np.savez(
        root / "a.npz",
        **{f"{s}_{k}": a[part] for s, part in parts.items() for k, a in arrays.items()},
    )
    return root / "a.npz"


HEAD = ("path", "label")
SOURCES = {
    "csv": lambda r: text(r / "a.csv", [HEAD, *ROWS]),
    "xlsx": lambda r: workbook(r / "a.xlsx", [HEAD, *((p, float(c)) for p, c in ROWS)]),
    "json lines": lambda r: lines(r / "a.jsonl", [HEAD, *((p, int(c)) for p, c in ROWS)]),
    "label studio": lambda r: tasks(r / "a.json", ROWS),
    "label studio's csv": lambda r: text(
        r / "a.csv", [("image", "choice"), *((f"/data/{p}", c) for p, c in ROWS)]
    ),
    "metadata.csv": lambda r: metadata(r, text, "csv"),
    "metadata.jsonl": lambda r: metadata(r, lines, "jsonl"),
    "list": lambda r: text(r / "a.txt", ROWS, " "),
    "one-hot": lambda r: text(
        r / "a.csv", [("image", 0, 1), *((p, 1 - int(c), c) for p, c in ROWS)]
    ),
    "ids": lambda r: text(r / "a.csv", [("image_id", "label"), *((p[4:-4], c) for p, c in ROWS)]),
    "a table beside the folder": lambda r: text(r / "a.csv", [HEAD, *ROWS]).parent,
    "folders": lambda r: folders(r, "{label}/{name}.png"),
    "wrappers": lambda r: folders(r, "{label}/images/{name}.png"),
    "no suffix": lambda r: folders(r, "{label}/scan.000{name}"),
    "medmnist": medmnist,
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_each_picture_its_label(tmp_path, source):
    dataset = read_dataset(SOURCES[source](write_images(tmp_path, [p for p, _ in ROWS])))
    manifest, images = dataset.manifest, ImageSource(dataset.manifest.root)
    found = [
        (images.open(p).tobytes(), manifest.classes[i])
        for p, i in zip(manifest.paths, manifest.labels, strict=True)
    ]
    assert sorted(found) == sorted((noise(path).tobytes(), label) for path, label in ROWS)
    assert (len(manifest.domain_names), "classes are" in dataset.taken) == (1, True)
    assert kinds(dataset) <= {"reading", "own_split"}


@pytest.mark.parametrize("source", ["csv", "xlsx", "json lines", "label studio", "list"])
def test_a_table_past_the_limit_is_refused_unread(tmp_path, source):
    table = SOURCES[source](tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tailmean._dataset.listing.sheets.sheet.MAX_TABLE_BYTES", 20)
        with pytest.raises(InputError, match="past the limit"):
            read_dataset(table)


@pytest.mark.parametrize(("write", "name"), [(workbook, "a.xlsx"), (lines, "a.jsonl")])
def test_too_many_columns_are_refused(tmp_path, write, name):
    wide = [f"c{i}" for i in range(2001)]
    with pytest.raises(InputError, match="limit of 2,000"):
        read_dataset(write(tmp_path / name, [wide, wide]))


CELLS = st.text("aZ07é€ ,;|\"'{", min_size=1, max_size=5).filter(lambda cell: cell == cell.strip())


@SEEDED
@given(rows=st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=4))
@pytest.mark.parametrize(("write", "name"), [(workbook, "a.xlsx"), (lines, "a.jsonl")])
def test_whatever_is_written_is_read_back(tmp_path_factory, write, name, rows):
    table = write(tmp_path_factory.getbasetemp() / name, [("Path", "label", "note"), *rows])
    assert [cells for _, cells in read_sheet(table, ColumnRequest(HEAD, {})).rows] == rows


KEYS = st.sampled_from(["path", "label", "data", "annotations", "result", "value", "choices"])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | CELLS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@settings(SEEDED, max_examples=150)
@given(st.lists(st.dictionaries(KEYS, VALUES), max_size=2) | VALUES)
def test_any_json_gives_a_manifest_or_a_message(tmp_path_factory, value):
    folder = tmp_path_factory.getbasetemp() / "json"
    folder.mkdir(exist_ok=True)
    (folder / "any.json").write_text(json.dumps(value))
    try:
        assert "unreadable" in kinds(read_dataset(folder / "any.json"))
    except InputError as error:
        assert "any.json" in str(error)


@SEEDED
@given(place=st.integers(0, 4000), junk=st.binary(min_size=1, max_size=8))
def test_a_damaged_workbook_gives_its_rows_or_a_message(tmp_path_factory, place, junk):
    table = workbook(tmp_path_factory.getbasetemp() / "damaged.xlsx", [HEAD, *ROWS])
    whole = table.read_bytes()
    table.write_bytes(whole[:place] + junk + whole[place + len(junk) :])
    try:
        assert [
            tuple(cells) for _, cells in read_sheet(table, ColumnRequest(HEAD, {})).rows
        ] == ROWS
    except InputError as error:
        assert "damaged.xlsx" in str(error)


def test_a_laboratorys_export_is_read_unedited(cli, tmp_path):
    write_images(tmp_path / "scans", [p for p, _ in ROWS])
    header = ("Scan", "Cell Type", "Lab", "Patient", "Use")
    rows = [
        (f"D:\\lims\\{p[4:]}", c, f"lab {i // 4}", i // 2, "Train") for i, (p, c) in enumerate(ROWS)
    ]
    (tmp_path / "exports").mkdir()
    workbook(tmp_path / "exports/lims.xlsx", [header, *rows])
    table = text(tmp_path / "exports/lims.csv", [header, *rows])
    assert "--column path=Scan --column label='Cell Type'" in cli("check", table).err
    roles = ("path", "label", "domain", "group", "split")
    flags = [
        word for pair in zip(roles, header, strict=True) for word in ("--column", "=".join(pair))
    ]
    for file in (table, table.with_suffix(".xlsx")):
        shown = cli("check", file, *flags, "--root", tmp_path / "scans")
        assert shown.out.startswith(
            "Domains are the column 'Lab', and classes are the column 'Cell Type'"
        )
        assert (shown.status, "6 images" in shown.out) == (0, True)


def test_predictions_keep_the_tables_other_columns_and_its_order(cnn_run, sites, tmp_path):
    rows = [("7", "spot/01.png", "mine"), ("007", "gone.png", ""), ("5", "across/02.png", "x")]
    table = workbook(tmp_path / "a.xlsx", [("Case", "Scan", "Label"), *rows])
    tailmean.predict(
        cnn_run, table, tmp_path / "out.csv", columns={"path": "Scan"}, root=sites / "south"
    )
    with (tmp_path / "out.csv").open(newline="") as file:
        found = [(r["Case"], r["Scan"], r["given_Label"], r["label"]) for r in csv.DictReader(file)]
    assert found == [
        ("7", "spot/01.png", "mine", "spot"),
        ("007", "gone.png", "", ""),
        ("5", "across/02.png", "x", "across"),
    ]


def test_masks_and_a_full_copy_are_left_out_with_a_word(tmp_path):
    write_images(
        tmp_path / "a", [f"{c}/{kind}/1.png" for c in "xy" for kind in ("images", "masks")]
    )
    write_images(tmp_path / "b", [f"{c}/1{end}.png" for c in "xy" for end in ("", "_mask")])
    write_images(tmp_path / "c", ["train/x/1.png", "test/y/2.png"])
    for part in ("train", "test"):
        shutil.copytree(tmp_path / "c" / part, tmp_path / "c/all", dirs_exist_ok=True)
    for name in "abc":
        dataset = read_dataset(tmp_path / name)
        assert (len(dataset.manifest), dataset.manifest.classes) == (2, ("x", "y"))
        assert "left_out" in kinds(dataset)
