"""Tables and lists that lie beside class folders."""

import json

import pytest
from data_files import kinds, of_kind, write_images
from table_files import groups, splits, suggested

from tailmean._core.errors import InputError
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.reader import read_dataset

NAMES = [f"leaf{i}" for i in range(6)]
PARTS = [f"images/part_{i // 2}/{name}.png" for i, name in enumerate(NAMES)]
CLASSES = [f"images/{'fern' if i < 3 else 'moss'}/{name}.png" for i, name in enumerate(NAMES)]


def table(header, *cells):
    return "\n".join([header, *(f"{n},{cell}" for n, cell in zip(NAMES, cells, strict=True))])


def coco(*categories):
    images = [{"file_name": f"{name}.png"} for name in NAMES]
    named = [{"id": i, "name": name} for i, name in enumerate(categories)]
    return json.dumps({"images": images, "annotations": [], "categories": named}, indent=1)


def read(folder, images, name, text):
    write_images(folder, images)
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dataset(folder)


VOC = "<annotation><object>\n<name>fern</name></object></annotation>"
LABELME = json.dumps({"flags": {"fern": True}, "shapes": [{"label": "moss"}], "imagePath": "a"})
STOPS = {
    "coco": (PARTS, "survey.json", coco("fern", "moss"), "survey.json' is a COCO file"),
    "hinted": (PARTS, "t.csv", table("image_id,dx", *"ababab"), "(?s)two readings.*label=dx"),
    "unhinted": (PARTS, "t.csv", table("Bild,Befund", *"ababab"), "path=Bild.*label=Befund"),
    "coarser": (PARTS, "t.csv", table("image,label", *"aaaabb"), "two readings"),
    "list": (PARTS, "t.txt", "\n".join(f"{p} {i % 2}" for i, p in enumerate(PARTS)), "two read"),
    "object": (
        PARTS,
        "t.json",
        json.dumps(dict(zip(PARTS, "ababab", strict=True))),
        "is one JSON object",
    ),
    "cp1252": (PARTS, "t.csv", table("image,label", *"éàéàéà").encode("cp1252"), "not UTF-8"),
    "parquet": (PARTS, "labels.parquet", "PAR1", "A .parquet file is not read"),
    "no names": (PARTS, "t.csv", "x,dx\n" + "1,a\n2,b\n" * 3, "an entry for each image"),
    "beside ids": (CLASSES, "t.csv", table("image,case,melanoma", *["p,0", "q,1"] * 3), "two read"),
    "cvat": (PARTS, "annotations.xml", '<image><tag label="fern"/></image>', "labels 'fern'"),
    "voc": (PARTS, "images/part_0/leaf0.xml", VOC, "labels 'fern'"),
    "labelme": (PARTS, "images/part_0/leaf0.json", LABELME, "labels 'fern', 'moss'"),
    "patients": (PARTS, "t.csv", "case,dx\npart_0,a\npart_1,b\npart_2,a", "No column of it names"),
    "numbered split": (CLASSES, "train_test_split.txt", "1 1\n2 0\n3 1\n4 1\n5 0\n6 1", "a split"),
    "test list": (CLASSES, "meta/test.txt", "fern/leaf0\nmoss/leaf3", "split in 'meta/test.txt'"),
    "test table": (CLASSES, "test.csv", "image,label\nleaf0,fern\nleaf3,moss", "a split in"),
    "json split": (CLASSES, "splits.json", json.dumps({"test": ["leaf0.png"]}), "a split in"),
}


@pytest.mark.parametrize("case", STOPS)
def test_other_labels_or_an_unread_split_stop_with_a_flag_that_goes_on(tmp_path, case):
    images, name, text, message = STOPS[case]
    with pytest.raises(InputError, match=message) as error:
        read(tmp_path, images, name, text)
    by_folders = suggested(error.value)[-1]
    assert set(by_folders()["classes"]) == {path.split("/")[1] for path in images}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("survey.json", coco("fern", "moss")),
        ("t.csv", table("image,label", *"000111")),
        ("t.csv", table("image,width", *"121212")),
        ("classes.csv", "folder,class_name\nfern,Polypodiopsida\nmoss,Bryophyta"),
        ("files.txt", "\n".join(f"{i} {path}" for i, path in enumerate(CLASSES))),
        ("images/fern/leaf0.xml", VOC),
        ("test.txt", "Tried on Monday."),
        ("train.txt", "\n".join(CLASSES)),
        ("info.json", '{\n "version": 2\n}'),
        ("p.csv", table("path,label,to_label", *["fern,true", "moss,false"] * 3)),
    ],
)
def test_a_file_that_agrees_or_says_nothing_changes_nothing(tmp_path, name, text):
    dataset = read(tmp_path, CLASSES, name, text)
    assert dataset.manifest.classes == ("fern", "moss")
    assert kinds(dataset) <= {"unexplained"}
    assert all(p.severity == "note" for p in of_kind(dataset, "unexplained"))


@pytest.mark.parametrize("name", ["t.csv", "metadata.csv"])
@pytest.mark.parametrize("extra", ["sex", "label"])
def test_a_table_gives_the_folders_images_their_groups_and_split(tmp_path, name, extra):
    rows = zip("pqqrrs", "100001", "fmmffm" if extra == "sex" else "000111", strict=True)
    text = table(f"image,patient_id,is_test,{extra}", *map(",".join, rows))
    dataset = read(tmp_path, CLASSES, name, text)
    assert (groups(dataset), splits(dataset)) == ("ABBCCD", "T....T")
    assert "by the column 'patient_id'" in of_kind(dataset, "groups")[0].message


def test_a_coco_file_beside_one_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="is a COCO file"):
        read(tmp_path, ["images/0.png", "images/1.png"], "instances.json", coco("fern"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", table("filename,sex,age", *["M,20", "F,21"] * 3)),
        ("t.csv", table("filename,photographer,licence", *["ann,by", "bob,cc0"] * 3)),
        ("t.csv", table("filename,xmin,ymin", *["0,0", "4,1"] * 3)),
        ("hashes.json", json.dumps({path: f"c{i}" for i, path in enumerate(CLASSES)})),
    ],
)
def test_ordinary_metadata_is_not_taken_for_labels(tmp_path, name, text):
    dataset = read(tmp_path, CLASSES, name, text)
    assert dataset.manifest.classes == ("fern", "moss")
    assert not any("label=" in problem.message for problem in dataset.problems)


@pytest.mark.parametrize(("title", "columns"), [("patient_id", {}), ("pot", {"group": "pot"})])
def test_a_layout_keeps_the_tables_groups_and_split(tmp_path, title, columns):
    rows = map(",".join, zip("pqqrrs", "100001", "ababab", strict=True))
    with pytest.raises(InputError, match="two readings"):
        read(tmp_path, CLASSES, "t.csv", table(f"image,{title},is_test,dx", *rows))
    dataset = read_dataset(tmp_path, Reading(layout="*/class", columns=columns))
    assert (groups(dataset), splits(dataset)) == ("ABBCCD", "T....T")
    with pytest.raises(InputError, match="has the column 'tray'"):
        read_dataset(tmp_path, Reading(layout="*/class", columns={"group": "tray"}))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.txt", b"fern/leaf0\nmoss/leaf3"),
        ("t.csv", table("image,patient_id", *"éàéàéà").encode("cp1252")),
        ("t.csv", table("image,author,is_test", *["é,0", "à,1"] * 3).encode("cp1252")),
    ],
)
def test_a_layout_does_not_pass_over_unread_groups_or_splits(tmp_path, name, text):
    write_images(tmp_path, CLASSES)
    (tmp_path / name).write_bytes(text)
    with pytest.raises(InputError, match=r"--column (group|split)="):
        read_dataset(tmp_path, Reading(layout="*/class"))


def test_a_sample_submission_never_holds_the_labels(tmp_path):
    (tmp_path / "sample_submission.csv").write_text("image,label\nother.png,0")
    images = [*(f"train_images/{name}.png" for name in NAMES), "test_images/other.png"]
    dataset = read(tmp_path, images, "train.csv", table("image,label", *"ababab"))
    assert (dataset.manifest.classes, len(dataset.manifest)) == (("a", "b"), 6)
