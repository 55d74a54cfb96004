import pytest

from tailmean._dataset.names import match_classes
from tailmean._dataset.rewritten import possible_classes


def possible(labels, classes):
    found = possible_classes(labels, match_classes(labels, classes), classes)
    return [[classes[i] for i in each] for each in found]


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("03", "3"),
        ("3", "3.0"),
        ("+1", "1"),
        ("2.10", "2.1"),
        ("2.5", "2,5"),
        ("1,000", "1000"),
        ("7E2", "7.00E+02"),
        ("7E2", "700"),
        ("4006381333931", "4.00638E+12"),
        ("4-5", "05-Apr"),
        ("4-5", "4-May"),
        ("4-5", "2024-04-05 00:00:00"),
        ("4.5", "04. Mai"),
        ("1/2", "01/02/24"),
        ("10-19", "Oct-19"),
        ("SEPT2", "2-Sep"),
        ("2020-01-05", "1/5/2020"),
        ("true", "TRUE"),
        ("false", "FALSCH"),
        ("50%", "50.00%"),
        ("1:2", "01:02:00 AM"),
    ],
)
def test_a_rewritten_label_finds_its_class(name, saved):
    assert possible([saved, "cat"], ["cat", name, "9-9"]) == [[name], ["cat"]]


@pytest.mark.parametrize(
    ("name", "label"),
    [("3", "03"), ("2.1", "2.10"), ("4-5", "5-4"), ("1.2", "1.2.10"), ("2020-01-05", "2020-05-01")],
)
def test_a_name_that_no_spreadsheet_makes_of_the_class_is_another_class(name, label):
    assert possible([label], [name]) == [[]]


def test_a_label_that_two_classes_become_stands_for_both():
    classes = ["03", "2.1", "2.10", "4-5", "5-4"]
    assert possible(["2.1"], classes) == [["2.1", "2.10"]]
    assert possible(["2.1", "2.10", "3"], classes) == [["2.1", "2.10"], ["2.10"], ["03"]]
    assert possible(["05-Apr"], classes) == [["4-5", "5-4"]]


def test_a_table_that_no_spreadsheet_has_touched_is_read_as_it_stands():
    assert possible(["2.1", "2.10"], ["2.1", "2.10"]) == [["2.1"], ["2.10"]]
    assert possible(["2.1", "03"], ["2.1", "2.10", "03"]) == [["2.1"], ["03"]]
    assert possible(["2.1", "2.10"], ["2.10"]) == [[], ["2.10"]]
