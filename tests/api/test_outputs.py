import errno
import fcntl
import os
import shutil
import stat

import pytest
from toy import QUICK, tensor_files

import tailmean
from tailmean import InputError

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
