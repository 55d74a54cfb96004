"""What Python programs pass to the verbs, and what the verbs leave behind in their process."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from toy import QUICK

import tailmean
from tailmean import InputError

pytestmark = pytest.mark.usefixtures("no_page")


@pytest.mark.parametrize("zero", [0, np.int64(0), [0], np.array([0])])
def test_a_domain_named_0_can_be_held_out(sites, tmp_path, zero):
    for number, name in enumerate(("east", "north")):
        shutil.copytree(sites / name, tmp_path / "data" / str(number))
    settings = QUICK | {"members": np.int64(1), "steps": np.int32(2), "lr": np.float32(1e-3)}
    settings["layout"] = "domain/class"
    run = tailmean.train(tmp_path / "data", tmp_path / "run", holdout=zero, **settings)
    assert {(*row["sources"], row["target"]) for row in run.results} == {("1", "0")}


def test_zero_is_a_value(cnn_run, sites, tmp_path):
    result = tailmean.predict(cnn_run, sites / "south", tmp_path / "a.csv", review=np.float32(0))
    assert result["review"] == 0
    with pytest.raises(InputError, match="describe a student"):
        tailmean.collapse(cnn_run, tmp_path / "soup", steps=0)


def test_a_tilde_is_the_home_folder(sites, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(sites / "east", tmp_path / "data")
    (tmp_path / "settings.toml").write_text("seed = 1")
    tailmean.train("~/data", "~/run", config="~/settings.toml", **QUICK | {"steps": 2})
    assert tailmean.predict("~/run", "~/data", "~/out.csv")["out"] == str(tmp_path / "out.csv")
    assert len(tailmean.load("~/run").predict(["~/data/down/00.png"])) == 1
    assert tailmean.read_image("~/data/down/00.png").size == (32, 32)


def test_a_loaded_model_serves_as_a_run_and_survives_pickling(vit_run, sites, tmp_path):
    folder = shutil.copytree(vit_run.path, tmp_path / "run")
    model, images = tailmean.load(folder), sorted(sites.glob("south/*/00.png"))
    assert tailmean.evaluate(model, sites / "south") == tailmean.evaluate(folder, sites / "south")
    assert tailmean.collapse(model, tmp_path / "soup")["after"]["members"] == 1
    assert tailmean.report(model, format="md")["results"] == vit_run.results
    pickled = pickle.dumps(model)
    shutil.rmtree(folder)
    np.testing.assert_array_equal(
        pickle.loads(pickled).predict_proba(images), model.predict_proba(images)
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda run, data: tailmean.train(None),
        lambda run, data: tailmean.train(data, 5),
        lambda run, data: tailmean.train(data, holdout=1.5),
        lambda run, data: tailmean.train(data, members=[2]),
        lambda run, data: tailmean.benchmark(data, protocol=None),
        lambda run, data: tailmean.check(data, aliases=["a"]),
        lambda run, data: tailmean.check(data, columns="label"),
        lambda run, data: tailmean.load(3),
        lambda run, data: tailmean.predict(run, [1]),
        lambda run, data: tailmean.predict(run, data, review="a tenth"),
        lambda run, data: tailmean.predict(run, data, to_label=2.5),
        lambda run, data: tailmean.evaluate(run, {}),
        lambda run, data: tailmean.adapt(run, data, "new", unlabelled=True),
        lambda run, data: tailmean.export(run, None),
        lambda run, data: tailmean.report(run, format=3),
        lambda run, data: tailmean.download(None),
        lambda run, data: tailmean.read_image(b"a.png"),
        lambda run, data: tailmean.load(run).predict(None),
        lambda run, data: tailmean.load(run).predict([3]),
        lambda run, data: tailmean.load(run).predict(torch.zeros(8, 8, 3)),
        lambda run, data: tailmean.load(run).predict(np.zeros(8, np.uint8)),
        lambda run, data: tailmean.load(run).predict(np.zeros((2, 3, 8, 8), np.uint8)),
        lambda run, data: tailmean.load(run).predict(np.zeros((3, 48, 80), np.uint8)),
    ],
)
def test_a_wrong_type_or_shape_is_an_input_error(cnn_run, sites, tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        call(cnn_run, sites)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("setting", "limit"),
    [
        ({"lr": float("nan")}, "takes a number"),
        ({"coral_weight": "inf"}, "takes a number"),
        ({"steps": float("inf")}, "takes a whole number"),
        ({"members": 10**6}, "at most 1000"),
        ({"image_size": 100_000}, "at most 2048"),
        ({"image_size": 2048, "batch_size": 4096}, "100 megapixels"),
        ({"steps": 10**8, "checkpoint_every": 1}, "20,000 checkpoints"),
        ({"views": 10**6}, "at most 100"),
        ({"ablate_start": range(1000)}, "at most 64"),
        ({"seed": 2**40}, "at most 4294967295"),
    ],
)
def test_an_absurd_setting_is_refused_with_its_limit_before_the_data_is_read(setting, limit):
    with pytest.raises(InputError, match=limit):
        tailmean.train("nowhere", **QUICK | setting)


def test_a_large_jpeg_is_one_picture_by_every_route(cnn_run, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(1203, 1601, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "large.jpg")
    routes = [path, tailmean.read_image(path), Image.open(path), np.asarray(Image.open(path))]
    first, *others = (tailmean.load(cnn_run).predict_proba([route]) for route in routes)
    assert all(np.array_equal(first, other) for other in others)


def test_the_verbs_leave_the_allocator_and_cudnn_alone(cnn_run, sites, tmp_path):
    code = (
        "import sys, torch, tailmean, tailmean._core.allocator as a; a.ctypes = None;"
        "flags = lambda c=torch.backends.cudnn: (c.benchmark, c.deterministic, c.enabled);"
        "before = flags(); tailmean.load(sys.argv[1]).predict(sys.argv[2]);"
        "import tailmean._api.runs as r; r.write_page = lambda *_: None;"
        f"tailmean.train(sys.argv[2], sys.argv[3], **{QUICK | {'steps': 1}});"
        "assert flags() == before"
    )
    subprocess.run([sys.executable, "-c", code, cnn_run, sites, tmp_path / "run"], check=True)


def test_windows_is_refused_for_training_alone(monkeypatch):
    assert tailmean.read_image  # Imported while the system is still the true one.
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="WSL 2"):
        tailmean.__getattr__("train")
    assert tailmean.__getattr__("read_image").__name__ == "read_image"


def test_check_refuses_what_train_refuses(sites, tmp_path):
    rows = "".join(f"{p},{p.parent.name},one\n" for p in sites.glob("east/*/*"))
    (tmp_path / "list.csv").write_text(f"path,label,group\n{rows}")
    result = tailmean.check(tmp_path / "list.csv")
    with pytest.raises(InputError) as refusal:
        tailmean.train(tmp_path / "list.csv", tmp_path / "run", **QUICK)
    assert (result["usable"], result["problems"][0]["message"]) == (False, str(refusal.value))
