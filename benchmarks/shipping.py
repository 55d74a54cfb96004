"""`predict` and `serve` beside an earlier release, on a model that it trained. Run nothing else.

    git worktree add ../release f2c5771
    python benchmarks/shipping.py ../release/src RUN wbc/

It times whole commands on one image and on 500: the release's, ours on the model as it is stored,
and ours on its export. No image is in the cache. Each line of output is one measurement, in JSON.
"""

import argparse
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from client import ask, form

OURS = Path(__file__).resolve().parents[1] / "src"
_ROUNDS, _CLIENTS, _IN_A_REQUEST = 3, 4, 8


class Side(NamedTuple):
    source: Path
    model: Path
    cache: Path


@contextmanager
def started(side: Side, *words: object) -> Iterator[subprocess.Popen[str]]:
    for rows in side.cache.glob("rows-*"):
        shutil.rmtree(rows)
    environment = os.environ | {"PYTHONPATH": str(side.source), "TAILMEAN_CACHE": str(side.cache)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled.
    line = [sys.executable, "-m", "tailmean", *map(str, words)]
    with subprocess.Popen(
        line, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        yield process


def timed(side: Side, *words: object) -> dict[str, float]:
    start = time.monotonic()
    with started(side, *words) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(said)
    return {"seconds": time.monotonic() - start, "cpu_seconds": usage.ru_utime + usage.ru_stime}


def served(side: Side, images: list[Path]) -> float:
    """The server's peak memory in MB, while several clients send it these images."""

    def send(first: int) -> None:
        uploads = [(path.name, path.read_bytes()) for path in images[first:][:_IN_A_REQUEST]]
        assert ask(port, "/predict", form(*uploads))[0] == 200

    with started(side, "serve", side.model, "--port", 0) as process:
        port = next(int(m[1]) for line in process.stderr if (m := re.search(r":(\d+) until", line)))
        try:
            with ThreadPoolExecutor(_CLIENTS) as clients:
                list(clients.map(send, range(0, len(images), _IN_A_REQUEST)))
        finally:
            process.send_signal(signal.SIGTERM)
        usage = os.wait4(process.pid, 0)[2]
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def compared(times: dict[str, list[dict[str, float]]]) -> dict[str, Any]:
    medians = {
        name: {key: round(statistics.median(each[key] for each in runs), 2) for key in runs[0]}
        for name, runs in times.items()
    }
    for each in medians.values():
        each["times_as_fast"] = round(medians["release"]["seconds"] / each["seconds"], 2)
    return medians


def differences(ours: Path, theirs: Path) -> dict[str, float]:
    one, other = (
        np.genfromtxt(file, dtype=None, delimiter=",", names=True, encoding="utf-8")
        for file in (ours, theirs)
    )
    columns = [name for name in one.dtype.names if name.startswith("p_")]
    return {
        "largest_difference": max(float(np.abs(one[c] - other[c]).max()) for c in columns),
        "other_marks": int((one["review"] != other["review"]).sum()),
    }


def gather(data: Path, count: int, folder: Path) -> list[Path]:
    """Copies, from all over the data."""
    found = sorted(p for p in data.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if len(found) < count:
        raise SystemExit(f"{data} has only {len(found)} images.")
    folder.mkdir()
    chosen = (found[i * len(found) // count] for i in range(count))
    return [shutil.copy(path, folder / f"{i}{path.suffix}") for i, path in enumerate(chosen)]


def show(**measured: Any) -> None:
    print(json.dumps(measured), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="the src folder of the earlier release")
    parser.add_argument("run", type=Path, help="a run or a model of that release")
    parser.add_argument("data", type=Path, help="a folder with images at any depth")
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=_ROUNDS, help="on one image")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        images = gather(arguments.data, arguments.images, folder / "images")
        sides = {
            "release": Side(arguments.release, arguments.run, folder / "theirs"),
            "stored": Side(OURS, arguments.run, folder / "ours"),
            "exported": Side(OURS, folder / "exported", folder / "empty"),
        }

        def predict(name: str, *words: object) -> dict[str, float]:
            return timed(sides[name], "predict", sides[name].model, *words)

        show(first_use_of_a_stored_model=predict("stored", images[0]))
        show(export=timed(sides["stored"], "export", arguments.run, "--out", folder / "exported"))
        # They take turns, so noise meets all alike.
        rounds = [{n: predict(n, images[0]) for n in sides} for _ in range(arguments.rounds)]
        show(images=1, **compared({name: [each[name] for each in rounds] for name in sides}))
        show(server_peak_mb=round(served(sides["exported"], images[: _CLIENTS * _IN_A_REQUEST])))
        words = (folder / "images", "--probabilities", "--out")
        many = {name: [predict(name, *words, folder / f"{name}.csv")] for name in sides}
        show(images=len(images), **compared(many))
        show(**differences(folder / "exported.csv", folder / "release.csv"))


if __name__ == "__main__":
    main()
