"""Balanced accuracy at unseen sites, on nine data sets. It resumes, and prints Markdown.

    python benchmarks/accuracy.py DATA OUT probe default best resnet50

DATA holds a folder for each set. The names are presets, and two rivals: `probe` is the ridge
regression of probe.py, and `resnet50` is one ResNet-50, fine-tuned as the first paper's plain model
is. `best` trains the jobs of `default` and more, so it starts from those where OUT has them.
"""

import argparse
import os
import shutil
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from subset import write_subset

import tailmean
from tailmean._core.allocator import keep_freed_memory
from tailmean._core.settings import parse_assignments
from tailmean._core.text import percent

SETS = ("pacs", "wbc", "signs", "aerial", "skin", "cracks", "steel", "ultrasound", "potholes")
PROTOCOLS = ("leave-one-out", "single-source")
PLAIN_RESNET = {"preset": "paper", "members": 1, "trials": 1, "steps": 1000, "checkpoints": 5}

Rows = dict[str, float]
"""One set's scores, by the title of their row."""


def benchmark(
    data: Path, out: Path, name: str, protocol: str, settings: dict[str, Any]
) -> tailmean.Run:
    """`out` is the set's own folder."""
    run, default = out / f"{name}-{protocol}", out / f"default-{protocol}"
    if name == "best" and (default / "results.json").exists() and not run.exists():
        shutil.copytree(default / "jobs", run / "jobs", copy_function=os.link)
        shutil.copy(default / ".tailmean-lock", run)
    recipe = PLAIN_RESNET if name == "resnet50" else {"preset": name}
    return tailmean.benchmark(data, run, protocol=protocol, **recipe | settings)


def rows_of(run: tailmean.Run, name: str) -> Rows:
    rows = {}
    for row in run.summary["averages"]:
        method, family = row["method"], row["family"]
        if name == "resnet50" and method != "online":
            continue
        if not family:
            rows[f"`{name}`: `{method}`"] = row["balanced_accuracy"]
        elif method == "eoa":
            rows[f"`{name}`: its `{family}` family alone"] = row["balanced_accuracy"]
    return rows


def print_scores(protocol: str, scores: dict[str, Rows]) -> None:
    print(f"\n| {protocol} | {' | '.join(scores)} | Mean |\n|---|{'--:|' * (len(scores) + 1)}")
    for title in next(iter(scores.values())):
        row = [rows[title] for rows in scores.values()]
        print(f"| {title} | {' | '.join(map(percent, [*row, fmean(row)]))} |")


def fold_lines(name: str, run: tailmean.Run) -> list[str]:
    """What each fold's sources led it to do and to expect, beside what happened."""
    lines = []
    eoa = [row for row in run.results if row["method"] == "eoa"]
    for fold in run.summary["evidence"]:
        expected = "–"
        if fold["expected"]:
            low, high = (f"{100 * end:.0f}" for end in fold["expected"]["interval"])
            expected = f"{percent(fold['expected']['accuracy'])} ({low} to {high})"
        cells = (
            f"{name}, {fold['fold']}",
            ", ".join(f"{family} {weight:.2f}" for family, weight in fold["weights"].items()),
            expected,
            percent(fmean(row["accuracy"] for row in eoa if row["sources"] == fold["sources"])),
            ", ".join(fold["refuted"] or ()),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--protocols", nargs="+", default=PROTOCOLS, choices=PROTOCOLS)
    parser.add_argument("--pacs-images", type=int, help="So many a domain, in place of all.")
    parser.add_argument("--folds", action="store_true", help="Also print each fold's weights.")
    parser.add_argument("--device", help="As for benchmark.")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    settings = parse_assignments(options.set) | {"device": options.device}
    keep_freed_memory()
    for protocol in options.protocols:
        scores: dict[str, Rows] = defaultdict(dict)
        folds = []
        for which in options.sets:
            data, out = options.data / which, options.out / which
            if which == "pacs" and options.pacs_images:
                data = write_subset(data, out / "sample", options.pacs_images)
            for name in options.names:
                if name == "probe":
                    from probe import probe_score  # The rest also runs on an earlier release.

                    scores[which]["The probe"] = probe_score(data, protocol)
                    continue
                run = benchmark(data, out, name, protocol, settings)
                scores[which] |= rows_of(run, name)
                folds += fold_lines(f"`{name}`: {which}", run)
        print_scores(protocol, scores)
        if options.folds:
            print("\n| Fold | Weights | Expected | Accuracy | Refuted |\n|---|---|--:|--:|---|")
            print("\n".join(folds), flush=True)


if __name__ == "__main__":
    main()
