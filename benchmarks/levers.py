"""What more pixels and a larger backbone buy, on a sample of each set. It prints Markdown.

    python benchmarks/levers.py DATA OUT

Each figure is the balanced accuracy of one averaged member of `main`, from one source. The order of
`_core/effort.py` rests on these rows, and on those of accuracy.py. It resumes.
"""

import argparse
from pathlib import Path

from accuracy import SETS, print_scores
from subset import write_subset

import tailmean
from tailmean._core.allocator import keep_freed_memory

ONE_MEMBER = {"preset": "fast", "members": 1, "views": 0, "steps": 150, "checkpoints": 3}
LEVERS = {
    "224 px": {},
    "DINOv2-base": {"backbone": "facebook/dinov2-base"},
    "112 px": {"image_size": 112},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--images", type=int, default=100, help="Of each domain.")
    parser.add_argument("--levers", nargs="+", default=LEVERS, choices=LEVERS)
    options = parser.parse_args()
    keep_freed_memory()
    scores: dict[str, dict[str, float]] = {name: {} for name in SETS}
    for lever in options.levers:
        for name in SETS:
            sample = write_subset(options.data / name, options.out / name, options.images)
            settings = ONE_MEMBER | LEVERS[lever] | {"curve_images": 1, "images": False}
            out = options.out / name / lever
            run = tailmean.benchmark(sample, out, protocol="single-source", **settings)
            (row,) = (row for row in run.summary["averages"] if row["method"] == "eoa")
            scores[name][lever] = row["balanced_accuracy"]
    print_scores("From one source", scores)


if __name__ == "__main__":
    main()
