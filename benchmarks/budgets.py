"""Accuracy against time: `--time` beside a probe and a fine-tuned ResNet-18.

    python benchmarks/budgets.py DATA OUT --plot docs/time.png

Each is a whole single-source benchmark from an empty cache, so run nothing else on its cores. It
prints Markdown. What OUT holds already is not measured again.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import measure

SETS = ("wbc", "ultrasound", "potholes")
PROBE, RESNET = "A linear probe", "A fine-tuned ResNet-18"
BUDGETS = ("2m", "10m", "30m")
_RESNET = {
    **{"preset": "paper", "backbone": "resnet18.a1_in1k", "members": 1, "trials": 1},
    **{"image_size": 128, "steps": 200, "checkpoints": 4, "batch_size": 16, "lr": 3e-4},
    **{"batchnorm": "train", "class_balanced": True, "split": "grouped", "curve_images": 1},
}
_PROBE = """
import pathlib, sys, probe
print(probe.probe_score(pathlib.Path(sys.argv[1]), "single-source"))
"""


def measured(name: str, data: Path, folder: Path) -> dict[str, Any]:
    if name == PROBE:
        environment = {"TAILMEAN_CACHE": str(folder), "PYTHONPATH": ":".join(sys.path)}
        usage = measure.python("-c", _PROBE, data, env=environment)
        return {"seconds": usage.seconds, "score": float(usage.output)}
    settings = _RESNET if name == RESNET else {"time": name}
    words = ["benchmark", data, "--protocol", "single-source", "--out", folder / "run", "--json"]
    for key, value in settings.items():
        words += ["--set", f"{key}={value}"]
    usage = measure.tailmean(*words, cache=folder / "cache")
    method = "online" if name == RESNET else "eoa"
    row = next(row for row in json.loads(usage.output)["averages"] if row["method"] == method)
    recipe = json.loads((folder / "run" / "run.json").read_text())["recipe"]
    return {"seconds": usage.seconds, "score": row["balanced_accuracy"], "recipe": recipe}


def result(name: str, data: Path, out: Path) -> dict[str, Any]:
    file = out / f"{data.name}, {name}.json"
    if not file.exists():
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out) as folder:
            file.write_text(json.dumps(measured(name, data, Path(folder))))
    return json.loads(file.read_text())


def plot(means: dict[str, tuple[float, float]], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    budgets = [name for name in means if name in BUDGETS]
    axes.plot(*zip(*map(means.get, budgets), strict=True), color="C0")
    for name, point in means.items():
        axes.plot(*point, "o", color="C1" if name in (PROBE, RESNET) else "C0")
        title = f"--time {name}" if name in BUDGETS else name
        axes.annotate(title, point, xytext=(6, -12), textcoords="offset points")
    axes.set(xlabel="Minutes", ylabel="Balanced accuracy at unseen sites (%)")
    axes.margins(0.25, 0.15)
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


def main() -> None:
    names = (PROBE, RESNET, *BUDGETS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--only", nargs="+", default=names, choices=names)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    print(f"| | {' | '.join(options.sets)} | Mean |\n|---|{'--:|' * (len(options.sets) + 1)}")
    means = {}
    for name in options.only:
        found = [result(name, options.data / each, options.out) for each in options.sets]
        points = [(each["seconds"] / 60, 100 * each["score"]) for each in found]
        means[name] = fmean(x for x, _ in points), fmean(y for _, y in points)
        cells = (f"{score:.1f} in {minutes:.1f}" for minutes, score in (*points, means[name]))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if options.plot:
        plot(means, options.plot)


if __name__ == "__main__":
    main()
