"""The runtime, both as its wheel in a new environment and as this source with all else hidden."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
import venv
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from client import ask, form
from new_sites import picture, read
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image
from pydicom import uid
from toy import CLASSES

import tailmean
from tailmean._core.scale import ORIGINAL
from tailmean._model.networks import Networks

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
JSON = {"Content-Type": "application/json"}


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def everything_in(project):
    extras = project["optional-dependencies"].values()
    return {*project["dependencies"], *(each for extra in extras for each in extra)}


def modules_of(requirements):
    """Of these packages, and of all that they need."""
    found, waiting = set(), list(requirements)
    while waiting:
        needed = Requirement(waiting.pop())
        name = canonicalize_name(needed.name)
        if name not in found and (not needed.marker or needed.marker.evaluate({"extra": ""})):
            found.add(name)
            waiting += metadata.requires(name) or []
    owners = metadata.packages_distributions().items()
    return [module for module, names in owners if found & set(map(canonicalize_name, names))]


class Command:
    """It runs in `folder`, with a cache of its own."""

    def __init__(self, start, folder, *, without=()):
        self._start, self._folder = list(start), folder
        self._environment = {k: v for k, v in os.environ.items() if k not in without}
        self._environment["TAILMEAN_CACHE"] = str(folder / "cache")

    def started(self, *words):
        line, pipe = [*self._start, *map(str, words)], subprocess.PIPE
        options = {"cwd": self._folder, "env": self._environment, "text": True}
        return subprocess.Popen(line, stdout=pipe, stderr=pipe, **options)

    def __call__(self, *words, status=0):
        """What it printed on both streams."""
        process = self.started(*words)
        out, err = process.communicate()
        assert process.returncode == status, out + err
        assert "Traceback" not in err
        return out, err

    @contextmanager
    def listening(self, *words):
        with self.started(*words, "--port", 0) as process:
            try:
                said = ""
                while not (found := re.search(r"http://127\.0\.0\.1:(\d+)", said)):
                    line = process.stderr.readline()
                    assert line, said
                    said += line
                yield int(found[1])
            finally:
                process.send_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def hidden():
    modules = modules_of(project(ROOT / "runtime")["dependencies"])
    return [sys.executable, Path(__file__).with_name("as_the_runtime.py"), ",".join(modules)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    out = tmp_path_factory.mktemp("exported") / "model"
    return tailmean.export(FIXTURES / "format-4/run", out)["out"]


def dicom_of(pixels):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, "RGB", 8)
    return dataset


def write_mixed_site(folder):
    """A third is DICOM. Returns each picture's class, by its pixels."""
    folder.mkdir()
    truth = {}
    for number in range(45):
        pixels = picture(number // 15, 2, 300 + number)
        truth[pixels.tobytes()] = CLASSES[number // 15]
        name = "".join(np.random.default_rng(number).choice(list("bcdfghklmnpqrst"), 8))
        if number % 3:
            Image.fromarray(pixels).save(folder / f"{name}.png")
        else:
            dicom_of(pixels).save_as(folder / f"{name}.dcm", enforce_file_format=True)
    return truth


def answer_all(port, truth):
    state = ask(port, "/state")[1]
    while key := state["open"]:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/picture/{key}") as shown:
            label = truth[Image.open(io.BytesIO(shown.read())).tobytes()]
        reply = json.dumps({"image": key, "label": label}).encode()
        status, state = ask(port, "/answer", reply, **JSON)
        assert status == 200, state
    assert state["answered"] == 33


def from_label_to_serve(run, model, folder, monkeypatch):
    truth = write_mixed_site(folder / "site")
    asked = ("--to-label", 15, "--audit", 18)
    with run.listening("label", model, "site", "--out", "labels.csv", *asked) as port:
        answer_all(port, truth)
    out, _ = run("adapt", model, "labels.csv", "--out", "adapted", "--method", "ridge", "--json")
    assert json.loads(out)["images"] == 15
    rule = ("--positive", "spot", "--sensitivity", 0.6)
    run("calibrate", "adapted", "labels.csv", *rule, "--out", "live")
    # The rule may send none of the site's own images to review.
    for colour in ("white", "black", "magenta"):
        Image.new("RGB", (32, 32), colour).save(folder / "site" / f"{colour}.png")
    run("predict", "live", "site", "--out", "rows.csv", "--probabilities")
    run("evaluate", "live", "labels.csv", "--out", "scores.html")
    assert "needs matplotlib" in (folder / "scores.html").read_text()
    rows = read(folder / "rows.csv")
    files = [folder / row["path"] for row in rows]
    with run.listening("serve", "live") as port:
        assert ask(port, "/health")[1]["rule"]["positive"] == "spot"
        served = ask(port, "/predict", form(*((f.name, f.read_bytes()) for f in files)))[1]

    monkeypatch.setattr(Networks, "engine", Networks.pytorch_engine)
    by_pytorch = tailmean.load(folder / "live").decide(files)
    assert (len(rows), sum(file.suffix == ".dcm" for file in files)) == (48, 15)
    assert {each["review"] for each in by_pytorch} == {False, True}
    for row, answer, expected in zip(rows, served["predictions"], by_pytorch, strict=True):
        written = {name: float(row[f"p_{name}"]) for name in CLASSES}
        assert written == pytest.approx(expected["probabilities"], abs=0.005)
        assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=0.005)
        assert (row["review"] == "true") == answer["review"] == expected["review"]


def test_it_asks_for_nothing_that_the_full_package_does_not():
    assert everything_in(project(ROOT / "runtime")) <= everything_in(project(ROOT))


def test_its_verbs_need_only_what_it_depends_on(hidden, exported, tmp_path, monkeypatch):
    run = Command(hidden, tmp_path)
    from_label_to_serve(run, exported, tmp_path, monkeypatch)
    run("check", FIXTURES / "format-4/data")
    _, err = run("explain", "live", next(tmp_path.glob("site/*.dcm")), "--out", "why.html")
    assert "nearest training images are not shown" in err


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["train", "DATA"], "pip uninstall tailmean-runtime"),
        (["export", "MODEL", "--out", "new"], "pip uninstall tailmean-runtime"),
        (["check", "DATA", "--labels"], "pip uninstall tailmean-runtime"),
        (["report", FIXTURES / "format-4/run", "--format", "md"], "pip uninstall"),
        (["adapt", "MODEL", "DATA", "--out", "new", "--method", "train"], "pip uninstall"),
        (["predict", "MODEL", "DATA", "--device", "cuda"], "pip uninstall"),
        (["predict", FIXTURES / "format-3/live", "DATA"], "tailmean export MODEL --out FOLDER"),
    ],
)
def test_what_needs_pytorch_says_what_to_do(hidden, exported, tmp_path, words, advice):
    named = {"DATA": FIXTURES / "format-4/data", "MODEL": exported}
    _, err = Command(hidden, tmp_path)(*(named.get(word, word) for word in words), status=2)
    assert "needs the full package, with PyTorch" in err
    assert advice in err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["live", "graded"])
def test_it_opens_the_graphs_that_format_4_stored(hidden, tmp_path, name):
    model, images = FIXTURES / "format-4/tasks" / name, FIXTURES / "format-4/new"
    Command(hidden, tmp_path)("predict", model, images, "--out", "rows.csv", "--probabilities")
    rows, full = read(tmp_path / "rows.csv"), tailmean.load(model)
    written = [[float(row[f"p_{each}"]) for each in full.classes] for row in rows]
    expected = full.predict_proba([tmp_path / row["path"] for row in rows])
    np.testing.assert_allclose(written, expected, atol=1e-4)


def test_auto_adapts_by_ridge_to_a_new_class_and_says_why(hidden, exported, tmp_path):
    for label, name in enumerate([*CLASSES, "blank"]):
        (tmp_path / "site" / name).mkdir(parents=True)
        for i in range(16):
            pixels = picture(label % 3, 2, 400 + i) // (8 if name == "blank" else 1)
            Image.fromarray(pixels).save(tmp_path / "site" / name / f"{16 * label + i}.png")
    out, err = Command(hidden, tmp_path)("adapt", exported, "site", "--out", "new", "--json")
    assert (json.loads(out)["method"], json.loads(out)["new_classes"]) == ("ridge", ["blank"])
    assert "labels enough to train" in err
    assert tailmean.load(tmp_path / "new").predict(tmp_path / "site/blank/50.png") == ["blank"]


def write_compressed(folder):
    """The names of those that need the codecs begin with `needs`."""
    folder.mkdir()
    pixels = picture(0, 2, 0)
    deep = pixels.astype(np.uint16) * 16
    tifffile.imwrite(folder / "deflate.tif", pixels, compression="zlib")
    lzw = {"compression": "lzw", "predictor": True, "extratags": [(274, "H", 1, 6)]}
    tifffile.imwrite(folder / "lzw.tif", pixels, **lzw)
    tifffile.imwrite(folder / "lzw-grey.tif", deep[..., 0], byteorder=">", **lzw)
    tifffile.imwrite(folder / "needs-lzw.tif", deep, **lzw)
    Image.fromarray(pixels).save(folder / "plain.jp2")
    (folder / "grey.jp2").write_bytes(
        imagecodecs.jpeg2k_encode(deep[..., 0].copy(), bitspersample=12)
    )
    (folder / "needs-deep.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep, bitspersample=12))
    for name in ("693_J2KI", "MR_small_jp2klossless", "J2K_pixelrep_mismatch", "SC_rgb_gdcm_KY"):
        shutil.copy(Path(pydicom.__file__).parent / f"data/test_files/{name}.dcm", folder)
    (dataset := dicom_of(pixels)).compress(uid.RLELossless)
    dataset.save_as(folder / "rle.dcm", enforce_file_format=True)
    dataset.PixelData = pydicom.encaps.encapsulate([imagecodecs.jpegls_encode(pixels)])
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
    dataset.save_as(folder / "needs-jpegls.dcm", enforce_file_format=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_without_the_codecs_a_file_gives_the_same_answer_or_names_them(hidden, exported, tmp_path):
    write_compressed(tmp_path / "site")
    Command(hidden, tmp_path)("predict", exported, "site", "--out", "rows.csv")
    rows = read(tmp_path / "rows.csv")
    assert len(rows) == 13
    model = tailmean.load(exported, device="cpu")
    for row in rows:
        if Path(row["path"]).name.startswith("needs"):
            assert row["error"].endswith("pip install imagecodecs")
        else:
            (expected,) = model.decide(tmp_path / row["path"])
            for key in ("confidence", "novelty"):
                assert float(row[key]) == pytest.approx(expected[key], abs=1e-4), row


def test_nor_does_an_earlier_models_picture_come_from_todays_reader(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "deep.tif", picture(0, 2, 0).astype(np.uint16) * 16)
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(tailmean.InputError, match="pip install imagecodecs"):
        tailmean.read_image(tmp_path / "deep.tif", ORIGINAL)


@pytest.mark.install
def test_from_its_wheel_it_is_small_and_does_the_whole_job(exported, tmp_path, monkeypatch):
    programs, outside = tmp_path / "venv/bin", ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    venv.create(tmp_path / "venv", with_pip=True, symlinks=True)
    pip = Command([programs / "python", "-m", "pip"], tmp_path, without=outside)
    with pip.started("index", "versions", "hatchling", "--retries", 0, "--timeout", 20) as asking:
        asking.communicate()
    if asking.returncode:
        pytest.skip("pip reaches no package index")
    pip("wheel", "--no-deps", ROOT / "runtime")
    pip("install", *tmp_path.glob("*.whl"))

    du = subprocess.run(["du", "-sm", tmp_path / "venv"], capture_output=True, check=True)
    assert int(du.stdout.split()[0]) < 500
    installed = {each["name"] for each in json.loads(pip("list", "--format", "json")[0])}
    assert not installed & {"torch", "timm", "matplotlib", "tailmean"}
    run = Command([programs / "tailmean"], tmp_path, without=outside)
    from_label_to_serve(run, exported, tmp_path, monkeypatch)

    if (ROOT / ".git").exists():
        pip("uninstall", "--yes", "tailmean-runtime")
        pip("install", "--no-deps", f"git+{ROOT.as_uri()}#subdirectory=runtime")
        run("predict", "live", "site", "--out", "again.csv", "--probabilities")
        assert read(tmp_path / "again.csv") == read(tmp_path / "rows.csv")
    assert run("--version")[0].strip() == project(ROOT)["version"]


@pytest.mark.skipif("WINDOWS_PYTHON" not in os.environ, reason="see Windows in docs/shipping.md")
def test_under_wine_it_does_the_whole_job(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"Z:{ROOT / 'src'}")
    run = Command(["wine", os.environ["WINDOWS_PYTHON"], "-m", "tailmean"], tmp_path)
    from_label_to_serve(run, exported, tmp_path, monkeypatch)
    run("check", FIXTURES / "format-4/data")
    image = next(tmp_path.glob("site/*.dcm"))
    run("explain", "live", image, "--out", "why.html")
    for _ in range(2):
        with run.listening("serve", "live", "--log", "answers.jsonl") as port:
            assert ask(port, "/predict", form((image.name, image.read_bytes())))[0] == 200
    assert json.loads(run("report", "answers.jsonl", "--json")[0])["images"] == 2
