"""Every objective with every averager, and cosine decay: python benchmarks/objectives.py PACS OUT

The fast preset, leave-one-out, at a size for two cores. It resumes, and prints Markdown.
"""

import sys
from pathlib import Path

from subset import write_subset

import tailmean
from tailmean._report.summary import cell

PER_DOMAIN = 500
SIZE = {"preset": "fast", "members": 2, "steps": 150, "checkpoints": 15, "curve_images": 10}
OBJECTIVES = ("erm", "coral", "irm", "vrex", "groupdro", "mixup", "miro")
METHODS = ("online", "sma", "ema", "swad", "ensemble", "eoa")


def main(data: Path, out: Path) -> None:
    table = write_subset(data, out, PER_DOMAIN)
    print(f"| | {' | '.join(f'`{m}`' for m in METHODS)} |\n|---" + "|--:" * len(METHODS) + "|")
    for schedule, objectives in (("constant", OBJECTIVES), ("cosine", ("erm",))):
        run = tailmean.benchmark(
            table, out / schedule, objectives=objectives, schedule=schedule,
            methods=("ema", "swad"), **SIZE,
        )  # fmt: skip
        rows = {(row["objective"], row["method"]): row for row in run.summary["averages"]}
        for objective in objectives:
            cells = [cell(rows[objective, method]) for method in METHODS]
            decay = ", cosine decay" if schedule == "cosine" else ""
            print(f"| `{objective}`{decay} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
