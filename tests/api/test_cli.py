import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from new_sites import fill_in
from toy import QUICK, flags

import tailmean
from tailmean._cli import printing


def test_help_and_check_do_not_import_torch(sites):
    code = (
        "import sys, atexit; from tailmean._cli import main;"
        "atexit.register(lambda: print('torch' in sys.modules)); main()"
    )
    for words, shown in ((["--help"], "benchmark"), (["check", sites], "108 images")):
        done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
        assert (done.returncode, shown in done.stdout, done.stdout.split()[-1]) == (
            0,
            True,
            "False",
        )


def test_every_verb_is_a_python_function():
    from tailmean._cli.commands import app

    assert all(callable(getattr(tailmean, c.callback.__name__)) for c in app.registered_commands)
    assert all(getattr(tailmean, name) for name in tailmean.__all__)


def test_the_demo_reads_handwriting_and_says_what_comes_next(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("demo", "--device", "cpu")
    assert (result.status, "Warning" in result.err) == (0, False)
    report = result.out.splitlines()[-3]
    assert Path(report.removeprefix("Report: ")).is_file()
    assert cli(*following(result.out)).status == 0
    summary = json.loads((tmp_path / "tailmean-demo/run/results.json").read_text())
    assert summary["model"]["unseen"]["handwritten"] > 0.65


def test_the_demo_leaves_other_digits_alone(tmp_path):
    (tmp_path / "digits/rotated_45").mkdir(parents=True)
    with pytest.raises(tailmean.InputError, match="holds other files"):
        tailmean.demo(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["digits", "rotated_45"]


@pytest.mark.usefixtures("no_page")
def test_json_is_one_object_and_nothing_else(cli, sites, tmp_path):
    run, config = tmp_path / "run", tmp_path / "settings.toml"
    config.write_text("members = 9\nseed = 4", "utf-8-sig")
    trained = cli(
        "train",
        sites,
        "--out",
        run,
        "--holdout",
        "south",
        "--config",
        config,
        *flags(QUICK),
        "--json",
    )
    summary = json.loads(trained.out)
    assert summary["results"][0]["n"] == 2
    assert json.loads((run / "run.json").read_text())["recipe"]["seed"] == 4
    assert json.loads(cli("report", run, "--format", "md", "--json").out) == summary
    assert json.loads(cli("check", sites, "--json").out)["domains"]["east"]["images"] == 36
    assert json.loads(cli("predict", run, sites, "--json").out)["csv"].count("\n") == 109
    assert set(json.loads(cli("evaluate", run, sites, "--json").out)["per_domain"]) == {"south"}


def test_each_verb_prints_its_result(cli, vit_run, sites, tmp_path):
    run = shutil.copytree(vit_run.path, tmp_path / "run")
    predicted = cli("predict", run, sites / "south")
    assert predicted.out.startswith("path,label,confidence,agreement")
    assert "To find out, label a random sample" in predicted.err
    assert "Estimated accuracy" not in predicted.err
    assert "on 36 images" in cli("evaluate", run, sites).out
    assert "images/s" in cli("collapse", run, "--out", tmp_path / "soup").out
    assert (
        "6 jobs to run"
        in cli("benchmark", sites, "--out", tmp_path / "b", "--dry-run", *flags(QUICK)).out
    )
    assert "of at most 20 GB" in cli("cache").out


def following(printed):
    (line,) = [line for line in printed.splitlines() if line.startswith("Next:")]
    return shlex.split(line.partition("tailmean ")[2])


@pytest.mark.parametrize(
    "given",
    [
        ["lists/a.csv", "--root", "my site", "--column", "path=scan", "--column", "group=who"],
        ["my site/a.csv", "--column", "path=scan", "--column", "group=who"],
        ["my site", "--group-pattern", r"^(\d+)\."],
    ],
)
def test_the_command_that_predict_prints_works_twice(
    cli, cnn_run, sites, tmp_path, monkeypatch, given
):
    site = shutil.copytree(sites / "south", tmp_path / "here/my site")
    monkeypatch.chdir(site.parent)
    rows = "".join(f"{p.relative_to(site)},x{p.stem}\n" for p in site.glob("*/*"))
    for table in (site / "a.csv", Path("lists/a.csv")):
        table.parent.mkdir(exist_ok=True)
        table.write_text(f"scan,who\n{rows}")
    for _ in range(2):
        said = cli("predict", cnn_run.path, *given, "--out", "../out/p.csv", "--to-label", 6).err
        fill_in(Path("../out/p.csv"))
        adapted = cli(*following(said), "--json")
        assert adapted.status == 0, adapted.err
        assert json.loads(adapted.out)["images"] == 6
        Path("../out/p.csv").unlink()  # With its answers, it would not be replaced.
    assert given[-1] in following(said)


def test_a_printed_command_names_no_file_that_is_in_the_way(cnn_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("predictions.csv").write_text("mine")
    printing.run(cnn_run.summary, Path("-run"))
    words = following(capsys.readouterr().out)
    assert (words[1], words[-1]) == ("./-run", "predictions-2.csv")


def test_predict_names_no_file_that_it_did_not_write(cli, cnn_run, sites):
    assert "predictions.csv" not in cli("predict", cnn_run.path, sites, "--to-label", 2).err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "nowhere"], "nowhere"),
        (["train", "DATA", "--member", "2"], "--members"),
        (["train", "DATA", "--set", "stpes=2"], "Did you mean 'steps'"),
        (["train", "DATA", "--set", "steps"], "key=value"),
        (["train", "DATA", "--holdout", "west"], "east, north, south"),
        (["train", "DATA", "--ray", "local"], "Ray cluster"),
        (["benchmark", "DATA", "--protocol", "loo"], "leave-one-out, single-source, in-domain"),
        (["benchmark", "DATA", "--source", "east"], "--protocol single-source"),
        (["predict", "nowhere", "DATA"], "does not exist"),
        (["predict", "RUN", "DATA", "--review", "10"], "from 0 to 1"),
        (["report", "RUN", "--format", "pdf"], "html, md, latex, csv, domainbed"),
        (["collapse", "RUN", "--out", "DATA"], "already holds files"),
        (["check", "DATA", "--column", "label"], "as in label=Diagnosis"),
        (["check", "DATA", "--column", "lable=x"], "Did you mean 'label'"),
        (["adapt", "RUN", "--out", "new"], "either labelled images, or --unlabelled"),
        (["adapt", "RUN", "DATA", "--out", "DATA"], "already holds files"),
        (["predict", "RUN", "DATA", "--to-label", "-1"], "from 0 to 2,000"),
        (["predict", "RUN", "DATA", "--threshold", "0.3"], "two classes, and this has 3"),
        (["explain", "RUN", "DATA"], "one image"),
        (["benchmark", "DATA", "--shots", "1,many"], "--shots takes a whole number"),
        (["download", "mnits"], "mnist"),
    ],
)
def test_bad_input_exits_2_with_the_cause(
    cli, sites, cnn_run, tmp_path, monkeypatch, words, message
):
    monkeypatch.chdir(tmp_path)
    result = cli(*({"DATA": sites, "RUN": cnn_run.path}.get(word, word) for word in words))
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_page")
def test_unreadable_files_are_all_named_before_training(cli, sites, tmp_path):
    data = shutil.copytree(sites, tmp_path / "data")
    (data / "east/down/empty.png").write_bytes(b"")
    (data / "north/spot/cut.png").write_bytes((data / "north/spot/00.png").read_bytes()[:500])
    train = ["train", data, "--out", tmp_path / "run", *flags(QUICK)]
    refused = cli(*train)
    assert (refused.status, "empty.png" in refused.err, "cut.png" in refused.err) == (2, True, True)
    assert (cli("check", data).status, cli(*train, "--skip-unreadable").status) == (2, 0)
