"""Every objective with every averager, and cosine decay: python benchmarks/objectives.py PACS OUT

The default preset, leave-one-out, at a size for two cores. It resumes, and prints Markdown.
"""

import csv
import random
import sys
from pathlib import Path

import tailmean

PER_DOMAIN = 500
SIZE = {"members": 2, "steps": 150, "checkpoints": 15, "curve_images": 10}
OBJECTIVES = ("erm", "coral", "irm", "vrex", "groupdro", "mixup", "miro")
METHODS = ("online", "sma", "ema", "swad", "ensemble", "eoa")


def main(data: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with (out / "subset.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "domain"])
        for domain in sorted(data.iterdir()):
            chosen = random.Random(0).sample(sorted(domain.glob("*/*")), PER_DOMAIN)
            writer.writerows((path, path.parent.name, domain.name) for path in chosen)

    print(f"| | {' | '.join(f'`{m}`' for m in METHODS)} |\n|---" + "|--:" * len(METHODS) + "|")
    for schedule, objectives in (("constant", OBJECTIVES), ("cosine", ("erm",))):
        run = tailmean.benchmark(
            out / "subset.csv", out / schedule, objectives=objectives, schedule=schedule,
            methods=("ema", "swad"), **SIZE,
        )  # fmt: skip
        rows = {(row["objective"], row["method"]): row for row in run.summary["averages"]}
        for objective in objectives:
            cells = [
                f"{100 * row['accuracy']:.1f}"
                + ("" if row["stderr"] is None else f" ± {100 * row['stderr']:.1f}")
                for row in (rows[objective, method] for method in METHODS)
            ]
            decay = ", cosine decay" if schedule == "cosine" else ""
            print(f"| `{objective}`{decay} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]))
