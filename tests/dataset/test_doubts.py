"""What a reading leaves unexplained, under names that no list of words knows."""

import json
from itertools import product

import numpy as np
import pytest
from data_files import noise, write_images
from PIL import Image
from table_files import suggested

import tailmean
from tailmean import InputError
from tailmean._dataset.doubts.search import labelled_table, unlabelled_table
from tailmean._dataset.listing.entries import Reading

CLASSES = ["farn", "moos", "rohr"]
ROWS = list(enumerate(CLASSES * 12))
SORTED = [f"{label}/{i:03}.png" for i, label in ROWS]
FLAT = [f"bilder/{i:03}.png" for i, _ in ROWS]


def write(root, images, files=None):
    write_images(root, images)
    for name, text in (files or {}).items():
        (root / name).write_text(text)
    return root / "list.csv" if "list.csv" in (files or {}) else root


def table(header, cells, paths=FLAT):
    """`cells` gives the rest of a row from its number and its class."""
    return "\n".join([header, *(f"{paths[i]},{cells(i, label)}" for i, label in ROWS)])


def listed(title, cell):
    text = table(f"path,label,{title}", lambda i, label: f"{label},{cell(i)}")
    return FLAT, {"list.csv": text}


def tree(pattern, *ranges):
    """`{0}` is the class, and `{n}` a running number."""
    items = enumerate(product(CLASSES, *ranges))
    return [pattern.format(*item, n=n) + ".png" for n, item in items]


NAMES = ["Anna", "Bela", "Cem", "Dora", "Emil", "Finn", "Gil", "Hana", "Ivo", "Jan", "Kai", "Lev"]


def named(name, sites=("", "")):
    """Twelve objects, each with three images in one class."""
    shots = product(range(12), range(3))
    return [f"{sites[k % 2]}{CLASSES[k % 3]}/{name(k, shot)}.png" for k, shot in shots], {}


GROUPED = {
    "a prefix": named(lambda k, shot: f"kuh{k}_bild_{3 * k + shot}"),
    "a prefix in Chinese": named(lambda k, shot: f"患者{k:02}-{shot}"),
    "a bare number": named(lambda k, shot: f"{4100 + 7 * k}_{shot}"),
    "a person's name": named(lambda k, shot: f"{NAMES[k]}_{shot}"),
    "a view's letter": named(lambda k, shot: f"W{k:02}{'abc'[shot]}"),
    "a copy's number": named(lambda k, shot: f"probe {k} ({shot + 1})"),
    "after the class": named(lambda k, shot: f"{CLASSES[k % 3]}_T{k}_{shot}"),
    "after a counter": named(lambda k, shot: f"{3 * k + shot:04}_lote{k}"),
    "after a constant": named(lambda k, shot: f"IMG_raum_{k:02}_{shot}"),
    "a second": named(lambda k, shot: f"20240105-0810{k:02}_{shot}"),
    "a folder": named(lambda k, shot: f"tier_{k}/{shot}", ["ost/", "west/"]),
    "a folder in a shard": named(
        lambda k, shot: f"a{k % 5}/a{k % 5}{7000 + k}/{shot}", ["ost/", "west/"]
    ),
    "a column of codes": listed("oblea", lambda i: f"W{100 + i % 12}"),
    "a column of numbers": listed("Tiernummer", lambda i: 300 + i % 12),
    "a column across classes": listed("корова", lambda i: f"K-{i // 3}"),
    "a column of long numbers": listed("nhs_number", lambda i: 9434765919 + 11 * (i // 3)),
    "a column of small numbers": listed("Wafer", lambda i: 20 + i % 12),
    "a column like years": listed("Ohrmarke", lambda i: 2001 + i % 12),
    "a column like ranges": listed("lote", lambda i: f"14-{100 + i % 12}"),
    "a column of scattered numbers": listed("Tier", lambda i: 500 + 7 * (i // 2 % 12)),
    "a column of ages' numbers": listed("cow_id", lambda i: 30 + i // 2 % 12),
    "a column of names": listed("Proband", lambda i: NAMES[i % 12]),
    "a table beside": (
        SORTED,
        {"meta.csv": table("datei,kuh", lambda i, _: f"K{i % 12}", SORTED)},
    ),
}


@pytest.mark.parametrize("case", GROUPED)
def test_a_key_that_repeats_like_an_id_is_a_group_with_or_without_labels(tmp_path, case):
    data = write(tmp_path, *GROUPED[case])
    found = tailmean.check(data)
    assert (found["classes"], found["groups"]) == (CLASSES, 12)
    assert "groups" in [problem["kind"] for problem in found["problems"]]
    labelled, site = labelled_table(data, Reading(), {}), unlabelled_table(data, Reading(), CLASSES)
    assert {e.path: e.group for e in site.entries} == {e.path: e.group for e in labelled.entries}
    assert tailmean.check(data, columns={"group": ""})["groups"] == 36


ORDINARY = {
    "counters": (tree("{0}/{1}", range(12)), {}),
    "a camera's names": (tree("{0}/IMG_{n:04}", range(12)), {}),
    "the class and a counter": (tree("{0}/{0}.{1}", range(12)), {}),
    "kinds of a class": (tree("{0}/n0210{0}{1}_{2}", "12", range(6)), {}),
    "a counter after some kinds": (tree("{0}/{1}{2}", ["", "dicht_"], range(6)), {}),
    "dates": (tree("{0}/2024-01-{1:02}_{n}", range(1, 13)), {}),
    "sites": (tree("{1}/{0}/{2}", ["nord", "sued"], range(6)), {}),
    "unequal sites": (tree("nord/{0}/{1}", range(9)) + tree("sued/{0}/{1}", range(3)), {}),
    "sites that count through their classes": (
        [
            f"{site}/{label}/" + (f"scan.{i:04}" if i % 2 else f"{i:04}.png")
            for (i, label), site in product(ROWS[:18], ("nord", "sued"))
        ],
        {},
    ),
    "numbered sites": (tree("site{1}/{0}/{2}", "12", range(6)), {}),
    "a split": (tree("train/{0}/{0}_{1}", range(9)) + tree("test/{0}/{0}_{1}", range(3)), {}),
    "ages": listed("Alter", lambda i: 30 + i * 7 % 13),
    "weights": listed("Gewicht", lambda i: 90 + i * 7 % 20 + 3 * (i % 20 > 15)),
    "lettered sites": (tree("werk_{1}/{0}/{2}", "abc", range(4)), {}),
    "sides": listed("Seite", lambda i: ("links", "rechts")[i % 2]),
    "checksums": (SORTED, {"md5.txt": "\n".join(f"{i:032x}  {p}" for i, p in enumerate(SORTED))}),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_data_has_no_question_and_no_groups(tmp_path, case):
    found = tailmean.check(write(tmp_path, *ORDINARY[case]))
    assert (found["usable"], found["classes"], found["groups"]) == (True, CLASSES, 36)


def last_quarter(i):
    return "prueba" if i >= 27 else "entrenamiento"


HELD_OUT = "\n".join(SORTED[27:])
FIRST_ROWS = table("path,label,group", lambda i, _: f"{CLASSES[i // 12]},{'' if i % 3 else i}")
STOPS = {
    "patients above": (tree("paciente_{1}/{0}/{2}", range(6), "ab"), {}, "may be no sites"),
    "named patients above": (tree("{1}/{0}/{2}", NAMES[:6], "ab"), {}, "many and small"),
    "folds": (tree("teil{1}/{0}/{2}", "123", range(4)), {}, "may be no sites"),
    "lettered patients above": (tree("Tier_{1}/{0}/{2}", "ABCD", "ab"), {}, "may be no sites"),
    "hashes above": (tree("{1}/{0}/{2}", ["0a1b2c3d", "9f8e7d6c"], "abc"), {}, "may be no sites"),
    "days below": (tree("{0}/2024-03-0{1}/{2}", "12", "abc"), {}, "may be no classes"),
    "views below": (
        [f"{label}/{view}/{i}.png" for i, label in ROWS for view in ("vorne", "hinten")],
        {},
        "may be views or masks",
    ),
    "subjects below": (tree("{0}/sujeto{1}/{2}", range(6), "ab"), {}, "may be no classes"),
    "lettered subjects": (tree("{0}/Proband_{1}/{2}", "ABCDEF", "ab"), {}, "may be no classes"),
    "own subjects below": (tree("{0}/{0}{1}/{2}", "abc", "1234"), {}, "No class would occur"),
    "a wrapper": (tree("{0}/roh/{0}{1}/{2}", "abc", "1234"), {}, "only the folder 'roh'"),
    "a third level": (tree("{1}/{2}/{0}/{3}", "xy", ["tag", "nacht"], "123"), {}, "recur below"),
    "families in splits": (
        tree("{1}/gruppe_{2}/{0}/{3}", ["train", "test"], "12", "123"),
        {},
        "may be no sites",
    ),
    "split folders": (
        [f"{last_quarter(i // 3 % 4 * 9)}/{label}/{i}.png" for i, label in ROWS],
        {},
        "as a split does: 'entrenamiento' 75%",
    ),
    "a random split": (
        [f"{'essai' if i in (3, 6, 9, 15, 21, 10, 14) else 'cours'}/{c}/{i}.png" for i, c in ROWS],
        {},
        "as a split does: 'cours' 81%",
    ),
    "folders built on test": (
        tree("{1}/{0}/{2}", ["treino", "teste"], "abc"),
        {},
        "'teste' starts",
    ),
    "the same below": (
        tree("{0}/{1}/{2}", ["Lernen", "Testdaten"], "abc"),
        {},
        "'Testdaten' starts",
    ),
    "a column built on test": (
        *listed("parte", lambda i: "teste" if i in (3, 6, 9, 15, 21, 10, 14) else "treino"),
        "'parte' cuts every class",
    ),
    "a split in the names": (
        tree("{0}/{1}_{n}", ["train"] * 4 + ["test"]),
        {},
        "named for a split",
    ),
    "a split column": (*listed("conjunto", last_quarter), "'conjunto' cuts every class"),
    "joined tables": (
        *listed("Satz", lambda i: "Probe" if i > 28 else "Lehre"),
        "'Satz' cuts every class",
    ),
    "a MATLAB file": (SORTED, {"liste.mat": "MATLAB"}, "may hold the labels, or a split"),
    "a list in two parts": (
        SORTED,
        {"teile.json": json.dumps({"lernen": SORTED[:27], "pruefen": SORTED[27:]})},
        "a split in 'teile.json'",
    ),
    "a split beside": (
        SORTED,
        {"meta.csv": table("datei,conjunto", lambda i, _: last_quarter(i), SORTED)},
        "'conjunto' cuts every class",
    ),
    "a list of some": (SORTED, {"pruefung.txt": HELD_OUT}, "a split in 'pruefung.txt'"),
    "a list in YAML": (SORTED, {"teile.yaml": HELD_OUT}, "a split in 'teile.yaml'"),
    "the 30th table": (
        SORTED,
        {f"a{i}.csv": "x,y\n1,2" for i in range(29)} | {"z.txt": HELD_OUT},
        "a split in 'z.txt'",
    ),
    "labels beside": (
        [f"{('hand', 'knie')[i % 2]}/{i:03}.png" for i, _ in ROWS],
        {"b.csv": table("Bild,Befund,Raum", lambda i, c: f"{c},{i % 5}", [p[7:] for p in FLAT])},
        "two readings",
    ),
    "ids across the split": (
        tree("{1}/{0}/{0}{2}_{n}", ["train", "test"], ["xA1", "xB2", "xC3", "xD4"], "ab"),
        {},
        "on both sides of your split",
    ),
    "a label of -1": (
        FLAT,
        {"list.csv": table("path,label", lambda i, _: i % 4 - 1)},
        "missing label",
    ),
    "ids on first rows": (FLAT, {"list.csv": FIRST_ROWS}, "fill it down"),
}


@pytest.mark.parametrize("case", STOPS)
def test_a_doubt_stops_with_commands_that_work(tmp_path, case):
    images, files, cause = STOPS[case]
    with pytest.raises(InputError, match=cause) as stop:
        tailmean.check(write(tmp_path / "my data", images, files))
    readings = [call() for call in suggested(stop.value)]
    assert readings and all(found["usable"] for found in readings)
    if case != "a label of -1":
        assert CLASSES in [found["classes"] for found in readings]


def test_versions_of_the_same_objects_are_no_sites(tmp_path):
    images = [f"{top}/{c}/blatt_{100 + 7 * i}.png" for i, c in ROWS for top in ("farbe", "grau")]
    with pytest.raises(InputError, match="files of the same names") as stop:
        tailmean.check(write(tmp_path, images))
    assert [call()["groups"] for call in suggested(stop.value)] == [36, 72]


def test_a_picture_and_its_named_version_are_one_group(tmp_path):
    images = [f"{label}/IMG_{i}{end}.png" for i, label in ROWS for end in ("", "_gedreht")]
    assert tailmean.check(write(tmp_path, images))["groups"] == 36


def test_a_site_with_few_ids_has_them_if_they_are_built_as_another_sites_are(tmp_path):
    images = tree("ost/{0}/{1}DF7_{n}", range(10, 18)) + tree("west/{0}/{1}RS7_{n}", "1234", "ab")
    assert tailmean.check(write(tmp_path, images))["groups"] == 12


def test_a_suggested_command_keeps_the_flags_that_were_given(cli, tmp_path):
    data = write(tmp_path, tree("teil{1}/{0}/{2}", "123", range(4)))
    with pytest.raises(InputError) as stop:
        tailmean.check(data, aliases={"rohr": "das Schilf"}, skip_unreadable=True)
    assert suggested(stop.value)[0]()["classes"] == ["das Schilf", "farn", "moos"]
    assert cli("check", data, "--alias=rohr=Schilf", "--layout", "*/class").status == 0


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"e.json": json.dumps({f"{i:03}": i % 3 for i, _ in ROWS})}, "e.json"),
        (
            {"list.csv": table("path,Befund,m,w", lambda i, c: f"{c},{i % 2},{1 - i % 2}")},
            "two candidates for the label.*label=Befund",
        ),
        ({"list.csv": "\n".join(f"{i:03} {i % 3} 1 2" for i, _ in ROWS)}, "4 columns with spaces"),
    ],
)
def test_labels_that_are_not_read_are_named(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        tailmean.check(write(tmp_path, FLAT, files))


def test_declared_ids_are_taken_as_they_are_written(tmp_path):
    visits = table(
        "path,label,domain,group", lambda i, _: f"{'ab'[i // 9 % 2]},v{i // 18},{i % 18}"
    )
    assert tailmean.check(write(tmp_path, FLAT, {"list.csv": visits}))["groups"] == 18
    sparse = write(tmp_path, *listed("lesion_id", lambda i: "" if i % 6 else f"L{i}"))
    assert tailmean.check(sparse, columns={"group": "lesion_id"})["groups"] == 36


def test_a_long_clip_is_one_group(tmp_path):
    for clip, frame in product(range(6), range(40)):
        scene = Image.fromarray(noise(clip, (6, 6, 3))).resize((32, 32), Image.Resampling.BICUBIC)
        pixels = np.asarray(scene) // 2 + noise((clip, frame), (32, 32, 3)) % 3
        (tmp_path / CLASSES[clip % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / CLASSES[clip % 2] / f"{6 * frame + clip}.png")
    assert tailmean.check(tmp_path)["groups"] == 6


@pytest.mark.parametrize(
    ("name", "groups"),
    {"pacs": 0, "aerial": 0, "wbc": 0, "skin": 0, "steel": 0, "ultrasound": 38}.items(),
)
def test_real_names_give_their_patients_and_nothing_else(shared, name, groups):
    entries = labelled_table(shared / name, Reading(), {}).entries
    assert len({entry.group for entry in entries} - {""}) == groups
