"""Turn a folder of DomainBed runs into the tables of DomainBed's `collect_results`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tailmean._core.errors import InputError, unknown
from tailmean._core.text import percent
from tailmean._dataset.known import KNOWN
from tailmean._domainbed.records import RECORDS, Record, UnusableRun, read_run, run_folders
from tailmean._domainbed.select import RULES, Cell, count_domains, select
from tailmean._report.table import Table

# Column headings, and the order of the data sets, from DomainBed's datasets.py.
_HEADINGS = {
    "ColoredMNIST": ("+90%", "+80%", "-90%"),
    "RotatedMNIST": ("0", "15", "30", "45", "60", "75"),
    "VLCS": ("C", "L", "S", "V"),
    "PACS": ("A", "C", "P", "S"),
    "OfficeHome": ("A", "C", "P", "R"),
    "TerraIncognita": ("L100", "L38", "L43", "L46"),
    "DomainNet": ("clip", "info", "paint", "quick", "real", "sketch"),
}
_FOLDERS = {known.name: known.domains for known in KNOWN}
_MISSING = "X"
_ORACLE = "These rows have seen the target: its labels chose the hyperparameters."

Trials = dict[int, float]
"""An accuracy for each trial seed."""


@dataclass(frozen=True, kw_only=True)
class Sweep:
    tables: list[Table]
    """One for each data set, then the averages. Empty while no run has finished."""
    unfinished: list[str]
    """The folder names of the runs that were left out."""
    reasons: dict[str, str]
    """Why each of them was."""
    results: list[dict[str, Any]]
    """One JSON row for each cell that has a result. `stderr` is None for a single trial."""
    complete: bool
    """No run was left out, and no cell is missing."""


def is_sweep(folder: Path) -> bool:
    """Whether `folder` holds DomainBed runs. A run of our own with an export in it does not."""
    return not (folder / "run.json").exists() and bool(run_folders(folder))


def read_sweep(folder: Path, selection: str = "training-domain") -> Sweep:
    """Select a model for each trial and tabulate its accuracy. Writes nothing."""
    if selection not in RULES:
        raise unknown("selection", selection, RULES)
    rule = RULES[selection]
    records, reasons = _read_runs(folder)
    if selection != "training-domain" and any(record.is_chosen for record in records):
        raise InputError(
            f"{folder} holds exports with only the checkpoint that validation chose, from which "
            f"'{selection}' cannot select. Run tailmean search, which keeps every checkpoint."
        )
    chosen = select(records, rule)
    if not chosen and not reasons:
        raise InputError(
            f"The selection '{selection}' needs {rule.needs}, and {folder} has none. "
            "Add those runs, or choose another --selection."
        )

    counts = count_domains(records)
    datasets = [name for name in _HEADINGS if name in counts] + sorted(counts.keys() - _HEADINGS)
    algorithms = sorted({r.algorithm for r in records}, key=lambda name: (name != "ERM", name))
    suffix = f"model selection method: {rule.title}"
    tables = []
    results = []
    averages: dict[str, list[Trials]] = {algorithm: [] for algorithm in algorithms}
    for dataset in datasets:
        headings, names = _domain_names(records, dataset, counts[dataset])
        grid = {
            a: [chosen.get(Cell(dataset, a, t), {}) for t in range(len(names))] for a in averages
        }
        legend = ", ".join(f"{h} is {n}" for h, n in zip(headings, names, strict=True) if h != n)
        notes = [
            f"{legend}." if legend else "",
            _repeats(records, dataset),
            _budgets([record for record in records if not record.is_chosen], dataset),
            _ORACLE if selection == "oracle" else "",
        ]
        tables.append(_table(f"Dataset: {dataset}, {suffix}", headings, grid, notes))
        for algorithm, cells in grid.items():
            averages[algorithm].append(_over_targets(cells))
            rows = _results(dataset, algorithm, names, cells)
            results += [row | {"saw_target": selection == "oracle"} for row in rows]
    if datasets:
        notes = ["A trial counts only where it has a result for every domain."]
        if selection == "oracle":
            notes.append(_ORACLE)
        tables.append(_table(f"Averages, {suffix}", datasets, averages, notes))
    return Sweep(
        tables=tables,
        unfinished=list(reasons),
        reasons=reasons,
        results=results,
        complete=not reasons and len(results) == len(algorithms) * sum(counts.values()),
    )


def _read_runs(folder: Path) -> tuple[list[Record], dict[str, str]]:
    runs = run_folders(folder)
    if not runs:
        raise InputError(
            f"There are no DomainBed runs in {folder}. Give the sweep's output folder, "
            f"which has one folder with a {RECORDS} for each run."
        )
    records = []
    reasons = {}
    for run in runs:
        try:
            records += read_run(run)
        except UnusableRun as error:
            reasons[run.absolute().name] = str(error)
    return records, reasons


def _domain_names(
    records: list[Record], dataset: str, count: int
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The column headings, and the folder names that our own results use for the same domains."""
    headings = _HEADINGS.get(dataset, ())
    if len(headings) == count:
        return headings, _FOLDERS.get(dataset, headings)
    own = {record.domain_names for record in records if record.dataset == dataset}
    if len(own) == 1 and len(names := own.pop()) == count:
        return names, names
    numbered = tuple(f"env{index}" for index in range(count))
    return numbered, numbered


def _repeats(records: list[Record], dataset: str) -> str:
    keys = [
        (r.algorithm, r.targets, r.trial, r.draw, r.step) for r in records if r.dataset == dataset
    ]
    if len(keys) == len(set(keys)):
        return ""
    return (
        "Some records repeat the seeds and step of another, as after a restart or where two sweeps "
        "share a folder. They are pooled, as DomainBed pools them."
    )


def _budgets(records: list[Record], dataset: str) -> str:
    last: dict[object, int] = {}
    for r in records:
        if r.dataset != dataset:
            continue
        run = (r.algorithm, r.targets, r.trial, r.draw)
        last[run] = max(r.step, last.get(run, 0))
    if len(steps := set(last.values())) < 2:
        return ""
    return (
        f"The runs have different step budgets: they end between steps {min(steps):,} and "
        f"{max(steps):,}, so they are not compared on equal terms."
    )


def _over_targets(cells: list[Trials]) -> Trials:
    # DomainBed averages whichever targets have finished, which flatters a sweep that lacks the
    # hardest one. On a complete sweep the two agree.
    whole = [trial for trial in cells[0] if all(trial in cell for cell in cells)]
    return {trial: float(np.mean([cell[trial] for cell in cells])) for trial in whole}


def _summary(trials: Trials) -> tuple[float, float | None]:
    """The mean, and DomainBed's error: the population deviation divided by √n."""
    values = np.array(list(trials.values()))
    error = float(values.std() / np.sqrt(len(values))) if len(values) > 1 else None
    return float(values.mean()), error


def _text(trials: Trials) -> str:
    return percent(*_summary(trials)) if trials else _MISSING


def _table(
    title: str, headings: Sequence[str], grid: dict[str, list[Trials]], notes: list[str]
) -> Table:
    rows = []
    for algorithm, cells in grid.items():
        means = [100 * _summary(cell)[0] for cell in cells if cell]
        average = f"{sum(means) / len(means):.1f}" if all(cells) else _MISSING
        # A CSV file has no notes, so the rows themselves say it.
        name = f"{algorithm} (saw the target)" if _ORACLE in notes else algorithm
        rows.append((name, *map(_text, cells), average))
    sizes = sorted({len(cell) for cells in grid.values() for cell in cells})
    sentences = []
    if trials := " or ".join(str(size) for size in sizes if size):
        sentences.append(f"Accuracy in percent: mean ± standard error over trials (n = {trials}).")
    if 0 in sizes:
        sentences.append(f"{_MISSING} marks a missing result.")
    note = " ".join(filter(None, sentences + notes))
    return Table(title, ("Algorithm", *headings, "Avg"), tuple(rows), note)


def _results(
    dataset: str, algorithm: str, names: tuple[str, ...], cells: list[Trials]
) -> list[dict[str, Any]]:
    rows = []
    for target, trials in zip(names, cells, strict=True):
        if trials:
            accuracy, error = _summary(trials)
            rows.append(
                {
                    "method": "online",
                    "objective": algorithm.lower(),
                    "sources": [name for name in names if name != target],
                    "target": target,
                    "accuracy": accuracy,
                    "stderr": error,
                    "n": len(trials),
                    "dataset": dataset,
                }
            )
    return rows
