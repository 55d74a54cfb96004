"""Patients, objects and pictures that the data names without a group column."""

from collections import defaultdict
from itertools import product

import numpy as np
import pytest
from data_files import kinds, noise, of_kind, write_images
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage

import tailmean
from tailmean import InputError
from tailmean._core.recipe import Splitting
from tailmean._dataset.folds import check_fold, make_folds
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.reader import read_dataset
from tailmean._dataset.split import make_split


def read(root, paths, **reading):
    return read_dataset(write_images(root, paths), Reading(**reading))


def together(dataset):
    """The paths of each group of several images."""
    paths = defaultdict(list)
    for path, group in zip(dataset.manifest.paths, dataset.manifest.groups, strict=True):
        paths[group].append(path)
    return sorted(sorted(each) for each in paths.values() if len(each) > 1)


def sizes(dataset):
    return sorted(np.bincount(dataset.manifest.groups).tolist())


def split(dataset):
    return make_split(dataset.manifest, make_folds("train", dataset.manifest, 1)[0], Splitting(), 0)


def validated(dataset):
    """The (domain, class) pairs that have validation images."""
    manifest, rows = dataset.manifest, split(dataset).validation
    return set(zip(manifest.domains[rows].tolist(), manifest.labels[rows].tolist(), strict=True))


def write_table(root, header, rows):
    (root / "t.csv").write_text("\n".join([header, *(",".join(row) for row in rows)]))
    return root / "t.csv"


def write_dicom(root, patients):
    for path, patient in patients.items():
        scan = Dataset()
        scan.file_meta = FileMetaDataset()
        scan.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        scan.SOPClassUID = SecondaryCaptureImageStorage
        scan.PatientID = patient
        scan.set_pixel_data(noise(path, (8, 8)), "MONOCHROME2", 8)
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        scan.save_as(root / path, enforce_file_format=True)
    return root


PATIENTS = [
    f"{site}/{label}/{site[0]}{label}{patient}/{i}.png"
    for site, label, patient, i in product(("north", "south"), "ab", range(5), range(2))
]


def test_no_patient_folder_is_on_both_sides_of_the_split(tmp_path):
    dataset = read(tmp_path, PATIENTS)
    sides = split(dataset)
    training, validation = (
        {dataset.manifest.paths[row].split("/")[2] for row in rows}
        for rows in (sides.training, sides.validation)
    )
    assert (len(training), len(validation), training & validation) == (16, 4, set())
    assert "20 groups by their folders" in of_kind(dataset, "groups")[0].message
    assert dataset.group_names["north/a/na0/1.png"] == "na0"
    assert tailmean.check(tmp_path)["groups"] == 20


def test_patient_folders_count_in_a_table_and_under_a_layout(tmp_path):
    assert sizes(read(tmp_path, PATIENTS, layout="domain/class")) == [2] * 20
    rows = [(path, *path.split("/")[:2]) for path in PATIENTS]
    assert sizes(read_dataset(write_table(tmp_path, "path,domain,label", rows))) == [2] * 20


def test_a_patient_folder_above_a_tables_images_is_a_group(tmp_path):
    paths = [f"all/patient{p}/study{s}/0.png" for p in range(4) for s in range(2)]
    table = write_table(
        write_images(tmp_path, paths), "path,label", zip(paths, "ab" * 4, strict=True)
    )
    assert sizes(read_dataset(table)) == [2] * 4


def test_patients_numbered_anew_in_each_class_are_not_the_classes(tmp_path):
    dataset = read(
        tmp_path, [f"{c}/patient{p}/{i}.png" for c in "ab" for p in (1, 2) for i in "12"]
    )
    assert (dataset.manifest.classes, sizes(dataset)) == (("a", "b"), [4, 4])


def test_a_folder_named_like_its_class_is_a_group_too(tmp_path):
    paths = [f"{d}/{c}/{p}/{i}.png" for d, c, p, i in product("xy", "01", "01234", "01")]
    assert sizes(read(tmp_path, paths)) == [4] * 10


@pytest.mark.parametrize("folder", ["patient{}", "{:03}", "2024-01-0{}", "view {}"])
def test_folders_that_restart_at_each_site_do_not_join_the_sites(tmp_path, folder):
    paths = [
        f"{site}/{'ab'[(p + (site == 'north')) % 2]}/{folder.format(p)}/{i}.png"
        for site, p, i in product(("north", "south"), range(1, 7), range(2))
    ]
    dataset = read(tmp_path, paths)
    assert sizes(dataset) == [2] * 12
    assert "leak" not in kinds(dataset)
    assert len(set(dataset.group_names.values())) == 12


def test_one_patient_who_visits_two_sites_is_one_group(tmp_path):
    visits = ["north/a/patient17/0.png", "south/b/Patient17/0.png"]
    dataset = read(tmp_path, [*PATIENTS, *visits])
    assert visits in together(dataset)
    assert "leak" in kinds(dataset)


@pytest.mark.parametrize("folder", ["patient{}", "{:03}", "LIDC-IDRI-{:04}"])
def test_patients_on_two_scanners_are_not_unseen_but_can_be_trained_on(tmp_path, folder):
    paths = [f"{s}/{'ab'[p % 2]}/{folder.format(p)}/0.png" for s, p in product("xy", range(10))]
    dataset = read(tmp_path, paths)
    assert (sizes(dataset), len(validated(dataset))) == ([2] * 10, 4)
    (fold,) = make_folds("train", dataset.manifest, 1, holdout="y")
    with pytest.raises(InputError, match="put the domain's name before each id"):
        check_fold(fold, dataset.manifest, Splitting())


@pytest.mark.parametrize("below", ["{v}0X/patient{c}{p}", "visit{v}/P_{n}", "{n}/slide{v}"])
def test_the_patients_folder_is_the_group_at_any_depth(tmp_path, below):
    paths = [
        f"{c}/{below.format(c=c, v=v, p=p, n=ord(c) * 10 + p)}/0.png"
        for c, v, p in product("ab", range(4), range(3))
    ]
    assert sizes(read(tmp_path, paths, layout="class")) == [4] * 6


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("train_images/1000{p}", [2] * 10),
        ("scans/LIDC-IDRI-000{p}/view{i}", [2] * 10),
        ("part{i}", [1] * 20),
        ("all/n0{c}", [1] * 20),
    ],
)
def test_small_folders_in_a_tables_paths_are_groups(tmp_path, folder, expected):
    rows = [
        (f"{folder.format(p=p, i=i, c=p % 5)}/{p}_{i}.png", "abcde"[p % 5])
        for p, i in product(range(10), range(2))
    ]
    write_images(tmp_path, [row[0] for row in rows])
    dataset = read_dataset(write_table(tmp_path, "path,label", rows))
    assert sizes(dataset) == expected
    assert "group_too_broad" not in kinds(dataset)


@pytest.mark.parametrize("below", ["images", "camera", "camera {c}", "{view}"])
def test_a_folder_that_swallows_a_class_is_no_group(tmp_path, below):
    paths = [
        f"{c}/{below.format(c=c, view=('left', 'right')[i % 2])}/{i}.png"
        for c, i in product("ab", range(10))
    ]
    dataset = read(tmp_path, paths, layout="class")
    assert (sizes(dataset), validated(dataset)) == ([1] * 20, {(0, 0), (0, 1)})


def test_patients_are_found_below_a_folder_that_is_no_group(tmp_path):
    paths = [f"{c}/scanner/{c}{p}/{i}.png" for c, p, i in product("ab", range(5), range(2))]
    assert sizes(read(tmp_path, paths, layout="class")) == [2] * 10


def test_roboflows_versions_of_one_picture_are_a_group(tmp_path):
    paths = [
        f"{site}/{c}/plant{n}_jpg.rf.{version * 32}.jpg"
        for site, c, n, version in product(("north", "south"), "ab", range(3), "0f")
    ]
    dataset = read(tmp_path, paths)
    assert together(dataset) == [paths[i : i + 2] for i in range(0, 24, 2)]
    assert "'.rf.'" in of_kind(dataset, "groups")[0].message


def test_an_empty_group_column_turns_every_evident_group_off(tmp_path):
    write_dicom(tmp_path, {f"north/a/{i}.dcm": f"p{i // 2}" for i in range(4)})
    siblings = [f"north/b/x_jpg.rf.{version * 32}.jpg" for version in "0f"]
    dataset = read(tmp_path, PATIENTS + siblings, columns={"group": ""})
    assert (together(dataset), dataset.group_names) == ([], {})


def test_one_filled_group_cell_does_not_switch_patient_ids_off(tmp_path):
    write_dicom(tmp_path, {f"{i}.dcm": f"p{i // 2}" for i in range(8)})
    rows = [(f"{i}.dcm", "ab"[i // 4], "twins" if i in (0, 2) else "") for i in range(8)]
    assert sizes(read_dataset(write_table(tmp_path, "path,label,group", rows))) == [2, 2, 4]


@pytest.mark.parametrize("shared", ["Anonymous", "NORTH-EXPORT", "export {c}"])
def test_a_site_with_one_patient_id_gets_validation_images(tmp_path, shared):
    files = list(product("ab", range(10)))
    write_dicom(tmp_path, {f"north/{c}/{i}.dcm": shared.format(c=c) for c, i in files})
    write_dicom(tmp_path, {f"south/{c}/{i}.dcm": f"{c}{i // 2}" for c, i in files})
    dataset = read_dataset(tmp_path)
    assert sizes(dataset) == [1] * 20 + [2] * 10
    assert len(validated(dataset)) == 4


def test_a_pattern_finds_groups_in_the_names_of_files(tmp_path):
    paths = ["a/AB_1.png", "a/CD_1.png", "a/other.png", "b/AB_2.png", "b/EF_1.png"]
    dataset = read(tmp_path, paths, group_pattern="^([A-Z]+)_")
    assert together(dataset) == [["a/AB_1.png", "b/AB_2.png"]]
    assert of_kind(dataset, "unexplained")[0].path == "a/other.png"
    table = write_table(tmp_path, "path,label", [(path, path[0]) for path in paths])
    assert together(read_dataset(table, Reading(group_pattern="^([A-Z]+)_"))) == together(dataset)


def test_a_pattern_applies_to_the_rows_of_an_array_file(tmp_path):
    np.savez(tmp_path / "x.npz", images=noise(0, (30, 6, 6)), labels=[0, 1] * 15)
    dataset = read_dataset(tmp_path / "x.npz", Reading(group_pattern=r"(#\d*)\d$"))
    assert sizes(dataset) == [10] * 3


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("([A-Z", "not a regular expression"), (r"\d+", "no bracket"), ("(a)/", "none of .*'1.png'")],
)
def test_a_pattern_that_cannot_work_is_refused(tmp_path, pattern, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, ["a/1.png", "b/2.png"], group_pattern=pattern)


def test_one_patient_id_is_no_group_where_every_class_is_small(tmp_path):
    write_dicom(tmp_path, {f"{c}/{i}.dcm": "EXPORT" for c, i in product("abc", range(4))})
    assert sizes(read_dataset(tmp_path)) == [1] * 12
