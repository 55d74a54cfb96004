import csv
import io
import unicodedata

import pytest
from data_files import CLEAN, kinds, of_kind, rows, rows_by_folder, write_images
from hypothesis import given, settings
from hypothesis import strategies as st

from tailmean._core.errors import InputError
from tailmean._dataset.listing.sheets.sheet import ColumnRequest
from tailmean._dataset.listing.table import read_sheet
from tailmean._dataset.reader import read_dataset

ROWS = [(f"img/{i}.png", *names) for i, names in enumerate([("café", "Zürich"), ("thé", "Zürich")])]
TEXT = "path,label,domain\n" + "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    write_images(tmp_path, [f"img/{i}.png" for i in range(6)])

    def read(content, **options):
        (tmp_path / "list.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_dataset(tmp_path / "list.csv", **options)

    return read


FORMS = {
    "clean": TEXT,
    "semicolons": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "spaces": TEXT.replace(",", "   "),
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "title": 'Image list, by class; "draft\nFile:,list.csv\n\n' + TEXT,
    "excel's sep line": "sep=;\n" + TEXT.replace(",", ";"),
    "empty rows": TEXT.replace("\n", "\n\n,,\n  \n"),
    "comments": TEXT + "# checked, twice\n",
    "repeated header": TEXT + "\ufeffPath,Label,Domain\n",
    "header case": TEXT.replace("path,label,domain", "PATH,Label, Domain "),
    "header synonyms": TEXT.replace("path,label", "File name,class"),
    "column order": "domain,path,label\n" + "".join(f"{d},{p},{c}\n" for p, c, d in ROWS),
    "row order": "path,label,domain\n" + "".join(",".join(row) + "\n" for row in ROWS[::-1]),
    "padding": TEXT.replace(",", " ,\u00a0 "),
    "padded quotes": TEXT.replace("café", ' "café" '),
    "extra columns": ",path,label,domain,class\n"
    + "".join(f'7,{p},{c},{d},"two\nlines" \n' for p, c, d in ROWS),
    "an unnamed column": TEXT.replace("domain", "domain,").replace("Zürich", "Zürich,seen"),
    "trailing delimiters": TEXT.replace("Zürich", "Zürich,,"),
    "colours from a terminal": TEXT.replace("thé", "\x1b[32mthé\x1b[0m"),
    "full-width letters": TEXT.replace("label", "ｌａｂｅｌ"),
    "backslashes": TEXT.replace("img/", ".\\img\\"),
    "decomposed accents": unicodedata.normalize("NFD", TEXT),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_spreadsheets_table_reads_as_the_clean_one(read, form):
    dataset = read(FORMS[form])
    assert rows(dataset) == ROWS
    assert kinds(dataset) == set()


def test_a_table_gives_the_manifest_that_its_folders_give(tmp_path):
    write_images(tmp_path, CLEAN)
    lines = [",".join(row) for row in rows_by_folder(CLEAN[::-1])]
    (tmp_path / "list.txt").write_text("\n".join(["path,label,domain", *lines]))
    listed, walked = read_dataset(tmp_path / "list.txt"), read_dataset(tmp_path)
    assert rows(listed) == rows(walked)
    assert listed.manifest.digests == walked.manifest.digests


def test_labels_are_text(read):
    labels = ["007", "7", "NA", "None", "TRUE", "1e3"]
    dataset = read("path,label\n" + "".join(f"img/{i}.png,{c}\n" for i, c in enumerate(labels)))
    assert dataset.manifest.classes == tuple(sorted(labels))
    assert "'007', '7'" in of_kind(dataset, "class_name")[0].message


def test_no_domain_column_means_one_domain_and_a_lookalike_is_noted(read):
    dataset = read("path,label,Site\nimg/0.png,a,x\nimg/1.png,b,x\nimg/2.png,a,y\nimg/3.png,b,y")
    assert dataset.manifest.domain_names == ("list",)
    assert "--column domain=Site" in of_kind(dataset, "unexplained")[0].message


def test_spellings_of_a_domain_are_one_domain(read):
    dataset = read("path,label,domain\nimg/0.png,a,North\nimg/1.png,b,north\nimg/2.png,a,north\n")
    assert dataset.manifest.domain_names == ("north",)


def test_paths_are_relative_to_the_table_and_absolute_ones_stay(tmp_path):
    write_images(tmp_path, ["a.png", "b.png"])
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/t.csv").write_text(f"path,label\n../a.png,a\n{tmp_path / 'b.png'},b\n")
    manifest = read_dataset(tmp_path / "lists/t.csv").manifest
    assert manifest.paths == ("../a.png", (tmp_path / "b.png").as_posix())
    assert manifest.root == tmp_path / "lists"


def test_a_composed_path_finds_a_decomposed_file(read, tmp_path):
    write_images(tmp_path, [unicodedata.normalize("NFD", "é.png")])
    assert len(read("path,label\né.png,a\nimg/0.png,b\n").manifest) == 2


def test_a_missing_file_is_named_with_its_row(read):
    dataset = read(TEXT + "\nimg/9.png,thé,Zürich\nimg/9.cr2,thé,Zürich\n")
    assert rows(dataset) == ROWS
    assert "'img/9.png' (row 5): no such file" in of_kind(dataset, "unreadable")[0].message
    assert of_kind(dataset, "unsupported_format")[0].path == "img/9.cr2"


def test_groups_and_copies_merge_transitively(read, tmp_path):
    (tmp_path / "img/2.png").write_bytes((tmp_path / "img/1.png").read_bytes())
    groups = ["p1", "P1 ", "p2", "p2", "", ""]
    text = "path,label,group\n" + "".join(f"img/{i}.png,a,{g}\n" for i, g in enumerate(groups))
    assert read(text).manifest.groups.tolist() == [0, 0, 0, 0, 1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("img/0.png,cat,x\n", "no header row.*'img/0.png,cat,x'"),
        (TEXT.encode("utf-16"), "not UTF-8.*Save it as 'CSV UTF-8'"),
        (TEXT.replace("é", "e").replace("ü", "u").encode("utf-16-le"), "UTF-16.*'CSV UTF-8'"),
        (TEXT.encode("cp1252"), "byte 31 is not UTF-8.*Save it as 'CSV UTF-8'"),
        (TEXT + "img/2.png,nan,x\n", "row 4 has no label .'nan' is a missing value"),
        (TEXT + "img/2.png,café|thé,x\n", "row 4 has several labels"),
        ("path,a,b\nimg/0.png,1,0\nimg/1.png,1,1\n", "row 3 has several labels"),
        (
            "path,label,split\nimg/0.png,a,later\nimg/1.png,a,test\n",
            "row 2 has 'later' as its split",
        ),
        ("Scan,Cell Type\nimg/0.png,a\n", "--column path=Scan --column label='Cell Type'"),
        ("path,label\n", "lists no images"),
        ("path,label,Label\n", "row 1 has more than one column"),
        ("file,image,label\n", "could be the path: 'file', 'image'"),
        (TEXT + "img/2.png,,x\n,a,x\nimg/3.png,a\n", "4 has no label.*5 has no path.*6 has no dom"),
        (TEXT + "img/2.png,#N/A,x\n", "row 4 has the formula error"),
        (TEXT + "img/2.png,cat, tabby,x\n", "row 4 has 4 cells"),
        (TEXT + "Total,,\n", r"row 4 has no label \(it has 'Total'\)"),
        ('path,label,note\nimg/0.png,a,"oops\nimg/1.png,b,\n', "row 2 opens a quote"),
        (b"PK\x03\x04\x14\0\0\0", "CSV UTF-8"),
        (b"path,label\n\x81\x8d", "CSV UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_row_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


CELLS = st.text("aZ07é€ ,;|\"'", min_size=1, max_size=5).filter(lambda cell: cell == cell.strip())
SEEDED = settings(derandomize=True, deadline=None, max_examples=100, database=None)


@SEEDED
@given(
    records=st.lists(st.tuples(*[CELLS] * 5), min_size=1, max_size=4),
    order=st.permutations(range(5)),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.lists(st.lists(CELLS, max_size=2), max_size=2),
    pad=st.sampled_from(["", "  "]),
)
def test_whatever_a_csv_writer_writes_is_read_back(
    tmp_path_factory, records, order, delimiter, ending, encoding, quoting, title, pad
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows(title)
    for record in [("Path", "LABEL", "domain", "group", "notes"), *records]:
        writer.writerows([[pad + record[i] + pad for i in order], []])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    sheet = read_sheet(path, ColumnRequest(("path", "label"), {}))
    assert [cells for _, cells in sheet.rows] == [[row[i] for i in order] for row in records]


@SEEDED
@given(st.binary(max_size=30) | st.text('a.,;"#\\/ \t\r\né', max_size=30).map(str.encode))
def test_any_bytes_give_a_manifest_or_a_message(tmp_path_factory, body):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(b"path,label\n" + body)
    try:
        assert of_kind(read_dataset(path), "unreadable")
    except InputError as error:
        assert "any.csv" in str(error)
