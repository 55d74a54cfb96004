import os
import unicodedata

import numpy as np
import pytest
from data_files import CLEAN, kinds, noise, of_kind, rows, rows_by_folder, write_images
from hypothesis import given, settings
from hypothesis import strategies as st

from tailmean._core.errors import InputError
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.walk import walk
from tailmean._dataset.names import name_key
from tailmean._dataset.reader import read_dataset, summary
from tailmean._dataset.usual import split_of

LITTER = [".DS_Store", "Thumbs.db", "desktop.ini", "._1.jpg", "README", "README.md", "notes.csv"]
LITTER += ["__MACOSX/cat/1.png", ".ipynb_checkpoints/1-checkpoint.png", "@eaDir/1.png/thumb.jpg"]


def read(root, paths):
    return read_dataset(write_images(root, paths))


def scatter(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("litter")


def image_folder_order(root):
    """DomainBed sorts the domains, and gives each to torchvision's `make_dataset`."""
    return [
        (folder + "/" + name).removeprefix(f"{root}/")
        for domain in sorted(entry.name for entry in root.iterdir())
        for label in sorted(entry.name for entry in (root / domain).iterdir())
        for folder, _, names in sorted(os.walk(root / domain / label))
        for name in sorted(names)
    ]


def test_clean_folders_are_in_domainbeds_order(tmp_path):
    files = ["10.png", "9.png", "B.png", "a.png", "z.png", "a/1.png", "a/b/1.png", "a-b/1.png"]
    paths = [f"{d}/{c}/{f}" for d in ("b", "Z", "b 2") for c in ("ant", "Bee") for f in files]
    dataset = read(tmp_path, paths)
    assert rows(dataset) == rows_by_folder(image_folder_order(tmp_path))


def test_class_folders_are_one_domain_named_after_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_images(tmp_path / "pets", ["cat/1.png", "dog/1.png"]))
    for spelling in (".", "../pets/", "cat/.."):
        assert rows(read_dataset(spelling)) == [
            ("cat/1.png", "cat", "pets"),
            ("dog/1.png", "dog", "pets"),
        ]


def test_a_class_missing_from_one_domain_shifts_no_label(tmp_path):
    dataset = read(tmp_path, [*CLEAN, "south/ant/1.png"])
    assert dataset.manifest.classes == ("ant", "cat", "dog")
    assert dataset.manifest.labels.tolist() == [1, 1, 2, 2, 0, 1, 1, 2, 2]
    (problem,) = of_kind(dataset, "missing_class")
    assert (problem.path, problem.severity) == ("north", "warning")
    assert "'ant'" in problem.message


def test_empty_folders_are_warnings_and_not_classes(tmp_path):
    for folder in ("north/ant", "west", "east/cat"):
        (tmp_path / folder).mkdir(parents=True)
    dataset = read(tmp_path, CLEAN)
    assert rows(dataset) == rows_by_folder(CLEAN)
    assert dataset.manifest.classes == ("cat", "dog")
    assert [(p.path, p.severity) for p in of_kind(dataset, "missing_class")] == [
        ("north/ant", "warning")
    ]
    assert {p.path for p in of_kind(dataset, "left_out")} == {"east", "west"}


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("horse", "Horse"),
        ("sea lion", " sea  lion "),
        ("café", unicodedata.normalize("NFD", "café")),
    ],
)
def test_two_spellings_are_one_class_with_a_note(tmp_path, name, other):
    dataset = read(tmp_path, [*CLEAN, f"north/{other}/1.png", f"south/{name}/1.png"])
    assert set(dataset.manifest.classes) == {"cat", "dog", name}
    assert kinds(dataset) == {"class_name"}
    assert of_kind(dataset, "class_name")[0].severity == "note"


def test_litter_is_ignored_at_any_depth(tmp_path):
    for folder in ("", "north", "north/cat", "north/cat/more"):
        scatter(write_images(tmp_path, CLEAN) / folder, LITTER)
    np.savez(tmp_path / "statistics.npz", mean=np.zeros(3))
    dataset = read_dataset(tmp_path)
    assert rows(dataset) == rows_by_folder(CLEAN)
    assert kinds(dataset) == set()


def test_any_script_and_any_suffix_are_read(tmp_path):
    names = ["a.JPG", "b.jfif", "c.webp", "d.tif", "e.bmp", "f.gif", "g.avif", "none", "写真.png"]
    paths = [f"{d}/{c}/{n}" for d in ("Київ", "東京") for c in ("قطة", "犬") for n in names]
    assert rows(read(tmp_path, paths)) == rows_by_folder(paths)


@pytest.mark.parametrize(
    "paths",
    [
        ["cat/1.png", "cat/more/1.png", "dog/1.png"],
        ["cat/1.png", "dog/day1/1.png", "dog/day2/1.png"],
        ["cat/1.png", "cat/x/1.png", "cat/x/2.png", "dog/1.png", "dog/x/1.png", "dog/x/2.png"],
    ],
)
def test_sub_folders_of_one_domains_classes(tmp_path, paths):
    dataset = read(tmp_path / "pets", paths)
    assert rows(dataset) == [(path, path[:3], "pets") for path in paths]


def test_stray_images_are_left_out_and_named(tmp_path):
    dataset = read(tmp_path, [*CLEAN, "cover.png", "north/map.png"])
    assert rows(dataset) == rows_by_folder(CLEAN)
    assert "'cover.png', 'north/map.png'" in of_kind(dataset, "unlabelled")[0].message


def test_links_are_followed_and_loops_end(tmp_path):
    store, root = write_images(tmp_path / "store", CLEAN), tmp_path / "data"
    (root / "south/dog").mkdir(parents=True)
    for path in ("north", "south/cat", "south/dog/1.png", "south/dog/2.png"):
        (root / path).symlink_to(store / path)
    loops = {"north/cat/up": store / "north", "south/root": root, "far": tmp_path, "me": "me"}
    for path, target in loops.items():
        (root / path).symlink_to(target)
    dataset = read_dataset(root)
    assert rows(dataset) == rows_by_folder(CLEAN)
    assert {problem.path for problem in of_kind(dataset, "left_out")} == set(loops)


def test_a_link_to_the_folder_above_a_linked_domain_brings_in_nothing(tmp_path):
    store, root = write_images(tmp_path / "store", CLEAN), tmp_path / "data"
    root.mkdir()
    (root / "north").symlink_to(store / "north")
    (store / "north/cat/all").symlink_to(store)
    assert rows(read_dataset(root)) == rows_by_folder(CLEAN[:4])


def test_folders_that_all_link_to_each_other_are_walked_in_bounded_time(tmp_path):
    for here in range(7):
        (tmp_path / str(here)).mkdir()
        for there in range(7):
            (tmp_path / f"{here}/to{there}").symlink_to(tmp_path / str(there))
    assert sum(1 for _ in walk(tmp_path)) < 20_000


def test_links_that_lead_nowhere_are_errors(tmp_path):
    write_images(tmp_path, CLEAN)
    for path in ("west", "north/cat/3.png"):
        (tmp_path / path).symlink_to(tmp_path / "unmounted")
    dataset = read_dataset(tmp_path)
    assert {p.path for p in of_kind(dataset, "unreadable")} == {"west", "north/cat/3.png"}


@pytest.mark.parametrize(
    ("pattern", "domains"),
    [
        ("{domain}/{split}/{label}", ["north", "south"]),
        ("{split}/{domain}/{label}", ["north", "south"]),
        ("{split}/{label}", ["data"]),
        ("{label}/{split}", ["data"]),
    ],
)
@pytest.mark.parametrize("splits", [("train", "val", "test"), ("Training", "Testing")])
def test_split_folders_are_neither_classes_nor_domains(tmp_path, pattern, domains, splits):
    expected = {
        (pattern.format(domain=domain, split=split, label=label) + "/1.png", label, domain)
        for domain in domains
        for split in splits
        for label in ("cat", "dog")
    }
    dataset = read(tmp_path / "data", [path for path, *_ in expected])
    assert set(rows(dataset)) == expected
    assert kinds(dataset) == {"own_split"}
    declared = [next(filter(None, map(split_of, p.split("/"))), 0) for p in dataset.manifest.paths]
    assert list(dataset.manifest.splits) == declared * any(declared)


def test_only_some_domains_have_split_folders(tmp_path):
    dataset = read(tmp_path, [*CLEAN, "west/train/cat/1.png", "west/train/dog/1.png"])
    assert rows(dataset)[-1] == ("west/train/dog/1.png", "dog", "west")


def test_a_test_folder_without_labels_is_left_out(tmp_path):
    dataset = read(tmp_path, ["train/cat/1.png", "train/dog/1.png", "test/1.png"])
    assert dataset.manifest.paths == ("train/cat/1.png", "train/dog/1.png")
    assert of_kind(dataset, "unlabelled")[0].path == "test/1.png"


def test_the_vehicle_train_is_a_class(tmp_path):
    paths = [*CLEAN, "north/train/1.png", "west/train/1.png"]
    dataset = read(tmp_path, paths)
    assert sorted(rows(dataset)) == sorted(rows_by_folder(paths))
    assert of_kind(dataset, "class_name")[0].path == "north/train"


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["train/cat/1.png", "val/cat/1.png", "extra/cat/1.png"], "train/val/test"),
        (["train/cat/1.png", "train/dog/1.png", "spare/cat/1.png"], "train/val/test"),
        (["a/train/cat/1.png", "a/train/dog/1.png", "a/extra/cat/1.png"], "train/val/test"),
        (["train/1.png", "test/1.png"], "train/val/test"),
        (["a/train/1.png", "b/train/1.png"], "train/val/test"),
        ([*CLEAN, "bird/1.png"], "ambiguous.*'bird'"),
        ([f"unzipped/{path}" for path in CLEAN], "unzipped' instead"),
        (["unzipped/a/train/cat/1.png", "unzipped/b/train/cat/1.png"], "unzipped' instead"),
        (["1.png", "2.png"], "2 images but no class folders"),
        ([], "no images"),
    ],
)
def test_an_ambiguous_layout_is_refused_by_name(tmp_path, paths, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, paths)


def test_images_beside_several_tables_name_them(tmp_path):
    for name in ("labels.csv", "notes.csv"):
        (tmp_path / name).write_text("path,label\n1.png,cat\n")
    with pytest.raises(InputError, match=r"several tables: 'labels\.csv', 'notes\.csv'"):
        read(tmp_path, ["1.png"])


def test_array_files_beside_image_folders_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", images=noise(0, (2, 4, 4)), labels=[0, 1])
    with pytest.raises(InputError, match="both array files"):
        read(tmp_path, CLEAN)


def test_unsupported_types_are_counted_and_named(tmp_path):
    scatter(tmp_path, ["north/cat/a.SVG", "north/dog/b.svg", "south/cat/c.nii", "south/d.nii.gz"])
    with pytest.raises(InputError, match="2 SVG files"):
        read_dataset(tmp_path)
    dataset = read(tmp_path, CLEAN)
    svg, nifti = (problem.message for problem in of_kind(dataset, "unsupported_format"))
    assert "2 SVG files" in svg and "'north/cat/a.SVG', 'north/dog/b.svg'" in svg
    assert "2 NIfTI files" in nifti
    assert summary(dataset)["usable"]


NAMES = st.text("aB1 -_é犬#,", min_size=1, max_size=4).filter(lambda n: n == " ".join(n.split()))
SEVERAL = st.lists(NAMES, min_size=2, max_size=3, unique_by=name_key)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(domains=SEVERAL, classes=SEVERAL, data=st.data())
def test_any_tree_reads_as_image_folder_reads_it_without_litter(
    tmp_path_factory, domains, classes, data
):
    files = st.lists(
        st.lists(NAMES, min_size=1, max_size=3).map("/".join),
        min_size=1,
        max_size=2,
        unique_by=name_key,
    )
    paths = [f"{d}/{c}/{name}.png" for d in domains for c in classes for name in data.draw(files)]
    root = write_images(tmp_path_factory.mktemp("tree"), paths)
    expected = rows_by_folder(image_folder_order(root))
    folders = sorted({parent for path in paths for parent in (root / path).parents[:3]})
    for folder in data.draw(st.lists(st.sampled_from(folders), max_size=3, unique=True)):
        scatter(folder, LITTER)
        (folder / "loop").symlink_to(root)
    assert rows(read_dataset(root, Reading(layout="domain/class"))) == expected
