import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from toy import QUICK, TAILMEAN, flags, picture, tensor_files

import tailmean
from tailmean import InputError
from tailmean._core.presets import PRESETS
from tailmean._model.ensemble import Ensemble
from tailmean._model.model import runner_of
from tailmean._store.job import JobFolder
from tailmean._store.run import RunFolder

pytestmark = pytest.mark.usefixtures("no_page")
TESTS = Path(__file__).parents[1]
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@posix
def test_kill_9_at_any_write_loses_one_interval_at_most_and_changes_nothing(sites, tuned, tmp_path):
    settings = json.dumps(tuned | {"holdout": "south", "steps": 6, "checkpoints": 2}, default=str)
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("crash.py"), sites, tmp_path, settings],
        env={**os.environ, "PYTHONPATH": str(TESTS)}, stdout=subprocess.PIPE, check=True,
    )  # fmt: skip
    *killed, whole = json.loads(done.stdout)
    assert len(killed) >= 14
    assert whole.pop("steps") == 12
    for record in killed:
        assert 12 <= record.pop("steps") <= 12 + 3
        assert record == whole


@pytest.mark.parametrize(
    "settings",
    [
        {"objectives": "irm", "steps": 30, "checkpoints": 10, "methods": ("swad", "ema")},
        {"objectives": "groupdro", "retrain": True, "schedule": "cosine", "snapshots": 3},
        {"objectives": "miro", "preset": "full", "batchnorm": "refresh", "dropout": 0.5},
    ],
)
def test_stopping_at_every_checkpoint_changes_nothing(
    sites, backbones, tuned, tmp_path, monkeypatch, settings
):
    settings = (
        tuned | {"members": 1, "holdout": "south", "backbone": backbones["resnet"]} | settings
    )
    whole = tailmean.train(sites, tmp_path / "whole", **settings)
    commit = JobFolder.commit

    def commit_and_stop(*args, **kwargs):
        commit(*args, **kwargs)
        raise KeyboardInterrupt

    monkeypatch.setattr(JobFolder, "commit", commit_and_stop)
    stops = 0
    while not (tmp_path / "run" / "results.json").exists():
        try:
            tailmean.train(sites, tmp_path / "run", **settings)
        except KeyboardInterrupt:
            stops += 1
    assert stops >= 5
    assert tensor_files(tmp_path / "run") == tensor_files(whole.path)


@posix
def test_a_second_process_is_refused_and_ctrl_c_says_how_to_go_on(sites, tmp_path):
    settings = QUICK | {"steps": 100_000, "checkpoint_every": 5}
    with subprocess.Popen(
        [*TAILMEAN, "train", sites, "--out", tmp_path / "run", *flags(settings)],
        stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:  # fmt: skip
        try:
            while first.poll() is None and not list(tmp_path.glob("run/jobs/*/*/state.json")):
                time.sleep(0.1)
            with pytest.raises(InputError, match="Another tailmean process"):
                tailmean.train(sites, tmp_path / "run", **settings)
            first.send_signal(signal.SIGINT)
            message = first.communicate(timeout=120)[1]
        finally:
            first.kill()
    assert first.returncode == 130
    assert "same command again" in message
    assert "Traceback" not in message


def test_a_full_disk_is_named_and_the_run_resumes(sites, tmp_path, monkeypatch, cli):
    whole = tailmean.train(sites, tmp_path / "whole", **QUICK)
    room = iter(range(13))

    def sync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        stopped = cli("train", sites, "--out", tmp_path / "run", *flags(QUICK))
    assert (stopped.status, "The disk is full" in stopped.err) == (1, True)
    assert tensor_files(tailmean.train(sites, tmp_path / "run", **QUICK).path) == tensor_files(
        whole.path
    )


def test_changes_are_refused_with_the_difference_but_moved_data_is_not(sites, tmp_path):
    data = shutil.copytree(sites, tmp_path / "here")
    run = tailmean.train(data, tmp_path / "run", **QUICK)
    data = data.rename(tmp_path / "there")
    assert tailmean.train(data, run, **QUICK).summary == run.summary
    for change, message in (
        ({"steps": 13}, "steps was 12, now 13"),
        ({"members": 1}, "members was 2, now 1"),
        ({"holdout": "east"}, "holdout was"),
    ):
        with pytest.raises(InputError, match=message):
            tailmean.train(data, run, **QUICK | change)
    Image.fromarray(picture(0, 0, 999)).save(data / "east/down/03.png")
    with pytest.raises(InputError, match=r"1 images are new or changed, such as east/down/03\.png"):
        tailmean.train(data, run, **QUICK)


def test_a_run_resumes_from_its_table_until_its_data_is_edited(sites, tmp_path, monkeypatch):
    table = tmp_path / "table.csv"
    tailmean.check(sites, write=table)
    brief = QUICK | {"members": 1, "steps": 2, "checkpoints": 1}
    run = tailmean.train(table, tmp_path / "run", **brief)
    with monkeypatch.context() as patch:
        patch.delattr("tailmean._api.data.read_dataset")
        assert tailmean.train(table, run, **brief | {"members": 2}).complete
    table.write_text(table.read_text().replace(",across,", ",down,", 1))
    with pytest.raises(InputError, match=r"changed.*east/across/00"):
        tailmean.train(table, run, **brief | {"members": 2})


def test_a_run_keeps_the_defaults_that_it_began_with(sites, tmp_path, monkeypatch):
    run = tailmean.train(sites, tmp_path / "run", **QUICK)
    later = {"lr": 0.5, "label_smoothing": 0.3, "token_keep": 0.9}
    monkeypatch.setitem(PRESETS, "small-cnn", PRESETS["small-cnn"] | later)
    tailmean.train(sites, run, **QUICK | {"members": 3})
    assert (
        RunFolder(run).recipe.lead.ensembling.lr,
        RunFolder(run).recipe.lead.ensembling.members,
    ) == (
        3e-3,
        3,
    )
    with pytest.raises(InputError, match=r"lr was 0\.003, now 0\.5"):
        tailmean.train(sites, run, **QUICK | {"members": 3, "lr": 0.5})
    with pytest.raises(InputError, match="steps was 12, now 1500"):
        tailmean.train(sites, run, **QUICK | {"members": 3, "steps": None})


def test_a_single_domain_may_move_to_a_folder_of_another_name(sites, tmp_path):
    run = tailmean.train(sites / "east", tmp_path / "run", **QUICK)
    assert tailmean.train(shutil.copytree(sites / "east", tmp_path / "copy"), run, **QUICK).complete


def test_a_folder_of_other_files_is_left_alone(sites, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        tailmean.train(sites, tmp_path, **QUICK)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("results.json", "mine")]


def test_a_damaged_job_is_trained_again(sites, tmp_path, capsys):
    run = tailmean.train(sites, tmp_path / "run", **QUICK)
    file = next(run.path.glob("jobs/*/*/weights*"))
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    tailmean.train(sites, run, **QUICK)
    assert file.read_bytes() == whole
    assert file.name in capsys.readouterr().err


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda card, weights: weights.unlink(), r"weights-\w+.safetensors is damaged"),
        (
            lambda card, weights: weights.write_bytes(weights.read_bytes()[:-4] + b"????"),
            "checksum",
        ),
        (lambda card, weights: card.write_text("{"), "model.json is damaged"),
        (lambda card, weights: card.unlink(), "has no model.json"),
        (lambda card, weights: edit(card, classes=["a", "b"]), "model.json is damaged"),
        (lambda card, weights: edit(card, members=["network"]), "model.json is damaged"),
        (lambda card, weights: edit(card, combiner="median"), "no combiner 'median'"),
        (lambda card, weights: edit(card, format=5), "upgrade tailmean"),
    ],
)
def test_a_damaged_or_newer_model_is_refused_by_name(cnn_run, tmp_path, damage, message):
    folder = shutil.copytree(cnn_run.path / "model", tmp_path / "model")
    damage(folder / "model.json", next(folder.glob("*.safetensors")))
    with pytest.raises(InputError, match=message):
        tailmean.load(folder)


def test_a_newer_run_is_refused(cnn_run, tmp_path):
    folder = shutil.copytree(cnn_run.path, tmp_path / "run")
    edit(folder / "run.json", format=5)
    for verb in (tailmean.report, tailmean.load):
        with pytest.raises(InputError, match="format 5"):
            verb(folder)


FORMAT_1 = TESTS / "fixtures" / "format-1"
EXPECTED = FORMAT_1 / "expected.json"


@pytest.mark.parametrize("name", ["run", "resnet", "small-cnn", "ent", "int8"])
def test_format_1_gives_the_predictions_that_it_gave(name):
    images = [picture(label, 2, 99) for label in range(3)]
    expected = json.loads(EXPECTED.read_text())[name]
    np.testing.assert_allclose(
        tailmean.load(FORMAT_1 / name).predict_proba(images), expected, atol=1e-3
    )


def test_a_format_1_run_gives_the_results_that_it_gave(tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    then, now = json.loads((run / "results.json").read_text()), tailmean.report(run)
    assert [(r["method"], r["accuracy"]) for r in now["results"]] == [
        (r["method"], r["accuracy"]) for r in then["results"]
    ]
    assert RunFolder(run).recipe.lead.ensembling.members == 2


def test_a_format_1_run_that_was_stopped_half_way_resumes(tmp_path):
    """Its first member is done and its second is at step 4 of 8. Its backbone's file is gone."""
    stopped = shutil.copytree(FORMAT_1 / "stopped", tmp_path / "stopped")
    settings = json.loads((stopped / "settings.json").read_text())
    done = tensor_files(stopped / "run/jobs/train/erm-member-0")
    run = tailmean.train(stopped / "data", stopped / "run", **settings)
    assert tensor_files(run.path / "jobs/train/erm-member-0") == done
    images = [picture(label, 2, 99) for label in range(3)]
    expected = json.loads(EXPECTED.read_text())["stopped"]  # From the same run, never stopped.
    np.testing.assert_allclose(tailmean.load(run).predict_proba(images), expected, atol=1e-3)
    with pytest.raises(InputError, match="Nothing is left to score"):
        tailmean.evaluate(run, stopped / "data/east.npz")


FORMAT_2 = TESTS / "fixtures" / "format-2"


@pytest.mark.parametrize("name", ["run", "adapted", "compact", "small-cnn"])
def test_format_2_gives_the_answers_that_it_gave(name):
    images, model = [picture(label, 2, 99) for label in range(3)], tailmean.load(FORMAT_2 / name)
    expected = json.loads((FORMAT_2 / "expected.json").read_text())[name]
    np.testing.assert_allclose(model.predict_proba(images), expected["probabilities"], atol=1e-3)
    np.testing.assert_allclose(model.novelty(images), expected["novelty"], atol=1e-3)
    assert tailmean.evaluate(model, FORMAT_2 / "data")["seen_in_training"] == expected["seen"]


def test_a_model_that_was_pickled_in_format_2_opens():
    from tailmean._model.model import _unpickled  # Such a pickle calls it by this name.

    card = json.loads((FORMAT_2 / "adapted/model.json").read_text())
    del card["format"]
    content = (FORMAT_2 / "adapted" / card.pop("weights")).read_bytes()
    model = _unpickled(card, content, torch.device("cpu"), None)
    expected = json.loads((FORMAT_2 / "expected.json").read_text())["adapted"]["probabilities"]
    images = [picture(label, 2, 99) for label in range(3)]
    np.testing.assert_allclose(model.predict_proba(images), expected, atol=1e-3)


def test_a_format_2_run_opens_whole_and_grows(tmp_path):
    folder = shutil.copytree(FORMAT_2, tmp_path / "copy")
    then, now = (
        json.loads((folder / "run/results.json").read_text()),
        tailmean.report(folder / "run"),
    )
    assert [(r["method"], r["family"], r["accuracy"]) for r in now["results"]] == [
        (r["method"], r["family"], r["accuracy"]) for r in then["results"]
    ]
    # An interval's last bits depend on the CPU and on SciPy's version.
    interval = pytest.approx(then["test"]["interval"], abs=1e-12)
    assert now["test"] == then["test"] | {"interval": interval}
    assert now["expected"]["accuracy"] == then["expected"]["accuracy"]
    settings = json.loads((folder / "settings.json").read_text()) | {"members": 2}
    assert tailmean.train(folder / "data", folder / "run", **settings).results[0]["n"] == 2


FORMAT_3 = TESTS / "fixtures" / "format-3"
"""16-bit images in patient folders, and a family that its user named."""


def assert_answers_of_format_3(model, name):
    images = [Image.fromarray(picture(c, 2, 99)[..., 2].astype(np.uint16) * 16) for c in range(3)]
    expected = json.loads((FORMAT_3 / "expected.json").read_text())[name]
    np.testing.assert_allclose(model.predict_proba(images), expected["probabilities"], atol=1e-3)
    np.testing.assert_allclose(model.novelty(images), expected["novelty"], atol=1e-5)
    assert [decision["review"] for decision in model.decide(images)] == expected["review"]


@pytest.mark.parametrize("name", ["run", "adapted", "live"])
def test_format_3_gives_the_answers_that_it_gave(name):
    assert_answers_of_format_3(tailmean.load(FORMAT_3 / name), name)


def test_format_3_keeps_its_labels_and_its_lessons():
    labels = FORMAT_3 / "labels.csv"
    assert tailmean.evaluate(FORMAT_3 / "run", labels)["images"] == 9
    anew, again = (
        runner_of(tailmean.adapt(FORMAT_3 / start, labels)["model"]).ensemble.parts
        for start in ("run", "live")
    )
    stored = Ensemble.load(FORMAT_3 / "live").parts.taught
    assert (stored.labels == anew.taught.labels).all()
    np.testing.assert_allclose(stored.features, anew.taught.features, atol=1e-4)
    np.testing.assert_allclose(again.lesson.weight, anew.lesson.weight, atol=1e-3)


def test_a_format_3_run_opens_whole_and_a_stopped_one_resumes(tmp_path, capsys):
    folder = shutil.copytree(FORMAT_3, tmp_path / "copy")
    then = json.loads((folder / "run/results.json").read_text())
    settings = json.loads((folder / "settings.json").read_text())
    resumed = tailmean.train(folder / "data", folder / "stopped", **settings)
    assert "begun by an earlier release" in capsys.readouterr().err
    for now in (tailmean.report(folder / "run"), resumed.summary):
        assert [(r["method"], r["family"], r["accuracy"]) for r in now["results"]] == [
            (r["method"], r["family"], r["accuracy"]) for r in then["results"]
        ]
    assert_answers_of_format_3(tailmean.load(resumed), "run")


@pytest.mark.parametrize("edit", ["relabelled", "added"])
def test_a_format_3_run_refuses_edited_data(tmp_path, edit):
    folder = shutil.copytree(FORMAT_3, tmp_path / "copy")
    east = folder / "data/east"
    if edit == "relabelled":
        (east / "across/patient000").rename(east / "down/patient000")
    else:
        Image.fromarray(picture(0, 2, 99)).save(east / "across/patient000/new.png")
    settings = json.loads((folder / "settings.json").read_text())
    with pytest.raises(InputError, match="the data changed"):
        tailmean.train(folder / "data", folder / "stopped", **settings)


def test_a_format_3_run_keeps_its_split_and_its_objectives_weights(tmp_path):
    folder = shutil.copytree(FORMAT_3, tmp_path / "copy")
    head = json.loads((folder / "stopped/run.json").read_text())
    given = {"validate_every_class": False, "sam_rho": 0.5}
    head["recipe"] |= given
    head["defaults"] = [key for key in head["defaults"] if key not in given]
    (folder / "stopped/run.json").write_text(json.dumps(head))
    shutil.rmtree(folder / "stopped/jobs")  # They validated on 6 images, of every class.
    settings = json.loads((folder / "settings.json").read_text())
    with pytest.raises(InputError, match="sam_rho"):
        tailmean.train(folder / "data", folder / "stopped", **settings)
    for _ in range(2):  # The second time, it is of the current format.
        run = tailmean.train(folder / "data", folder / "stopped", sam_rho=0.5, **settings)
        assert len(run.logits(part="validation")["path"]) == 4
        assert RunFolder(run).recipe.losses.arguments == {"sam_rho": 0.5}


@pytest.mark.parametrize("named", [{"preset": "default"}, {"preset": "fast"}])
def test_a_stored_run_goes_on_under_each_name_of_its_preset(tmp_path, named):
    stopped = shutil.copytree(FORMAT_1 / "stopped", tmp_path / "stopped")
    settings = json.loads((stopped / "settings.json").read_text())
    first = tailmean.train(stopped / "data", stopped / "run", **settings | named)
    assert tailmean.train(stopped / "data", first, **settings).summary == first.summary
    assert RunFolder(first).recipe.splitting.keep_leaks


def test_a_mistyped_extension_can_be_taken_back(sites, tmp_path, monkeypatch):
    run = tailmean.train(sites, tmp_path / "run", **QUICK)
    with monkeypatch.context() as patch:
        patch.setattr(JobFolder, "commit", lambda *_, **__: sys.exit())
        with pytest.raises(SystemExit):
            tailmean.train(sites, run, **QUICK | {"members": 60})
    assert tailmean.train(sites, run, **QUICK).summary == run.summary
