"""One member of the `paper` preset against the baseline and the bare network.

gpu.py uses it. By itself: python benchmarks/member.py
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import baseline
import numpy as np
import torch
import torch.nn.functional as F
from measure import in_turns, log, side_by_side
from synthetic import write_backbone, write_data

import tailmean
from tailmean._api import runs  # noqa: F401 (imports are not timed, on either side)
from tailmean._core.allocator import keep_freed_memory
from tailmean._nets.fast import for_inference
from tailmean._nets.kernels.precision import has_bfloat16, step_precision

BACKBONE, TARGET, CLASSES = "resnet18", "domain3", 7
# On PACS the paper scores 9,991 images every 300 steps. A shorter run keeps that proportion.
IMAGES_PER_STEP = 9991 / 300


def schedule(device: str) -> tuple[int, int]:
    """Steps, and steps between checkpoints."""
    return (12, 12) if device == "cpu" else (300, 100)


def one_member(side: str, folder: Path, device: str) -> dict[str, tuple[float, float]]:
    """When it began and ended. Each side gets a process, and so an allocator, of its own."""
    (steps, every), start = schedule(device), time.time()
    if side == "baseline":
        baseline.train_member(folder / "data", TARGET, BACKBONE, steps, every, device)
    elif side == "bare":
        calls, images = bare_network(device), IMAGES_PER_STEP * every
        for call in calls.values():
            call()
        scored = 2 * (steps // every * (0.15 * images + every) + images / 4 + 3 * every)
        start = time.time()
        for _ in range(steps):
            calls["step"]()
        stepped = time.time()
        for _ in range(round(scored / scored_at_once(device))):
            calls["score"]()
        return {side: (start, time.time()), "bare steps": (start, stepped)}
    else:
        os.environ["TAILMEAN_CACHE"] = str(folder / f"{side}-cache")
        keep_freed_memory()  # As the command line does.
        tailmean.benchmark(
            folder / "data",
            folder / side,
            holdout=TARGET,
            preset="paper",
            backbone=folder / BACKBONE,
            members=1,
            steps=steps,
            checkpoint_every=every,
            average_start=1,
            device=device,
            curve_images=every,
            compile=side == "compiled",  # 300 of them for the paper's 300.
            precision="float32" if side == "float32" else "auto",
        )
    return {side: (start, time.time())}


@contextmanager
def gpu_load(device: str) -> Iterator[list[tuple[float, float]]]:
    """(time, busy share) five times a second, or nothing without an NVIDIA GPU."""
    samples: list[tuple[float, float]] = []
    if device == "cpu" or not shutil.which("nvidia-smi"):
        yield samples
        return
    uuid = f"GPU-{torch.cuda.get_device_properties(device).uuid}"
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-lms", "200"]
    with (
        subprocess.Popen(["nvidia-smi", "-i", uuid, *query], stdout=subprocess.PIPE) as watcher,
        ThreadPoolExecutor(1) as reader,
    ):
        reader.submit(samples.extend, ((time.time(), float(line) / 100) for line in watcher.stdout))
        try:
            yield samples
        finally:
            watcher.terminate()


def member_ratios(folder: Path, device: str) -> dict[str, float]:
    steps, every = schedule(device)
    write_data(folder / "data", round(IMAGES_PER_STEP * every), 4, CLASSES, 227)
    write_backbone(folder / BACKBONE, BACKBONE)

    # The baseline's longer turns let all sides end at about the same time. A GPU cannot be
    # suspended, so there each side runs to its end.
    turns = {"baseline": 2, "tailmean": 1, "bare": 1}
    if has_bfloat16(torch.device(device)):  # Otherwise all sides are in float32 already.
        turns["float32"] = 1
    if device != "cpu":
        turns = dict.fromkeys([*turns, "compiled"])
    with gpu_load(device) as samples:
        seconds = in_turns(
            {side: (turn, (__file__, side, folder, device)) for side, turn in turns.items()}
        )
    log("One paper member: " + ", ".join(f"{side} {s:.1f} s" for side, s in seconds.items()))
    ours, ratios = seconds["tailmean"], {}
    if samples:  # While the member's job ran, its validation and scoring included.
        (state,) = folder.glob("tailmean/jobs/*/*/state.json")
        end, length = state.stat().st_mtime, json.loads(state.read_text())["facts"]["seconds"]
        ratios["gpu_busy"] = np.mean([load for at, load in samples if end - length <= at <= end])
    if "compiled" in seconds:
        ratios["member_speedup_compiled"] = seconds["baseline"] / seconds["compiled"]

    update = side_by_side({"update": bare_network(device)["update"]}, 21)["update"]
    start = time.perf_counter()
    tailmean.report(folder / "tailmean")
    return ratios | {
        "member_speedup": seconds["baseline"] / ours,
        "member_speedup_float32": seconds["baseline"] / seconds.get("float32", ours),
        "member_time_over_bare": ours / seconds["bare"],
        "average_share_of_step": update * steps / seconds["bare steps"],
        "report_share_of_run": (time.perf_counter() - start) / ours,
    }


def scored_at_once(device: str) -> int:
    return 16 if device == "cpu" else 96


def bare_network(device: str) -> dict[str, Callable[[], object]]:
    """A step, the scoring of one batch and an update of the average, on data already there."""
    keep_freed_memory()
    net = baseline.network(BACKBONE, CLASSES, device).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(net.parameters(), 5e-5, fused=True)
    average, scorer = tailmean.MovingAverage(net, start=0), for_inference(net)
    x = torch.randn(96, 3, 224, 224, device=device).contiguous(memory_format=torch.channels_last)
    y, few = torch.randint(CLASSES, (96,), device=device), scored_at_once(device)

    def step() -> float:
        with step_precision("auto", torch.device(device)):
            loss = F.cross_entropy(net(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    def update() -> float:
        average.update()
        return average.module.fc.bias[0].item()

    return {"step": step, "score": lambda: scorer(x[:few]).cpu(), "update": update}


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(one_member(sys.argv[1], Path(sys.argv[2]), sys.argv[3])))
    else:
        with tempfile.TemporaryDirectory() as name:
            print(json.dumps(member_ratios(Path(name), "cpu")))
