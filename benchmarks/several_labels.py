"""Several labels at unseen sites, with unknown labels, and what they cost. It prints Markdown.

    python benchmarks/several_labels.py DATA/landtags/labels.csv OUT scores probe unknown cost

The table has the columns `path` and `domain`, and a column of zeros and ones for each label.
`scores` leaves each domain out in turn, and `probe` does so for the ridge regressions of probe.py.
`unknown` hides half of the sources' labels. `cost` times one fold beside one with as many classes.
The last two train one member of the main family alone.
"""

import argparse
import csv
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from probe import RECIPE, tokens_of
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import tailmean
from tailmean._api.data import how_to_read, usable
from tailmean._core.allocator import keep_freed_memory
from tailmean._core.cores import with_threads
from tailmean._core.text import percent
from tailmean._task.several_labels import METRICS, SEVERAL_LABELS

SETTINGS: dict[str, Any] = {"curve_images": 8, "device": "cpu"}
ONE_MEMBER = SETTINGS | {"preset": "fast", "members": 1}


@dataclass(frozen=True)
class Data:
    table: Path
    paths: list[str]
    domains: np.ndarray
    names: list[str]
    labels: np.ndarray

    @classmethod
    def read(cls, table: Path) -> "Data":
        with table.open(newline="") as file:
            rows = list(csv.DictReader(file))
        names = [name for name in rows[0] if name not in ("path", "domain")]
        labels = np.array([[int(row[name]) for name in names] for row in rows])
        paths = [str(table.parent.absolute() / row["path"]) for row in rows]
        return cls(table, paths, np.array([row["domain"] for row in rows]), names, labels)

    @property
    def sites(self) -> list[str]:
        return sorted(set(self.domains.tolist()))

    def write(self, path: Path, titles: Sequence[str], cells: np.ndarray) -> Path:
        """The same images, with other labels."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="") as file:
            rows = zip(self.paths, self.domains, *cells.T, strict=True)
            csv.writer(file).writerows([("path", "domain", *titles), *rows])
        return path


def print_row(title: str, sites: Sequence[dict[str, Any]]) -> None:
    cells = []
    for key in METRICS:
        each = [site[key] for site in sites]
        cells += map(percent, [*each, float(np.mean(each))])
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def scores(data: Data, out: Path) -> None:
    run = tailmean.benchmark(data.table, out / "default", labels=data.names, **SETTINGS)
    found: dict[str, list[dict[str, Any]]] = {}
    for row in run.summary["results"]:
        if not row["family"]:
            found.setdefault(f"`{row['method']}`", []).append(row)
        elif row["method"] == "eoa":
            found.setdefault(f"The `{row['family']}` family alone", []).append(row)
        elif (row["method"], row["family"]) == ("sma", "main"):
            found.setdefault("One averaged member of `main`", []).append(row)
    for title, rows in found.items():
        print_row(title, sorted(rows, key=lambda row: row["target"]))


def probe(data: Data, out: Path) -> None:
    reading = how_to_read(None, None, labels=data.names)
    manifest = usable(data.table, RECIPE.naming, reading).manifest
    tokens, labels, sites = tokens_of(manifest), manifest.labels, []
    for site in data.sites:
        unseen = manifest.domains == manifest.domain_names.index(site)
        logits = np.zeros(labels[unseen].shape)
        for each in tokens:
            x = StandardScaler().fit(each[~unseen]).transform(each)
            for i, importance in enumerate(SEVERAL_LABELS.balance(labels[~unseen]).T):
                ridge = Ridge(alpha=importance.sum()).fit(
                    x[~unseen], labels[~unseen, i], importance
                )
                logits[:, i] += ridge.predict(x[unseen])
        sites.append({key: metric.score(logits, labels[unseen]) for key, metric in METRICS.items()})
    print_row("The probe", sites)


def unknown(data: Data, out: Path) -> None:
    hidden, sites = np.random.default_rng(0).random(data.labels.shape) < 0.5, []
    for site in data.sites:
        labels = np.where(hidden & (data.domains != site)[:, None], -1, data.labels)
        table = data.write(out / "tables" / f"unknown-{site}.csv", data.names, labels)
        run = tailmean.benchmark(
            table, out / table.stem, labels=data.names, holdout=site, **ONE_MEMBER
        )
        sites += [row for row in run.results if row["method"] == "sma"]
    print_row("One averaged member of `main`, with half of the labels unknown", sites)


def cost(data: Data, out: Path) -> None:
    """In processor time, with a warm cache. An image's class is its rarest label."""
    classes = np.array([*data.names, data.names[0]])[SEVERAL_LABELS.strata(data.labels)]
    tasks = {
        "classes": (data.write(out / "tables" / "classes.csv", ["label"], classes[:, None]), None),
        "labels": (data.write(out / "tables" / "labels.csv", data.names, data.labels), data.names),
    }
    # Classes would otherwise have an augmented view, and labels none.
    settings = ONE_MEMBER | {"holdout": data.sites[0], "views": 0}
    seconds = {}
    with with_threads(1):
        # It fills the cache, and loads the libraries.
        tailmean.benchmark(tasks["classes"][0], out / "warm", steps=2, **settings)
        for name, (table, labels) in tasks.items():
            shutil.rmtree(out / name, ignore_errors=True)
            start = time.process_time()
            tailmean.benchmark(table, out / name, labels=labels, **settings)
            seconds[name] = time.process_time() - start
    print(
        f"\n{len(data.names)} labels took {seconds['labels']:.0f} s, and {len(set(classes))} "
        f"classes {seconds['classes']:.0f} s: {seconds['labels'] / seconds['classes']:.2f} times."
    )


PARTS = {part.__name__: part for part in (scores, probe, unknown, cost)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    options = parser.parse_args()
    keep_freed_memory()
    data = Data.read(options.table)
    header = [f"{m.title}: {site}" for m in METRICS.values() for site in (*data.sites, "mean")]
    print(f"| | {' | '.join(header)} |\n|---|{'--:|' * len(header)}")
    for name in options.parts:
        PARTS[name](data, options.out)


if __name__ == "__main__":
    main()
