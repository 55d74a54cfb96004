"""A fixed random part of a data set of <domain>/<class>/ folders, for runs that fit two cores."""

import csv
import random
from pathlib import Path


def write_subset(data: Path, out: Path, per_domain: int, only: str | None = None) -> Path:
    """Returns the table, which lies in `out`. With `only`, the other domains stay whole."""
    out.mkdir(parents=True, exist_ok=True)
    with (out / "subset.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "domain"])
        for domain in sorted(data.absolute().iterdir()):
            chosen = sorted(domain.glob("*/*"))
            if only in (None, domain.name):
                chosen = random.Random(0).sample(chosen, min(per_domain, len(chosen)))
            writer.writerows((path, path.parent.name, domain.name) for path in chosen)
    return out / "subset.csv"
