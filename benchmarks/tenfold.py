"""The default on some images and on ten times as many, beside an earlier release.

    python benchmarks/tenfold.py ../release/src DATA

Whole `train` commands from an empty cache, on PACS without sketch, and from MNIST to SVHN. All
score the same sample of the unseen domain. Each line of output is one measurement, in JSON.
"""

import argparse
import csv
import json
import random
import tempfile
from pathlib import Path

import numpy as np
from against_release import OURS, command

_UNSEEN = 500


def write_pacs(data: Path, images: int, out: Path) -> tuple[Path, str]:
    """The data, and the domain to hold out."""
    paths = sorted(data.absolute().glob("pacs/*/*/*"))
    random.Random(0).shuffle(paths)
    unseen = [path for path in paths if path.parts[-3] == "sketch"]
    sources = [path for path in paths if path.parts[-3] != "sketch"]
    with (out / "pacs.csv").open("w", newline="") as file:
        rows = [(p, p.parts[-2], p.parts[-3]) for p in sources[:images] + unseen[:_UNSEEN]]
        csv.writer(file).writerows([("path", "label", "domain"), *sorted(rows)])
    return out / "pacs.csv", "sketch"


def write_digits(data: Path, images: int, out: Path) -> tuple[Path, str]:
    (out / "digits").mkdir()
    for name, count in (("mnist", images), ("svhn", _UNSEEN)):
        arrays = dict(np.load(data / "digits" / f"{name}.npz"))
        rows = np.random.default_rng(0).permutation(len(arrays["labels"]))[:count]
        part = {key: arrays[key][rows] for key in ("images", "labels")}
        np.savez(out / "digits" / f"{name}.npz", **arrays | part)
    return out / "digits", "svhn"


SETS = {"pacs": write_pacs, "digits": write_digits}


def measured(source: str, name: str, data: Path, images: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        sample, unseen = SETS[name](data, images, folder)
        words = ("train", sample, "--holdout", unseen, "--out", folder / "run", "--json")
        found = command(source, folder / "cache", *words)
    row = next(row for row in json.loads(found["output"])["results"] if row["method"] == "eoa")
    return {
        "balanced_accuracy": row["balanced_accuracy"],
        "seconds": found["seconds"],
        "peak_gb": found["peak_gb"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="the src folder of the earlier release")
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=500, help="of the sources, at first")
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--only", choices=("release", "ours"))
    options = parser.parse_args()
    for name in options.sets:
        for side, source in (("release", options.release), ("ours", OURS)):
            if options.only in (None, side):
                for images in (options.images, 10 * options.images):
                    found = measured(source, name, options.data, images)
                    print(json.dumps({name: side, "images": images, **found}), flush=True)


if __name__ == "__main__":
    main()
