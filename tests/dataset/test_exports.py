"""Exports whose plain reading would be wrong without a word."""

import numpy as np
import pytest
import tifffile
from data_files import kinds, of_kind, rows, write_images

import tailmean
from tailmean import InputError
from tailmean._dataset.inputs import iter_inputs
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.reader import read_dataset

FOUR = [f"{i}.png" for i in range(4)]


@pytest.fixture
def read(tmp_path):
    def read(images, target="t.csv", reading=None, **tables):
        write_images(tmp_path, images)
        for name, text in tables.items():
            (tmp_path / f"{name.replace('__', '/')}.csv").write_text(text)
        return read_dataset(tmp_path / target, reading)

    return read


def table(header, *cells):
    return f"path,{header}\n" + "".join(f"{i}.png,{cell}\n" for i, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("images", "target", "tables"),
    [
        (FOUR, "t.csv", {"t": table("label,split", "a,dev", "a,test", "b,dev", "b,test")}),
        (FOUR, "t.csv", {"t": table("label,Train/Test", "a,train", "a,test", "b,train", "b,test")}),
        (
            ["train/0.png", "test/1.png", "train/2.png", "test/3.png"],
            ".",
            {"t": table("label", *"aabb")},
        ),
        (["x/a/train/0.png", "y/a/test/1.png", "y/b/train/2.png", "x/b/test/3.png"], ".", {}),
        (
            ["train/0.png", "test/1.png", "train/2.png", "test/3.png"],
            ".",
            {
                "train___classes": "filename, a, b\n0.png, 1, 0\n2.png, 0, 1\n",
                "test___classes": "filename, a, b\n1.png, 1, 0\n3.png, 0, 1\n",
            },
        ),
    ],
)
def test_test_images_are_known_as_such(read, images, target, tables):
    manifest = read(images, target, **tables).manifest
    splits = {path[-5]: split for path, split in zip(manifest.paths, manifest.splits, strict=True)}
    assert (splits, manifest.classes) == ({"0": 0, "1": 2, "2": 0, "3": 2}, ("a", "b"))


@pytest.mark.parametrize(
    ("images", "tables", "kind"),
    [
        (FOUR[:2], {"t": table("label,f1,f2", "a,train,val", "b,val,train")}, "unexplained"),
        (FOUR[:3], {"t": table("label", "orange", "juice", "orange juice")}, "class_name"),
        (FOUR[:2], {"t": table("label", "cat", '"cat,bird"')}, "class_name"),
    ],
)
def test_a_doubtful_reading_is_a_warning(read, images, tables, kind):
    assert (kind, "warning") in [(p.kind, p.severity) for p in read(images, ".", **tables).problems]


@pytest.mark.parametrize(
    ("images", "target", "text", "message"),
    [
        (["train/0.png", "test/0.png", "test/1.png"], "t.csv", table("label", *"ab"), "could be"),
        (
            [f"part {i // 2}/{i}.png" for i in range(4)],
            ".",
            table("label", *"abab"),
            "two readings",
        ),
        (FOUR, "t.csv", table("label,group", "a,p", "b,#N/A"), "#N/A as its group"),
        (FOUR, "t.csv", table("label,set", "a,train", "a,test", "b,"), "row 4 has '' as its split"),
    ],
)
def test_an_ambiguous_export_is_refused(read, images, target, text, message):
    with pytest.raises(InputError, match=message):
        read(images, target, t=text)


def test_an_image_is_never_taken_from_another_split(read):
    assert not len(read(["test/0.png"], t="path,label\ntrain/0.png,a\n").manifest)


def test_an_empty_split_column_also_ignores_the_folders_of_metadata_files(read):
    tables = {f"{split}__metadata": table("label", *"ab") for split in ("train", "test")}
    images = [f"{split}/{name}" for split in ("train", "test") for name in FOUR[:2]]
    assert read(images, ".", **tables).manifest.splits
    manifest = read([], ".", Reading(columns={"split": ""})).manifest
    assert (len(manifest), manifest.splits) == (4, ())


def test_a_root_outside_a_linked_folder_is_found(read, tmp_path):
    images = ["far/away/cover.png", *(f"scans/{name}" for name in FOUR)]
    (tmp_path / "link").symlink_to(tmp_path / "far/away")
    reading = Reading(root=str(tmp_path / "scans"))
    assert len(read(images, "link", reading, far__away__t=table("label", *"aabb")).manifest) == 4


def test_a_group_in_two_domains_or_splits_is_named(read):
    cells = ("a,x,p,train", "a,y,p,test", "b,x,,train", "b,y,,test")
    leaks = of_kind(read(FOUR, t=table("label,domain,group,split", *cells)), "leak")
    assert [(leak.path, "Found 1 group " in leak.message) for leak in leaks] == [
        ("1.png", True)
    ] * 2


def test_odd_class_names_stay_classes(read):
    names = ["(none)", "Aves;Corvus", "Aves;Pica", "NAT"]
    assert read(FOUR, t=table("label", *names)).manifest.classes == tuple(names)


def test_a_table_that_agrees_with_the_folders_or_lists_no_image_changes_nothing(read):
    assert kinds(read(["a/0.png", "b/1.png"], ".", t=table("label", 0, 1))) == set()
    assert len(read([], ".", t="version,1\nsource,lab\n").manifest) == 2


def test_masks_stay_out_under_a_given_layout(read):
    images = [f"{c}/p{c}/{kind}/0.png" for c in "ab" for kind in ("images", "masks")]
    assert read(images, ".", Reading(layout="class/group")).manifest.paths == tuple(images[::2])


def test_a_list_keeps_spaces_and_never_loses_a_row_to_its_header(read, tmp_path):
    dataset = read(["a 1.png", "b.png"], t="a 1.png golden retriever\nb.png\tcat\n")
    assert [row[:2] for row in rows(dataset)] == [("b.png", "cat"), ("a 1.png", "golden retriever")]
    (tmp_path / "t.csv").write_text("a 1.png,sketch\nb.png,photo\n")
    assert [path for path, _ in iter_inputs(tmp_path / "t.csv")] == ["a 1.png", "b.png"]


def test_label_studios_uploads_are_found_under_their_own_names(read):
    assert read(FOUR, t="image,choice\n/data/upload/1/8f3a12b0-2.png,a\n").manifest.paths == (
        "2.png",
    )


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.float32([0, 0.21, 1.05]), [0, 51, 255]),
        (np.float32([-9999, 0, 0.2, 1]), [0, 0, 51, 255]),
        (np.float64([0, 0.2, 1]), [0, 51, 255]),
        (np.float16([0, 0.2, 1]), [0, 51, 255]),
    ],
)
def test_a_float_tiff_keeps_its_contrast(tmp_path, samples, expected):
    tifffile.imwrite(tmp_path / "a.tif", samples[None])
    assert np.asarray(tailmean.read_image(tmp_path / "a.tif"))[0, :, 0].tolist() == expected
