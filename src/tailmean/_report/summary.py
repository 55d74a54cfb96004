"""The tables that follow from `results.json` alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from tailmean._core.text import percent
from tailmean._report.table import Table
from tailmean._scoring.metrics import METRICS

Summary = Mapping[str, Any]


def cell(row: Summary | None, metric: str = "accuracy") -> str:
    """`stderr` is that of the accuracy."""
    return percent(row[metric], row["stderr"] if metric == "accuracy" else None) if row else "–"


def result_tables(summary: Summary) -> list[Table]:
    """One for each metric. Without an unseen domain there is only the validation accuracy."""
    return [_table(summary, metric) for metric in (METRICS if summary["results"] else ["accuracy"])]


def _table(summary: Summary, metric: str) -> Table:
    results, first = summary["results"], metric == "accuracy"
    train = first and summary["protocol"] == "train"
    single = summary["protocol"] == "single-source"
    several = len({row["objective"] for row in results}) > 1

    def column(row: Summary) -> str:
        return f"{row['sources'][0]} → {row['target']}" if single else row["target"]

    cells = {(row["objective"], row["method"], column(row)): row for row in results}
    columns = list(dict.fromkeys(key[2] for key in cells))
    averages = {(row["objective"], row["method"]): row for row in summary["averages"]}
    averaged = bool(averages) and len(columns) > 1
    validation = summary.get("validation", {})
    keys = dict.fromkeys(key[:2] for key in cells) or [("", method) for method in validation]

    rows = []
    for key in keys:
        found = [cells.get((key[0], key[1], name)) for name in columns]
        counts = sorted({row["n"] for row in found if row})
        rows.append(
            (
                f"{key[1]} ({key[0]})" if several else key[1],
                *(["–".join(map(str, counts))] if columns else []),
                *([percent(validation.get(key[1]))] if train else []),
                *(cell(row, metric) for row in found),
                *([cell(averages.get(key), metric)] if averaged else []),
            )
        )
    before = ["method"] + ["n"] * bool(columns) + ["validation"] * train
    header = (*before, *columns, *["average"] * averaged)
    where = {"in-domain": "test images of the pooled domains"}.get(summary["protocol"])
    where = where or ("unseen domains" if columns else "validation images")
    note = " ".join(notes(summary)) if first else ""
    return Table(f"{METRICS[metric].title} (%) on {where}", header, tuple(rows), note)


def side_by_side(tables: Sequence[Table]) -> Table:
    """`result_tables` as one, for a program to read: further metrics become further columns."""
    first, *others = tables
    header, rows = first.header, first.rows
    for metric, table in zip([*METRICS][1:], others, strict=False):
        header += tuple(f"{name} {metric}" for name in table.header[2:])
        rows = tuple(row + more[2:] for row, more in zip(rows, table.rows, strict=True))
    return Table(first.title, header, rows, first.note)


def unfinished(summary: Summary) -> str:
    return f"Unfinished, so there is no average. Missing: {'; '.join(summary['missing'])}."


def notes(summary: Summary) -> list[str]:
    found = []
    if not summary["complete"]:
        found.append(unfinished(summary))
    if any(row["stderr"] is not None for row in summary["results"]):
        unit = "splits" if summary["protocol"] == "in-domain" else "members"
        found.append(f"± is the standard error over n {unit}.")
    left_out = {(r["target"], *item) for r in summary["results"] for item in r["left_out"].items()}
    if left_out:
        listed = ", ".join(f"{name} in {target} ({n})" for target, name, n in sorted(left_out))
        found.append(f"Left out of the scores, as no source has the class: {listed}.")
    found += [f"Left out, {reason}." for reason in summary["diverged"]]
    return found


def matrix(summary: Summary, objective: str, method: str) -> Table:
    """Single-source results, with sources down and targets across."""
    cells = {
        (row["sources"][0], row["target"]): row
        for row in summary["results"]
        if (row["objective"], row["method"]) == (objective, method)
    }
    targets = sorted({target for _, target in cells})
    rows = tuple(
        (source, *(cell(cells.get((source, target))) for target in targets))
        for source in sorted({source for source, _ in cells})
    )
    return Table(f"{method}: accuracy (%) from source to target", ("source", *targets), rows)
