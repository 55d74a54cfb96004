"""Presets on the four data sets, leave-one-domain-out. It resumes, and prints Markdown.

    python benchmarks/accuracy.py DATA OUT fast default best

DATA holds pacs/, wbc/, signs/ and aerial/. A preset trains the same jobs as the one before it, and
more, so it starts from that one's where OUT has them.
"""

import argparse
import os
import shutil
from pathlib import Path
from statistics import fmean
from typing import Any

from subset import write_subset

import tailmean
from tailmean._core.allocator import keep_freed_memory
from tailmean._core.settings import parse_assignments
from tailmean._core.text import percent

SETS = ("pacs", "wbc", "signs", "aerial")
BEFORE = {"default": "fast", "best": "default"}


def benchmark(data: Path, out: Path, preset: str, settings: dict[str, Any]) -> tailmean.Run:
    run, earlier = out / preset / data.name, out / BEFORE.get(preset, "none") / data.name
    if (earlier / "results.json").exists() and not run.exists():
        shutil.copytree(earlier / "jobs", run / "jobs", copy_function=os.link)
        shutil.copy(earlier / ".tailmean-lock", run)
    table = out / "subsets" / data.name / "subset.csv"
    return tailmean.benchmark(table if table.exists() else data, run, preset=preset, **settings)


def print_rows(runs: dict[str, tailmean.Run], preset: str) -> None:
    scores: dict[str, list[float]] = {}
    for run in runs.values():
        for row in run.summary["averages"]:
            if not row["family"] or row["method"] == "eoa":
                name = f"`{row['method']}`" + (f", {row['family']} alone" if row["family"] else "")
                scores.setdefault(name, []).append(row["balanced_accuracy"])
    print(f"\n| `{preset}` | {' | '.join(runs)} | Mean |\n|---|{'--:|' * (len(runs) + 1)}")
    for name, row in scores.items():
        print(f"| {name} | {' | '.join(map(percent, [*row, fmean(row)]))} |")


def print_folds(runs: dict[str, tailmean.Run]) -> None:
    """What each fold's sources led it to expect, beside what happened."""
    print(
        "\n| Unseen | Weights | Expected | Accuracy | Error | Refuted |\n|---|---|--:|--:|--:|---|"
    )
    for name, run in runs.items():
        rows = {tuple(row["sources"]): row for row in run.results if row["method"] == "eoa"}
        for fold in run.summary["evidence"]:
            row, expected = rows[tuple(fold["sources"])], fold["expected"]
            low, high = (f"{100 * end:.0f}" for end in expected["interval"])
            cells = (
                f"{name}: {row['target']}",
                ", ".join(f"{weight:.2f}" for weight in fold["weights"].values()),
                f"{percent(expected['accuracy'])} ({low} to {high})",
                percent(row["accuracy"]),
                f"{100 * (expected['accuracy'] - row['accuracy']):+.1f}",
                ", ".join(fold["refuted"]),
            )
            print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--pacs-images", type=int, help="So many a domain, in place of all.")
    parser.add_argument("--device", help="As for benchmark.")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    settings = parse_assignments(options.set) | {"device": options.device}
    keep_freed_memory()
    if options.pacs_images:
        write_subset(options.data / "pacs", options.out / "subsets" / "pacs", options.pacs_images)
    for preset in options.presets:
        runs = {
            name: benchmark(options.data / name, options.out, preset, settings)
            for name in options.sets
        }
        print_rows(runs, preset)
        if preset != "fast":
            print_folds(runs)


if __name__ == "__main__":
    main()
