import gzip
import json
import tracemalloc
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import tailmean
from tailmean import InputError
from tailmean._scoring.drift import LABEL, MEASURES, UNFAMILIAR
from tailmean._site.timeline.calendar import fitting_unit

MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
CLASSES = ["well", "<i>ill</i>"]


def measures(rng, images, ill=0.2, per_patient=1):
    found = rng.normal(size=(images // per_patient, len(MEASURES)))
    found[:, LABEL], found[:, UNFAMILIAR] = rng.random(len(found)) < ill, 0
    found = found.repeat(per_patient, 0)
    found[:, :LABEL] += rng.normal(0, 0.1, (len(found), LABEL))
    return found.round(4)


def about(rng, size=500):
    baseline = {"measures": measures(rng, size).tolist(), "groups": list(range(size))}
    return {
        "classes": CLASSES,
        "rule": None,
        "covers": None,
        "audit": None,
        "knows_unfamiliar": True,
        "baseline": baseline | {"sites": [0] * size, "sizes": [size]},
    }


def lines(day, rows, model="aaaaaaaaaaaaaaaa", **more):
    """Every tenth goes to review, and the ill are flagged too."""
    return [
        {
            "tailmean_log": 1,
            "time": (MONDAY + timedelta(day, seconds=i)).isoformat(),
            "model": model,
            "label": CLASSES[int(row[LABEL])],
            "review": i % 10 == 0,
            "unfamiliar": False,
            "flagged": bool(i % 10 == 0 or row[LABEL]),
            "measures": row.tolist(),
            **more,
        }
        for i, row in enumerate(rows)
    ]


def write_log(path, *days, described=None):
    every = [line for day in days for line in day]
    if described:
        every[0] = every[0] | {"about": described}
    path.write_text("".join(f"{json.dumps(line)}\n" for line in every))
    return path


def verdicts(result):
    return [period["verdict"] for period in result["periods"]]


def test_logs_give_each_days_figures_its_model_and_its_drift(tmp_path, cli):
    rng = np.random.default_rng(0)
    days = [lines(0, measures(rng, 100)), lines(1, measures(rng, 100, ill=0.7))]
    old = write_log(
        tmp_path / "old.jsonl", *days, lines(3, measures(rng, 10)), described=about(rng)
    )
    packed = tmp_path / "old.jsonl.gz"
    packed.write_bytes(gzip.compress(old.read_bytes() + b'{"tailmean_log": 1, "ti'))
    later = lines(3.5, measures(rng, 50), "bbbbbbbbbbbbbbbb")
    new = write_log(tmp_path / "new.jsonl", later, described=about(rng))

    result = json.loads(cli("report", new, packed, "--json").out)
    assert (result["period"], result["images"], result["skipped"]) == ("day", 260, 1)
    assert [(p["period"][-2:], (p["model"] or "-")[0], p["images"]) for p in result["periods"]] == [
        ("02", "a", 100),
        ("03", "a", 100),
        ("04", "-", 0),
        ("05", "a", 10),
        ("05", "b", 50),
    ]
    assert verdicts(result) == ["not_shown", "differs", "not_judged", "not_judged", "not_shown"]
    second = result["periods"][1]
    assert second["drift"]["reasons"] == ["another mix of predicted classes"]
    assert second["to_review"] == 0.1
    assert second["to_person"] == sum(line["flagged"] for line in days[1]) / 100
    assert second["per_class"]["well"] == sum(line["label"] == "well" for line in days[1])
    page = (tmp_path / "new.html").read_text("utf-8")
    assert "The images drifted in 1 of 3 periods" in page
    assert ("<svg" in page, "stroke-dasharray" in page, "<i>ill" in page) == (True, True, False)
    assert "The images drifted" in cli("report", new, packed).out


def test_many_periods_share_one_chance_of_a_false_alarm(tmp_path):
    rng = np.random.default_rng(1)
    described, shifted = about(rng), lines(0, measures(rng, 100, ill=0.4))
    days = [lines(day, measures(rng, 30)) for day in range(1, 20)]
    alone = tailmean.report(write_log(tmp_path / "a.jsonl", shifted, described=described))
    among = tailmean.report(write_log(tmp_path / "b.jsonl", shifted, *days, described=described))
    chance = alone["periods"][0]["drift"]["p_value"]
    assert among["periods"][0]["drift"]["p_value"] == pytest.approx(20 * chance)
    assert set(verdicts(among)[1:]) == {"not_shown"}


def test_a_patient_and_an_image_that_comes_again_count_once(tmp_path):
    rng = np.random.default_rng(2)
    probe = lines(0, measures(rng, 1, ill=1).repeat(60, 0), picture_digest="#0123456789ab")
    patient = lines(1, measures(rng, 60, ill=1), group="anna")
    others = [lines(1.5, measures(rng, 1, ill=i % 7 == 0), group=f"p{i}") for i in range(20)]
    log = write_log(tmp_path / "a.jsonl", probe, patient, *others, described=about(rng))
    result = tailmean.report(log)
    assert verdicts(result) == ["not_judged", "not_shown"]
    assert (result["groups"], result["flagged"]) == (21, 21)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert ("does not show that there is none" in page, "anna" in page) == (True, False)


def test_lines_without_their_models_baseline_are_compared_with_the_first_period(tmp_path):
    rng = np.random.default_rng(3)
    days = [lines(day, measures(rng, 100, ill)) for day, ill in enumerate((0.2, 0.2, 0.8))]
    result = tailmean.report(write_log(tmp_path / "a.jsonl", *days))
    assert verdicts(result) == ["reference", "not_shown", "differs"]


@pytest.mark.parametrize(
    ("hours", "each", "unit"),
    [(1, 3, "hour"), (30, 99, "hour"), (30, 4, "day"), (2000, 9, "week"), (20_000, 9, "month")],
)
def test_periods_fit_the_span_and_the_volume(hours, each, unit):
    assert fitting_unit({MONDAY + timedelta(hours=i): each for i in range(hours)}).name == unit


def test_memory_does_not_grow_with_a_log(tmp_path):
    day = lines(0, measures(np.random.default_rng(4), 1000))
    peaks = []
    for repeats in (1, 2, 5):  # The first also imports.
        log = write_log(tmp_path / f"{repeats}.jsonl", *[day] * repeats)
        tracemalloc.start()
        tailmean.report(log)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def write_predictions(path, rows):
    header = "path,label,confidence,agreement,error,novelty,unfamiliar,review,answer\n"
    body = "".join(
        f"{i}.png,{('well', 'ill')[int(row[LABEL])]},{0.75 + row[0] / 20:.6f},1,,"
        f"{0.3 + row[1] / 20:.6f},false,{'true' if i % 10 == 0 else 'false'},\n"
        for i, row in enumerate(rows)
    )
    path.write_text(f"{header}{body}bad.png,,,,It is damaged,,,true,\n")
    return path


def test_each_predictions_file_is_a_period_however_it_was_saved(tmp_path):
    rng = np.random.default_rng(5)
    files = [
        write_predictions(tmp_path / f"{name}.csv", measures(rng, 99, ill))
        for name, ill in (("may", 0.2), ("june", 0.2), ("july", 0.8))
    ]
    result = tailmean.report(files, tmp_path / "page.html")
    assert [period["period"] for period in result["periods"]] == ["may.csv", "june.csv", "july.csv"]
    assert verdicts(result) == ["reference", "not_shown", "differs"]
    figures = [result[key] for key in ("images", "unreadable", "to_review", "to_person")]
    assert figures == [300, 3, 0.11, None]
    assert "each file is one period" in (tmp_path / "page.html").read_text("utf-8")

    text = files[1].read_text().replace(",", ";").replace("0.", "0,").upper()
    files[1].write_text(f"\ufeffJune\r\n\r\n{text}Checked on Friday\n", "utf-8")
    assert tailmean.report(files, tmp_path / "page.html") == result
    tailmean.report(files, tmp_path / "page.html", images=False)
    assert "june" not in (tmp_path / "page.html").read_text("utf-8")


def test_unnamed_patients_in_predictions_files_raise_no_alarm(tmp_path):
    rng = np.random.default_rng(6)
    files = [
        write_predictions(tmp_path / f"{i}.csv", measures(rng, 480, per_patient=12))
        for i in range(6)
    ]
    assert verdicts(tailmean.report(files)) == ["reference", *["not_shown"] * 5]


def test_a_file_of_groups_gives_the_share_that_is_flagged(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text("group,images,flagged,path\na,3,true,1.png\nb,2,false,4.png\n")
    result = tailmean.report(file)
    assert [result[key] for key in ("images", "groups", "to_person")] == [5, 2, 0.5]
    assert verdicts(result) == ["not_judged"]


def test_several_labels_of_an_image_each_count(tmp_path):
    file = tmp_path / "a.csv"
    file.write_text(
        "path,confidence,agreement,review,label_a,label_b,p_a,p_b,label_source\n"
        "1.png,0.9,1,false,true,true,0.9,0.8,me\n2.png,0.9,1,false,false,false,0.1,0.1,me\n"
        "3.png,0.6,1,true,false,true,0.4,0.6,me\n"
    )
    rows = lines(0, measures(np.random.default_rng(0), 3))
    given = zip(rows, (["a", "b"], [], ["b"]), strict=True)
    log = write_log(tmp_path / "b.jsonl", [row | {"label": label} for row, label in given])
    for result in map(tailmean.report, (file, log)):
        assert (result["per_class"], result["unreadable"]) == ({"a": 1, "b": 2}, 0)


def test_what_cannot_be_reported_on_is_refused(tmp_path):
    rows = measures(np.random.default_rng(7), 3)
    log, table = write_log(tmp_path / "a.jsonl", lines(0, rows)), tmp_path / "a.csv"
    write_predictions(table, rows)
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "data.csv").write_text("path,label\n1.png,a\n")
    (tmp_path / "big.csv").write_text(table.read_text().replace(",0.7", ",7"))
    newer = write_log(tmp_path / "newer.jsonl", lines(0, rows, tailmean_log=2))
    for files, more, cause in (
        ([log, table], {}, "apart"),
        ([log, log], {}, "twice"),
        ([log, tmp_path], {}, "is a folder"),
        ([], {}, "Give"),
        (log, {"format": "md"}, "--json"),
        (tmp_path / "empty.jsonl", {}, "no answer"),
        (tmp_path / "data.csv", {}, "lacks the columns"),
        (tmp_path / "big.csv", {}, "under confidence"),
        (newer, {}, "newer release"),
    ):
        with pytest.raises(InputError, match=cause):
            tailmean.report(files, **more)
    assert not list(tmp_path.glob("*.html"))
