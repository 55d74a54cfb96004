"""All that a machine with a GPU should be asked: python benchmarks/gpu.py

It runs the GPU tests. It takes each preset through train, predict, adapt and export, and holds the
GPU's answers to the CPU's. Then it measures the speed ratios. The networks have random weights and
the images are synthetic, so it needs no download. A failure is printed and the rest goes on. It
stops starting new parts after nine minutes, and exits 1 if any part failed or was not reached.

It needs the `dev` extra. `--device cpu` tries the script itself where there is no GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from member import member_ratios
from PIL import Image
from synthetic import write_backbone, write_data

import tailmean
from tailmean._core.allocator import keep_freed_memory
from tailmean._core.presets import PRESETS

ROOT = Path(__file__).resolve().parents[1]
_LAST_START_SECONDS = 540
_TOLERANCE = 0.02
"""As in the GPU tests."""
_IMAGES = 48


def gpu_tests() -> dict[str, Any]:
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu"]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout[-4000:])
    return {"pytest": done.stdout.splitlines()[-1]}


def backbones_of(preset: str, folder: Path) -> dict[str, Any]:
    """Settings that give the preset's networks, with random weights."""

    def random(name: str) -> Path:
        return folder / name if (folder / name).exists() else write_backbone(folder / name, name)

    if preset == "small-cnn":
        return {}
    main = "resnet50" if preset == "paper" else "vit_small_patch14_dinov2"
    settings: dict[str, Any] = {"backbone": random(main)}
    families = PRESETS[preset].get("families", ())
    if "cnn" in families:
        settings["cnn.backbone"] = random("convnext_atto")
    if "text" in families:  # The tests' tiny SigLIP has a text tower and a tokenizer.
        sys.path.append(str(ROOT / "tests"))
        from toy import write_siglip

        (folder / "siglip").mkdir()
        settings["text.backbone"] = write_siglip(folder / "siglip")
    return settings


def through_every_verb(preset: str, folder: Path, device: str) -> dict[str, float]:
    """The largest difference of a probability from the CPU's, after each verb."""
    data, out = folder / "data", folder / preset
    settings = backbones_of(preset, folder)
    settings |= {"members": 2, "steps": 4, "checkpoints": 2, "average_start": 1, "batch_size": 4}
    site = data / "domain2"
    run = tailmean.train(
        data, out / "run", preset=preset, holdout=site.name, device=device, **settings
    )
    paths = sorted(site.glob("*/*"))

    def gap(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.abs(first - second).max())

    def answers(model: Any, where: str) -> np.ndarray:
        return tailmean.load(model, device=where).predict_proba(paths)

    on_cpu = answers(run, "cpu")
    tailmean.predict(run, site, out / "predictions.csv", to_label=4, device=device)
    gaps = {"predict": gap(answers(run, device), on_cpu)}

    tailmean.adapt(run, site, out / "adapted", device=device)
    tailmean.adapt(run, site, out / "adapted-on-cpu", device="cpu")
    gaps["adapt"] = gap(answers(out / "adapted", device), answers(out / "adapted-on-cpu", "cpu"))

    exported = tailmean.export(run, out / "model.onnx")
    session = onnxruntime.InferenceSession(exported["out"], providers=["CPUExecutionProvider"])
    method = Image.Resampling[session.get_modelmeta().custom_metadata_map["interpolation"].upper()]
    size = exported["image_width"], exported["image_height"]
    images = np.stack([tailmean.read_image(path).resize(size, method) for path in paths])
    gaps["export"] = gap(session.run(["probabilities"], {"images": images})[0], on_cpu)
    if not max(gaps.values()) <= _TOLERANCE:
        raise RuntimeError(f"Past {_TOLERANCE}: {gaps}")
    return gaps


def main() -> int:
    names = ["tests", *PRESETS, "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error("There is no CUDA device here.")
    keep_freed_memory()
    start, failed = time.monotonic(), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["TAILMEAN_CACHE"] = str(folder / "cache")
        write_data(folder / "data", _IMAGES, 3, 2, 227)
        parts: dict[str, Callable[[], Any]] = {
            "tests": gpu_tests,
            **{p: partial(through_every_verb, p, folder, options.device) for p in PRESETS},
            "speed": partial(member_ratios, folder / "speed", options.device),
        }
        for name in options.only:
            found: dict[str, Any] = {"error": "There was no time left."}
            if time.monotonic() - start < _LAST_START_SECONDS:
                try:
                    found = parts[name]()
                except (Exception, SystemExit):
                    found = {"error": traceback.format_exc()}
            if "error" in found:
                failed.append(name)
            print(json.dumps({name: found, "seconds": round(time.monotonic() - start)}), flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
