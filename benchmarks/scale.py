"""How time and peak memory grow with ten times the images, classes and domains.

python benchmarks/scale.py
"""

import tempfile
from pathlib import Path

from measure import tailmean
from synthetic import write_data

# (images, domains, classes), on 32-pixel JPEGs.
SIZES = [(10_000, 4, 34), (100_000, 4, 34), (10_000, 4, 345), (10_000, 40, 34)]
SHORT = ["--preset=small-cnn", "--members=1", "--steps=50", "--batch-size=32", "--set=methods="]
SHORT += ["--set=held_out=0"]


def main() -> None:
    print("| Images | Domains | Classes | `check` | `train` | `predict` |\n" + "|--:" * 6 + "|")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            data, run = write_data(folder / "data", *size, size=32), folder / "run"
            commands = [
                ["check", data],
                ["train", data, "--out", run, *SHORT],
                ["predict", run, data, "--out", folder / "predictions.csv"],
            ]
            used = [tailmean(*words, cache=folder / "cache") for words in commands]
        cells = [f"{n:,}" for n in size] + [
            f"{u.seconds:.0f} s, {u.gigabytes:.2f} GB" for u in used
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
