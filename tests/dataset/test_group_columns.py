import openpyxl
import pytest
from data_files import of_kind, write_images
from table_files import groups, read_table

from tailmean._dataset.reader import read_dataset


@pytest.mark.parametrize("title", ["patient_id", "Patient", "lesion_id", "Case No.", "slideID"])
def test_a_column_of_ids_is_the_group_and_that_is_said(tmp_path, title):
    dataset = read_table(tmp_path, title, "p1", "p1", "p2", "p2")
    assert groups(dataset) == "AABB"
    assert f"by the column '{title}'" in of_kind(dataset, "groups")[0].message


def test_an_empty_name_turns_the_group_off(tmp_path):
    assert groups(read_table(tmp_path, "patient_id", "p", "p", "q", "q", group="")) == "ABCD"


def test_a_named_column_is_the_only_group(tmp_path):
    dataset = read_table(tmp_path, "patient_id,box", "p,1", "p,2", "q,2", "q,3", group="box")
    assert groups(dataset) == "ABBC"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["1,p", "2,p", "3,q", "3,q", "4,r", "5,r"], "AABBCC"),
        (["1,p", "1,p", "1,NA", "2,NA", "2,NA", "3,2"], "AAABBC"),
        (["1,p", "1,q", "2,q", "3,r", "3,r", "4,s"], "AAABBC"),
        (["1,p", "2,p", "1,q", "2,q", "1,r", "2,r"], "AABBCC"),
    ],
    ids=["nested", "patient unknown", "one id under two patients", "counted within each patient"],
)
def test_several_columns_of_ids_are_joined(tmp_path, rows, expected):
    assert groups(read_table(tmp_path, "lesion_id,patient_id", *rows)) == expected


def test_a_column_that_is_the_class_under_another_name_is_no_group(tmp_path):
    dataset = read_table(tmp_path, "lesion", "mole", "wart", "mole", "wart")
    assert groups(dataset) == "ABCD"


def test_a_placeholder_or_an_id_that_fills_a_domain_names_no_patient(tmp_path):
    rows = ["north,0"] * 5 + ["south,1", "south,1", "south,2", "south,unknown", "south,unknown"]
    assert groups(read_table(tmp_path, "domain,patient_id", *rows)) == "ABCDEFFGHI"


@pytest.mark.parametrize("title", ["group", "patient_id"])
def test_spellings_of_a_number_are_one_group(tmp_path, title):
    dataset = read_table(tmp_path, title, "3", "3.0", "003", "３", "30", "3.1", "3.10")
    assert groups(dataset) == "AAAABCD"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["x,p", "x,p", "x,", "x,q", "x,"], "AABCD"),
        (["x,p", "x,", "x,", "x,"], "ABCD"),
        (["x,p", "x,q", "y,", "y,"], "ABCD"),
        (["x,p", "x,NA", "x,q", "x,"], "ABCD"),
    ],
    ids=["typed on every row", "one cell", "a domain without ids", "NA"],
)
def test_other_empty_cells_are_no_group(tmp_path, rows, expected):
    assert groups(read_table(tmp_path, "domain,group", *rows)) == expected


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    write_images(tmp_path, [f"{i}.png" for i in range(6)])
    book = openpyxl.Workbook()
    book.active.append(["path", "label", "group"])
    for i, cells in enumerate([["a", "p"], [], [], ["b"], ["b", "q"], ["b", "q"]]):
        book.active.append([f"{i}.png", *cells])
    book.active.merge_cells("B2:B4")
    book.active.merge_cells("C2:C4")
    book.save(tmp_path / "list.xlsx")
    assert groups(read_dataset(tmp_path / "list.xlsx")) == "AAABCC"


@pytest.mark.parametrize("title", ["patient_age", "patient_zip_code", "age_group_id", "no_lesion"])
def test_a_fact_about_a_patient_is_no_id(tmp_path, title):
    assert groups(read_table(tmp_path, title, "3", "3", "4", "4")) == "ABCD"


@pytest.mark.parametrize("titles", ["study_id,lesion_id", "donor_id,patient"])
def test_a_coarse_column_does_not_hide_the_ids_that_cross_it(tmp_path, titles):
    rows = [f"S{i % 3},P{i // 2}" for i in range(8)]
    assert groups(read_table(tmp_path, titles, *rows)) == "AABBCCDD"


@pytest.mark.parametrize("titles", ["group,patient_id", "patient_id,group"])
def test_a_group_column_and_the_patients_hold_where_one_is_within_the_other(tmp_path, titles):
    rows = [f"S{i},P{i // 3}" for i in range(6)]
    assert groups(read_table(tmp_path, titles, *rows)) == "AAABBB"
