import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import toy

import tailmean

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"

# Typer reads the first three as it is imported, and would put colour inside its messages.
for name in ("GITHUB_ACTIONS", "FORCE_COLOR", "PY_COLORS", "TAILMEAN_CACHE_GB"):
    os.environ.pop(name, None)
# The test files run side by side. With one core each, a run also stays in the process that a test
# has patched, however long it takes.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime themselves.


def pytest_collection_modifyitems(items):
    """The longest files go first, so that no core is left alone with one at the end."""
    longest = (
        "test_runtime.py",
        "test_train.py",
        "test_resume.py",
        "test_cluster.py",
        "test_models.py",
    )
    items.sort(key=lambda item: item.path.name not in longest)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("the real data (../shared/data) is not beside this checkout")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAILMEAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("tailmean._store.shards._SPARE_BYTES", 0)  # A tight disk holds toys too.
        yield


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)


@pytest.fixture
def no_page(monkeypatch):
    """Drawing the report takes longer than a toy's training."""
    monkeypatch.setattr("tailmean._api.runs.write_page", lambda *_: None)


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    return toy.write_sites(tmp_path_factory.mktemp("data") / "sites")


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    """Tiny networks of four kinds, saved as local backbones."""
    import timm
    import torch
    from safetensors.torch import save_file

    folders = {}
    for family in ("vit", "resnet", "efficientnet", "convnext"):
        folders[family] = folder = tmp_path_factory.mktemp(family)
        torch.manual_seed(0)
        options = {"zero_init_last": False} if family == "resnet" else {}
        net = timm.create_model(f"test_{family}", **options)
        with torch.no_grad():
            for name, parameter in net.named_parameters():
                if parameter.ndim == 1:  # Away from 0 and 1, where a missing term would not show.
                    parameter += 0.5 if "gamma" in name else 0.1 * torch.randn_like(parameter)
            for _ in range(8):
                net.train()(torch.randn(2, 3, 160, 160))
        save_file(net.state_dict(), folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps({"architecture": f"test_{family}"}))
    return folders


@pytest.fixture(scope="session")
def tuned(backbones):
    """Quick settings for the default preset."""
    sizes = {"members": 2, "steps": 12, "checkpoints": 3, "batch_size": 6, "image_size": 48}
    return {
        "backbone": backbones["vit"],
        "device": "cpu",
        "precision": "float32",
        "held_out": 0,
        **sizes,
    }


@pytest.fixture(scope="session")
def mixed(tuned, backbones, tmp_path_factory):
    """Quick settings for three families, which all stay in the model."""
    text = toy.write_siglip(tmp_path_factory.mktemp("siglip"))
    cnn = {"backbone": backbones["resnet"], "image_size": 32}
    families = {"families": "cnn,text", "cnn": cnn, "text": {"backbone": text}}
    return tuned | families | {"held_out": 4, "earn_weights": False}


@pytest.fixture(scope="session")
def mixed_run(sites, mixed, tmp_path_factory):
    return tailmean.train(sites, tmp_path_factory.mktemp("mix") / "run", holdout="south", **mixed)


@pytest.fixture(scope="session")
def cnn_run(sites, tmp_path_factory):
    out = tmp_path_factory.mktemp("cnn") / "run"
    return tailmean.train(sites, out, holdout="south", **toy.QUICK | {"members": 3, "steps": 100})


@pytest.fixture(scope="session")
def vit_run(sites, tuned, tmp_path_factory):
    return tailmean.train(sites, tmp_path_factory.mktemp("vit") / "run", holdout="south", **tuned)


@pytest.fixture
def cli(monkeypatch, capsys):
    """The command line, in this process."""
    from tailmean._cli import main

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tailmean", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code or 0, out=out, err=err)

    return run


def chromium_and_options(profile):
    """It resolves no name but the loopback's."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on the PATH")
    options = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={profile}",
    ]
    if os.geteuid() == 0:
        options.append("--no-sandbox")
    return chromium, options


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Chromium, to click and type in. With its driver named, Selenium downloads nothing."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location, arguments = chromium_and_options(tmp_path_factory.mktemp("profile"))
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("chromedriver is not on the PATH")
    for argument in arguments:
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.set_window_size(1280, 800)
        yield opened
