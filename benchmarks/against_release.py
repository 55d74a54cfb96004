"""Whole commands, timed beside an earlier release on the same cores. Run nothing else meanwhile.

    git worktree add ../release 5fb93bb
    python benchmarks/against_release.py ../release/src wbc/ --holdout tecom

Each line of output is one measurement, in JSON. `--only` chooses among them.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

OURS = str(Path(__file__).resolve().parents[1] / "src")
PARTS = ("release", "ours", "busy", "predict")
_LEFT = re.compile(r": (\d+)%, (\d+):(\d+):(\d+) left")
_PREDICTIONS = 5


def command(source: str, cache: Path, *words: object) -> dict[str, Any]:
    """Its seconds, its output, the peak memory of all its processes, and its forecasts."""
    environment = os.environ | {"PYTHONPATH": source, "TAILMEAN_CACHE": str(cache)}
    line = [sys.executable, "-m", "tailmean", *map(str, words)]
    forecasts, peak, ended, provisional = [], 0, threading.Event(), None

    def watch(parent: psutil.Process) -> None:
        nonlocal peak
        while not ended.wait(2):
            with suppress(psutil.Error):
                processes = [parent, *parent.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in processes))

    start = time.monotonic()
    with (
        tempfile.TemporaryFile("w+") as out,
        subprocess.Popen(
            line, env=environment, stdout=out, stderr=subprocess.PIPE, text=True
        ) as process,
    ):
        threading.Thread(target=watch, args=(psutil.Process(process.pid),), daemon=True).start()
        assert process.stderr
        messages = []
        for message in process.stderr:
            messages.append(message)
            if message.startswith("A provisional model is ready"):
                provisional = time.monotonic() - start
            if found := _LEFT.search(message):
                percent, hours, minutes, seconds = map(int, found.groups())
                said = 3600 * hours + 60 * minutes + seconds
                forecasts.append((percent, said, time.monotonic()))
        process.wait()
        end = time.monotonic()
        ended.set()
        if process.returncode:
            raise SystemExit("".join(messages))
        out.seek(0)
        return {
            "seconds": end - start,
            "provisional_after": provisional,
            "peak_gb": peak / 1e9,
            "output": out.read(),
            "left": [(percent, said, round(end - at)) for percent, said, at in forecasts],
        }


def train(name: str, source: str, data: Path, holdout: str, folder: Path) -> None:
    words = ("train", data, "--holdout", holdout, "--out", folder / name, "--json")
    found = command(source, folder / f"{name}-cache", *words)
    rows = [row for row in json.loads(found.pop("output"))["results"] if row["method"] == "eoa"]
    found["balanced_accuracy"] = {r["family"] or "all": r["balanced_accuracy"] for r in rows}
    # Each entry of `left` is the percentage done, the seconds forecast, and the true seconds.
    print(json.dumps({"train": name, **found}), flush=True)


def train_beside_busy_processes(data: Path, holdout: str, folder: Path) -> None:
    with ExitStack() as stack:
        for _ in range(2):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        train("busy", OURS, data, holdout, folder)


def predict(sources: dict[str, str], image: Path, folder: Path) -> None:
    """Each side with the model that it trained. They take turns, so noise meets both alike."""
    seconds: dict[str, list[float]] = {name: [] for name in sources}
    for _ in range(_PREDICTIONS):
        for name, source in sources.items():
            found = command(source, folder / f"{name}-cache", "predict", folder / name, image)
            seconds[name].append(found["seconds"])
    print(json.dumps({"predict": {name: statistics.median(s) for name, s in seconds.items()}}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="the src folder of the earlier release")
    parser.add_argument("data", type=Path)
    parser.add_argument("--holdout", required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--out", type=Path, help="keep the runs here, for a later --only predict")
    arguments = parser.parse_args()
    sources = {"release": arguments.release, "ours": OURS}
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.out or Path(temporary)
        for name, source in sources.items():
            if name in arguments.only:
                train(name, source, arguments.data, arguments.holdout, folder)
        if "busy" in arguments.only:
            train_beside_busy_processes(arguments.data, arguments.holdout, folder)
        if "predict" in arguments.only:
            predict(sources, min((arguments.data / arguments.holdout).glob("*/*")), folder)


if __name__ == "__main__":
    main()
