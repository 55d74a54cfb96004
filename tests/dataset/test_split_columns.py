import pytest
from data_files import kinds, write_images
from table_files import read_table, splits

from tailmean._core.errors import InputError
from tailmean._dataset.reader import read_dataset


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("is_test", ["0", "0", "1", "0"], "..T."),
        ("isTest", ["FALSE", "TRUE", "TRUE", "TRUE"], ".TTT"),
        ("is_valid", ["False", "False", "True", "False"], "..v."),
        ("is_train", ["1", "1", "0", "1"], "..T."),
        ("is_training_img", ["1", "1", "0", "1"], "..T."),
        ("is_train,is_val", ["1,0", "0,1", "0,0", "1,0"], ".vT."),
        ("is_valid,is_test", ["0,0", "1,0", "0,1", "0,0"], ".vT."),
        ("set", ["", "test", "", ""], ".T.."),
        ("split", ["", "test", "val", ""], ".Tv."),
        ("remark", ["", "holdout", "", ""], ".T.."),
        ("set", ["test", "test", "test", "test"], "TTTT"),
        ("set", ["train", "external_test", "train", "train"], ".T.."),
        ("cohort", ["training", "internal validation", "external validation", "test2"], ".vTT"),
        ("split,is_test", ["train,0", "val,0", "test,1", "train,0"], ".vT."),
    ],
)
def test_rows_that_are_held_out_in_any_way_are_known(tmp_path, header, rows, expected):
    dataset = read_table(tmp_path, header, *rows)
    assert splits(dataset) == expected
    assert f"'{header.split(',')[0]}'" in dataset.taken


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("is_test", ["0", "maybe"], "row 3 has 'maybe' under 'is_test'"),
        ("set", ["test", "other"], "row 3 has 'other' as its split"),
        ("split", ["train", ""], "row 3 has '' as its split"),
        ("Test", ["0", "1", "0"], "'Test' would keep 1 of 3 rows.*split=Test"),
        ("is_valid", ["1", "1", "0"], "'is_valid' would keep 2 of 3 rows.*split=is_valid"),
        ("split,is_test", ["train,0", "train,1"], "give row 3 different splits"),
        ("split", ["0", "2", "1"], "holds '0', '1', '2'.*which rows are for testing"),
        ("split", ["TR", "VA", "TE", "EX"], "which rows are for testing"),
        ("test_1", ["1", "1", "0"], "'test_1' would keep 2 of 3 rows"),
        ("test_1", ["1", "0", "0"], "'test_1' would keep 1 of 3 rows"),
        ("partition", ["0", "2", "0"], "'partition' holds '0', '2'"),
        ("train_test", ["A", "B"], "'train_test' holds 'A', 'B'"),
        ("a,b", ["train,test", "test,train"], "'a', 'b' give row 2 different splits"),
    ],
)
def test_an_unclear_split_is_refused_and_can_be_turned_off(tmp_path, header, rows, message):
    with pytest.raises(InputError, match=message):
        read_table(tmp_path, header, *rows)
    assert set(splits(read_table(tmp_path, header, *rows, split=""))) == {"."}


def test_folds_are_ignored_with_a_warning(tmp_path):
    dataset = read_table(tmp_path, "split", *"0123")
    assert (splits(dataset), "unexplained" in kinds(dataset)) == ("....", True)


def test_a_named_column_is_believed(tmp_path):
    assert splits(read_table(tmp_path, "is_valid", "1", "1", "0", split="is_valid")) == "vv."


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("used_test", ["PCR", "smear"]),
        ("test", ["PCR", "smear"]),
        ("vehicle", ["train", ""]),
        ("valid", ["1", "1"]),
    ],
)
def test_other_uses_of_the_words_are_no_split(tmp_path, header, rows):
    assert splits(read_table(tmp_path, header, *rows)) == ".."


def test_is_test_is_no_class_beside_one_hot_columns(tmp_path):
    write_images(tmp_path, ["0.png", "1.png", "2.png"])
    text = "path,car,train,is_test\n0.png,1,0,0\n1.png,0,1,0\n2.png,0,1,1"
    (tmp_path / "list.csv").write_text(text)
    dataset = read_dataset(tmp_path / "list.csv")
    assert (dataset.manifest.classes, splits(dataset)) == (("car", "train"), "..T")
