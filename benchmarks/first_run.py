"""A cold `train --preset fast` against one in float32 with `held_out=0`, for speed.py."""

import json
import os
import sys
import time
from pathlib import Path

from measure import in_turns, log
from synthetic import write_data

import tailmean
from tailmean._api import runs  # noqa: F401 (imports are not timed, on either side)
from tailmean._core.allocator import keep_freed_memory

IMAGES, STEPS = 1000, 30  # A tenth of PACS, and of the steps.
SIDES = {"plain": {"trunk_precision": "float32", "held_out": 0}, "fast": {}}


def first_run_ratios(folder: Path) -> dict[str, float]:
    write_data(folder / "tenth", IMAGES, 4, 7, 227)
    turns = {"plain": 2, "fast": 1}
    seconds = in_turns({side: (turn, (__file__, side, folder)) for side, turn in turns.items()})
    log("A first run: " + ", ".join(f"{side} {s:.1f} s" for side, s in seconds.items()))
    return {"first_run_speedup": seconds["plain"] / seconds["fast"]}


if __name__ == "__main__":
    side, folder = sys.argv[1], Path(sys.argv[2])
    os.environ["TAILMEAN_CACHE"] = str(folder / f"{side}-cache")
    keep_freed_memory()
    start = time.time()
    tailmean.train(
        folder / "tenth", folder / side, holdout="domain3", preset="fast", steps=STEPS, members=6,
        curve_images=STEPS, device="cpu", **SIDES[side],
    )  # fmt: skip
    print(json.dumps({side: (start, time.time())}))
