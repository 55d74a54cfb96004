import csv
import html
import io
import json
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from toy import QUICK

import tailmean
from tailmean import InputError
from tailmean._cli import printing
from tailmean._nets.network import Branch
from tailmean._report.decision import decide
from tailmean._report.opening import opening
from tailmean._report.summary import result_tables
from tailmean._task.one_class import ONE_CLASS

DOMAIN, CLASS = "=SUM(1) & 5%_", "<script>$x^$"
SECTIONS = [
    "Results",
    "do next",
    "over training",
    "mistakes",
    "classes fail",
    "trust",
    "labels from the new site",
    "in full",
    "Training loss",
    "validation tell",
    "ensemble size",
    "Bias and variance",
    "act as an ensemble",
    "start averaging",
    "costs",
]


@pytest.fixture(scope="module")
def run(sites, tmp_path_factory):
    """A benchmark with awkward names, a wrong label, and every optional analysis."""
    folder = tmp_path_factory.mktemp("report")
    with (folder / "data.csv").open("w", newline="") as file:
        names = {"east": DOMAIN, "spot": CLASS}
        rows = [(p, *(names.get(n, n) for n in p.parts[-2:-4:-1])) for p in sites.glob("*/*/*")]
        rows = [(p, "down" if p.match("south/across/00.png") else c, d) for p, c, d in rows]
        csv.writer(file).writerows([("path", "label", "domain"), *rows])
    extras = {"members": 3, "snapshots": 2, "ablate_start": (0,), "ablate_every": (3,)}
    extras["shots"] = (0, 2)
    return tailmean.benchmark(folder / "data.csv", folder / "run", **QUICK | extras)


def test_the_page_opens_with_the_answer_and_runs_no_network(run, monkeypatch):
    monkeypatch.setattr(Branch, "__init__", None)
    assert tailmean.report(run)["results"] == run.results
    page = (run.path / "report.html").read_text("utf-8")
    (mean,) = [row["accuracy"] for row in run.summary["averages"] if row["method"] == "eoa"]
    assert f"with a mean of {100 * mean:.1f}%.</h1>" in page
    assert all(text in page for text in ("weakest site", "weakest class", "than one plain network"))
    headings = re.findall("<h2>(.*)</h2>", page)
    assert all(part in heading for part, heading in zip(SECTIONS, headings, strict=True))
    assert "data:image/jpeg" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))


def test_the_advice_compares_a_site_with_its_own_fold_and_finds_its_weak_class(run):
    def answers(site, validation, found):
        """Of 50 images of each class."""
        fold = SimpleNamespace(
            task=ONE_CLASS,
            classes=("cat", "dog"),
            manifest=manifest,
            validation=lambda _: validation,
        )
        right = np.concatenate([np.arange(50) < each for each in found])
        labels = np.repeat([0, 1], 50)
        logits = np.eye(2)[np.where(right, labels, 1 - labels)]
        return SimpleNamespace(name=site, target=site, fold=fold, labels=labels, logits=logits)

    manifest = SimpleNamespace(domain_names=("north", "south"))
    # Over both sites, cat is the weaker class, and the mean validation score is 86%.
    both = [answers("north", 0.98, (45, 20)), answers("south", 0.74, (22, 50))]
    lines, (section,) = decide(run.summary, [each.fold for each in both], both)
    assert "dog: 40.0% of its 50 images are found at north" in lines[-1]
    assert "north lost 33 points, from 98.0% on validation to 65.0%" in section.steps[0]


@pytest.mark.usefixtures("no_page")
def test_a_benchmark_opens_with_the_method_that_train_would_save(sites, tmp_path):
    run = tailmean.benchmark(
        sites, tmp_path / "a", holdout="south", combiner="best_member", **QUICK
    )
    (row,) = (row for row in run.results if row["method"] == "best_member")
    answer, which, *_ = opening(run.summary)
    assert (f"{100 * row['accuracy']:.1f}%" in answer, "best_member" in which) == (True, True)


def test_the_terminal_fits_a_screen_and_agrees_with_the_page(cnn_run, capsys):
    printing.run(cnn_run.summary, Path("runs/a"))
    lines = capsys.readouterr().out.strip().splitlines()
    assert sum(len(line) // 100 + 1 for line in lines) <= 24
    page = html.unescape(Path(tailmean.report(cnn_run)["out"]).read_text("utf-8"))
    assert f"<h1>{lines[0]}</h1>" in page
    assert all(line in page for line in lines[: lines.index("")])
    assert 'is the row "Averaged networks together", and has 3 members.' in page
    assert "Averaged networks together (eoa), saved" in page


def test_a_plot_with_nothing_to_show_is_left_out(sites, tmp_path):
    settings = QUICK | {"members": 1, "checkpoints": 1, "steps": 2}
    run = tailmean.train(sites, tmp_path / "run", holdout="south", **settings)
    headings = " ".join(re.findall("<h2>(.*)</h2>", (run.path / "report.html").read_text("utf-8")))
    assert [part for part in SECTIONS if part in headings] == [
        *("Results", "do next", "mistakes", "classes fail", "trust", "in full", "costs")
    ]


def test_a_switch_leaves_every_picture_of_the_data_out(run, cli, tmp_path):
    assert cli("report", run.path, "--out", tmp_path / "page.html", "--no-images").status == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    assert ("image/jpeg" in page, "taken for" in page, "image/svg" in page) == (False, True, True)
    assert ".png" not in page  # A file's name or folder may be a patient's.


def test_images_that_were_left_out_as_leaks_are_counted(run):
    leaks = {"north": 3, "south": 0, DOMAIN: 0}
    results = [row | {"leaked": leaks[row["target"]]} for row in run.summary["results"]]
    note = result_tables(run.summary | {"results": results, "leaked_validation": 2})[0].note
    assert "a copy or their group is in a source: 3 images of north." in note
    assert "a copy or their group is in training: 2 images." in note
    assert "copy" not in result_tables(run.summary)[0].note


def test_a_folder_name_that_is_not_utf_8_reaches_the_report(sites, tmp_path):
    data = shutil.copytree(sites, tmp_path / "data")
    try:
        (data / "south").rename(data / os.fsdecode(b"s\xfcd"))
        for domain in data.iterdir():
            (domain / "spot").rename(domain / os.fsdecode(b"p\xfcnkt"))
    except OSError:
        pytest.skip("this file system takes UTF-8 names only")
    run = tailmean.benchmark(data, tmp_path / "run", **QUICK | {"members": 1, "steps": 3})
    assert "nkt" in (run.path / "report.html").read_text("utf-8")
    assert tailmean.report(run, tmp_path / "table.tex")["complete"]


def test_names_stay_text_in_every_format(run):
    page = (run.path / "report.html").read_text("utf-8")
    assert ("<script" in page, html.escape(CLASS) in page) == (False, True)
    assert r"=SUM(1) \& 5\%\_ &" in tailmean.report(run, format="latex")["text"]
    assert r"=SUM(1) &amp; 5%\_ |" in tailmean.report(run, format="md")["text"]
    header, online, *_ = csv.reader(io.StringIO(tailmean.report(run, format="csv")["text"]))
    assert header[:4] == ["method", "n", f"'{DOMAIN}", f"'{DOMAIN} stderr"]
    assert float(online[2]) == pytest.approx(100 * run.results[0]["accuracy"], abs=0.05)


def test_an_unfinished_benchmark_names_the_fold_and_has_no_average(run, tmp_path):
    folder = shutil.copytree(run.path, tmp_path / "run")
    shutil.rmtree(folder / "jobs/without-1/erm-member-2")
    result = tailmean.report(folder)
    assert (result["complete"], result["missing"], result["averages"]) == (
        False,
        ["without north"],
        [],
    )
    assert "north" not in {row["target"] for row in result["results"]}
    assert "with a mean of" not in (folder / "report.html").read_text("utf-8")
    assert "| average" not in tailmean.report(folder, format="md")["text"]


def test_our_records_read_back_as_domainbeds(run, tmp_path):
    tailmean.report(run, tmp_path / "records", format="domainbed")
    records = [json.loads(f.read_text()) for f in tmp_path.glob("records/*EoA*/results.jsonl")]
    (record,) = [each for each in records if each["args"]["test_envs"] == [2]]
    (ours,) = [r for r in run.results if (r["method"], r["target"]) == ("eoa", "south")]
    assert (record["args"]["algorithm"], record["args"]["test_envs"]) == ("EoA", [2])
    assert (29 * record["env2_in_acc"] + 7 * record["env2_out_acc"]) / 36 == pytest.approx(
        ours["accuracy"]
    )
    assert (record["env0_out_acc"] + record["env1_out_acc"]) / 2 == pytest.approx(
        ours["validation"]
    )
    back = tailmean.report(tmp_path / "records")
    assert back["complete"]
    assert record["env2_in_acc"] in [
        row["accuracy"] for row in back["results"] if row["objective"] == "eoa"
    ]


def test_a_domainbed_sweep_is_reported_and_never_written_to(shared, tmp_path):
    sweep = shared / "domainbed_sweep" / "runs"
    assert (
        "| ERM | 98.0 ± 0.2 | 64.2 ± 0.8 | 74.1 ± 0.4 | 77.1 ± 0.2 | 78.3 |"
        in tailmean.report(sweep)["text"]
    )
    tailmean.report(sweep, tmp_path / "page.html", selection="oracle")
    assert "65.9 ± 0.5" in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(InputError, match="writes nothing into"):
        tailmean.report(sweep, sweep / "table.md")


@pytest.mark.parametrize("suffix", ["md", "tex", "csv", "html"])
def test_a_report_replaces_an_earlier_one_and_no_other_file(run, tmp_path, suffix):
    sweep, out = tmp_path / "records", tmp_path / f"table.{suffix}"
    tailmean.report(run, sweep, format="domainbed")
    for source in (sweep, sweep, run) if suffix != "html" else (sweep, sweep):
        assert tailmean.report(source, out)["out"] == str(out)
    out.write_text("My notes on **Accuracy (%) on the method,n, table")
    with pytest.raises(InputError, match="has been edited"):
        tailmean.report(sweep, out)
    with pytest.raises(InputError, match=r"does not hold a .* of ours"):
        tailmean.report(sweep, out.rename(tmp_path / f"notes.{suffix}"))


def test_a_single_source_page_has_the_matrix_and_every_member(sites, tmp_path):
    run = tailmean.benchmark(
        sites, tmp_path / "run", protocol="single-source", source="east", **QUICK
    )
    page = (run.path / "report.html").read_text("utf-8")
    assert all(
        text in page for text in ("from source to target", "member 2, averaged", "east → south")
    )


def test_without_an_unseen_domain_the_page_promises_nothing_about_one(sites, tmp_path):
    run = tailmean.train(sites, tmp_path / "run", images=False, **QUICK | {"steps": 1})
    tailmean.report(run)
    page = (run.path / "report.html").read_text("utf-8")
    assert ("taken for" in page, "image/jpeg" in page) == (True, False)
    assert ("of the validation images" in page, "new site is unknown.</h1>" in page) == (True, True)
    for _ in range(2):
        tailmean.report(tmp_path / "run", tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text().startswith("method,validation\n")
