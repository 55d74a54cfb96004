import contextlib
import errno
import fcntl
import os
import shutil
import stat

import pytest
from toy import QUICK, tensor_files

import tailmean
from tailmean import InputError
from tailmean._api import outputs
from tailmean._store import atomic

pytestmark = pytest.mark.usefixtures("no_page")


def test_an_edited_output_is_never_replaced(cnn_run, sites, tmp_path):
    verbs = {
        "a.csv": lambda out: tailmean.predict(cnn_run, sites / "south", out),
        "a.md": lambda out: tailmean.report(cnn_run, out),
        "a.html": lambda out: tailmean.evaluate(cnn_run, sites / "south", out),
    }
    for name, verb in verbs.items():
        out = tmp_path / name
        verb(out)
        out.write_bytes(edited := out.read_bytes() + b"checked")
        with pytest.raises(InputError, match="has been edited"):
            verb(out)
        assert out.read_bytes() == edited


def test_predictions_of_unknown_origin_are_kept_beside_the_new_ones(cnn_run, sites, tmp_path):
    (tmp_path / "a.csv").write_text(theirs := "path,label,confidence,agreement\nx.png,mine,1,1\n")
    tailmean.predict(cnn_run, sites / "south", tmp_path / "a.csv")
    assert (tmp_path / "a.csv.1.bak").read_text() == theirs


def test_a_verb_never_replaces_its_input(cnn_run, sites, tmp_path):
    tailmean.predict(cnn_run, sites / "south", tmp_path / "a.csv")
    (tmp_path / "link.csv").symlink_to("a.csv")
    with pytest.raises(InputError, match="also this command's input"):
        tailmean.predict(cnn_run, tmp_path / "link.csv", tmp_path / "a.csv")


def test_a_file_managers_clutter_leaves_a_folder_empty(sites, tuned, tmp_path):
    for name in ("run", "soup"):
        (tmp_path / name).mkdir()
        (tmp_path / name / ".DS_Store").touch()
    run = tailmean.train(sites, tmp_path / "run", **tuned)
    assert tailmean.collapse(run, tmp_path / "soup")["after"]["members"] == 1


def test_a_file_system_without_locks_or_folder_syncs_works(sites, tmp_path, monkeypatch, capsys):
    def no_lock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def no_folder_sync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(fcntl, "flock", no_lock)
    monkeypatch.setattr(os, "fsync", no_folder_sync)
    assert tailmean.train(sites, tmp_path / "run", **QUICK).complete
    assert "cannot be locked" in capsys.readouterr().err


def test_an_image_that_changes_after_its_check_never_enters_the_cache(sites, tmp_path, monkeypatch):
    import tailmean._api.runs as runs

    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "cache"))
    data, execute = shutil.copytree(sites, tmp_path / "data"), runs.execute
    file = data / "east/down/00.png"

    def changed_meanwhile(*arguments):
        shutil.copy(data / "south/spot/00.png", file)
        return execute(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(runs, "execute", changed_meanwhile)
        with pytest.raises(InputError, match=r"00\.png': it has changed"):
            tailmean.train(data, tmp_path / "run", **QUICK)
    shutil.copy(sites / "east/down/00.png", file)
    resumed = tailmean.train(data, tmp_path / "run", **QUICK)
    monkeypatch.setenv("TAILMEAN_CACHE", str(tmp_path / "fresh"))
    assert tensor_files(resumed) == tensor_files(tailmean.train(data, tmp_path / "new", **QUICK))


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def write(out, text):
    with outputs.writing(outputs.writable(out, "predictions", b"path")) as file:
        file.write(text)


@pytest.mark.parametrize("kept", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_from_the_first_byte(tmp_path, kept):
    out = tmp_path / "a.csv"
    out.write_text("path, copied here")
    out.chmod(kept)
    with outputs.writing(out) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == kept
        file.write("path")
    modes = {path.name: mode(path) for path in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["a.csv", "a.csv.1.bak", ".a.csv.tailmean"], kept)


def test_results_keep_their_mode_when_a_run_grows(sites, tmp_path):
    run = tailmean.train(sites, tmp_path / "run", **QUICK | {"members": 1}).path
    (run / "results.json").chmod(0o600)
    tailmean.train(sites, run, **QUICK)
    assert [mode(path) for path in run.glob("*results*")] == [0o600]


def test_new_weights_take_the_mode_of_those_that_they_replace(tmp_path):
    (tmp_path / atomic.write_tensors(tmp_path, "weights", {"a": [1]})).chmod(0o600)
    assert mode(tmp_path / atomic.write_tensors(tmp_path, "weights", {"a": [2]})) == 0o600


@pytest.mark.parametrize("renames", range(4))
@pytest.mark.parametrize("with_receipt", [True, False])
def test_the_same_command_works_after_a_kill_at_any_point(
    tmp_path, monkeypatch, renames, with_receipt
):
    out, allowed, rename = tmp_path / "a.csv", iter(range(renames)), os.replace
    write(out, "path 1")
    if not with_receipt:
        (tmp_path / ".a.csv.tailmean").unlink()

    def until_killed(*paths):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        rename(*paths)

    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(os, "replace", until_killed)
        write(out, "path 2")
    write(out, "path 3")
    assert out.read_text() == "path 3"
    backups = {path.read_text() for path in tmp_path.glob("*.bak")}
    assert backups == (set() if with_receipt else {"path 1"})


def test_no_output_replaces_a_file_of_a_run_or_a_model(cnn_run, sites, tmp_path):
    run = shutil.copytree(cnn_run.path, tmp_path / "run")
    alone = shutil.copytree(run / "model", tmp_path / "alone")
    (run / "no-images").touch()
    (tmp_path / "link").symlink_to(run)
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    for call in (
        lambda: tailmean.evaluate(cnn_run, sites / "south", run / "report.html"),
        lambda: tailmean.explain(
            cnn_run, sites / "south/down/00.png", tmp_path / "link/report.html"
        ),
        lambda: tailmean.report(cnn_run, run / "report.html"),
        lambda: tailmean.predict(cnn_run, sites / "south", run / "no-images"),
        lambda: tailmean.predict(cnn_run, sites / "south", run / "jobs/a.csv"),
        lambda: tailmean.export(cnn_run, alone / "model.json"),
        lambda: tailmean.adapt(cnn_run, sites / "south", run / "cache"),
        lambda: tailmean.train(sites, run / "jobs/new", **QUICK),
    ):
        with pytest.raises(InputError, match=r"belongs to the (run|model)"):
            call()
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert tailmean.predict(run, sites / "south", run / "predictions.csv")["images"] == 36
    assert tailmean.report(run, tmp_path / "link/report.html")["complete"]
    assert not list(run.glob("*.bak"))


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["predict", "RUN", "DATA", "--out", "x.xlsx"], "x.csv"),
        (["predict", "RUN", "DATA", "--out", "x.TSV"], "x.csv"),
        (["predict", "RUN", "DATA", "--out", "x.csv.gz"], "x.csv"),
        (["evaluate", "RUN", "DATA", "--out", "x.json"], "x.html"),
        (["explain", "RUN", "DATA", "--out", "x.png"], "x.html"),
        (["export", "RUN", "--out", "x.pt"], "x.onnx"),
        (["report", "RUN", "--out", "x.pdf"], "x.html"),
        (["report", "RUN", "--out", "x.csv", "--format", "latex"], "x.tex"),
        (["adapt", "RUN", "DATA", "--out", "x.onnx"], "x"),
    ],
)
def test_a_suffix_that_promises_another_format_is_refused(
    cli, cnn_run, sites, tmp_path, monkeypatch, words, advice
):
    monkeypatch.chdir(tmp_path)
    result = cli(*({"DATA": sites, "RUN": cnn_run.path}.get(word, word) for word in words))
    assert result.status == 2
    assert result.err.endswith(f"Give --out {advice}\n")
    assert not list(tmp_path.iterdir())


def test_a_reports_suffix_is_honoured_in_any_case(cnn_run, tmp_path):
    tailmean.report(cnn_run, tmp_path / "table.CSV")
    assert (tmp_path / "table.CSV").read_text().startswith("method,")
