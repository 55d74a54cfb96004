"""tailmean against the plain way, side by side: python benchmarks/speed.py --json

A member trains on a GPU if there is one. docs/performance.md explains each ratio.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import baseline
import numpy as np
import onnxruntime
import torch
from first_run import first_run_ratios
from measure import log, side_by_side
from member import member_ratios
from serving import under_load
from synthetic import picture, write_data

import tailmean
from tailmean._core.allocator import keep_freed_memory
from tailmean._dataset.pictures.images import decode
from tailmean._features.pixels import in_threads
from tailmean._model.model import runner_of
from tailmean._nets.fast import fast_trunk


def trunk_ratios(run: Path) -> dict[str, float]:
    """The plain pass has a process, and so an allocator, of its own."""
    ensemble = runner_of(tailmean.load(run, device="cpu")).ensemble
    trunk, chosen = ensemble.lead.trunk, ensemble.card.lead.architecture
    forms = {p: fast_trunk(trunk, p, torch.device("cpu")) for p in (chosen.trunk_precision, "int8")}
    images = torch.from_numpy(np.stack([picture(i, (224, 224)) for i in range(baseline.BATCH)]))
    with ProcessPoolExecutor(1, get_context("spawn")) as plain:
        calls = {name: lambda f=form: trunk.stored(f(images)) for name, form in forms.items()}
        calls["plain"] = lambda: plain.submit(baseline.trunk_pass).result()
        seconds = side_by_side(calls, 5)
    log(", ".join(f"Trunk, {n}: {len(images) / s:.1f} images/s" for n, s in seconds.items()))
    return {
        "trunk_speedup": seconds["plain"] / seconds[chosen.trunk_precision],
        "trunk_speedup_int8": seconds["plain"] / seconds["int8"],
    }


def one_image_ratios(run: Path, folder: Path) -> dict[str, float]:
    """Both sides start from the same PIL image."""
    model, image = tailmean.load(run, device="cpu"), picture(0, (227, 227))
    options = onnxruntime.SessionOptions()
    # Idle threads would otherwise spin while the other side is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    exported = tailmean.export(run, folder / "model.onnx")
    session = onnxruntime.InferenceSession(exported["out"], options)
    calls = {
        "predict": lambda: model.predict(image),
        "ONNX Runtime": lambda: session.run(
            None, {"images": runner_of(model).card.resize(image)[None]}
        ),
    }
    seconds = side_by_side(calls, 31)
    log("One image: " + ", ".join(f"{n} {1000 * s:.0f} ms" for n, s in seconds.items()))
    return {"one_image_over_onnx": seconds["predict"] / seconds["ONNX Runtime"]}


def prediction_ratios(run: Path, data: Path, folder: Path, device: str) -> dict[str, float]:
    os.environ["TAILMEAN_CACHE"] = str(folder / "cache")
    few = write_data(folder / "few", 24, 2, 2, 227)
    alone = tailmean.train(few, folder / "one", preset="fast", held_out=0, members=1, steps=2)
    one, six = (tailmean.load(each, device=device) for each in (alone, run))
    small, large = sorted(data.glob("*/*/*"))[:16], [folder / "large.jpg"] * 16
    picture(0, (4000, 3000)).save(large[0], quality=90)
    calls = {
        "one": lambda: one.predict(small),
        "six": lambda: six.predict(small),
        "decode": lambda: in_threads(lambda p: runner_of(six).card.resize(decode(p)), large),
        "large": lambda: six.predict(large),
    }
    seconds = side_by_side(calls, 5)
    return {
        "predict_six_over_one": seconds["six"] / seconds["one"],
        "decode_share_of_12mp_predict": seconds["decode"] / seconds["large"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ratios = first_run_ratios(folder)
        run, data = folder / "fast", folder / "tenth"
        ratios |= trunk_ratios(run) | one_image_ratios(run, folder)
        ratios |= prediction_ratios(run, data, folder, options.device)
        served = under_load(str(run), str(data), 400)
        if served["wrong"]:
            raise SystemExit(f"The server gave {served['wrong']} wrong answers.")
        ratios["serve_over_batch"] = served["serve_over_batch"]
        ratios |= member_ratios(folder, options.device)
    ratios = {name: round(float(ratio), 4) for name, ratio in ratios.items()}
    print(
        json.dumps(ratios) if options.json else "\n".join(f"{n:32}{r}" for n, r in ratios.items())
    )


if __name__ == "__main__":
    main()
