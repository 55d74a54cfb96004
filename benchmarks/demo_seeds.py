"""The demo under ten seeds: python benchmarks/demo_seeds.py OUT. It prints Markdown."""

import sys
from pathlib import Path

import numpy as np
from claims import METHODS, over_runs

import tailmean
from tailmean._api.demo import SETTINGS
from tailmean._core.allocator import keep_freed_memory
from tailmean._dataset.demo import UNSEEN, write_demo_data

SEEDS = 10
GAINS = (("sma", "online"), ("ensemble", "online"), ("eoa", "ensemble"), ("eoa", "sma"))


def main(out: Path) -> None:
    keep_freed_memory()
    write_demo_data(out / "digits")
    runs = [
        tailmean.benchmark(
            out / "digits", out / f"seed-{seed}", holdout=UNSEEN, seed=seed, **SETTINGS
        )
        for seed in range(SEEDS)
    ]
    rows = [row for run in runs for row in run.results]
    scores = {m: np.array([100 * r["accuracy"] for r in rows if r["method"] == m]) for m in METHODS}
    print(*(f"`{method}` {each.mean():.1f}" for method, each in scores.items()), sep=", ")
    print("\n| | Points (95% interval) | Seeds with a gain |\n|---|--:|--:|")
    for first, second in GAINS:
        gains = scores[first] - scores[second]
        shown = "{:+.1f} ({:+.1f} to {:+.1f})".format(*over_runs(gains))
        print(f"| `{first}` − `{second}` | {shown} | {(gains > 0).sum()} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
