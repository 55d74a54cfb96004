"""The tables that follow from `results.json` alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from tailmean._core.text import count, percent, some
from tailmean._report.table import Table
from tailmean._report.wording import wording
from tailmean._scoring.metrics import mean_score
from tailmean._task.table import TASKS
from tailmean._task.task import Metric, Task

Summary = Mapping[str, Any]
_KEPT = {"mirror": "left and right", "turn": "which way is up", "colour": "colour"}


def task_in(summary: Summary) -> Task:
    return TASKS[summary["task"]]


def cell(summary: Summary, row: Summary | None, metric: str | None = None) -> str:
    """By default of the task's headline, which `stderr` belongs to."""
    if not row:
        return "–"
    headline = task_in(summary).headline
    if metric is None or metric == headline:
        return percent(row[headline], row["stderr"])
    return percent(row[metric])


def result_tables(summary: Summary) -> list[Table]:
    """One for each metric. Without an unseen domain there is only the validation score."""
    summary = whole(summary)
    keys = _metrics(summary) if summary["results"] else [task_in(summary).headline]
    return [_table(summary, key) for key in keys]


def _metrics(summary: Summary) -> Mapping[str, Metric]:
    return task_in(summary).metrics


def whole(summary: Summary) -> Summary:
    """Without the rows of single families."""
    keys = ("results", "averages")
    return {**summary, **{key: [r for r in summary[key] if not r["family"]] for key in keys}}


def with_interval(share: float | None, interval: Sequence[float] | None) -> str:
    if not interval:
        return percent(share)
    return f"{percent(share)} ({percent(interval[0])} to {percent(interval[1])})"


def and_kappa(scores: Summary) -> str:
    """To end a sentence about them, where they are of grades."""
    if "kappa" not in scores:
        return ""
    if scores["kappa"] is None:
        return " Kappa is undefined, since all have one grade."
    return f" Quadratic kappa is {percent(scores['kappa'])}%."


def difference_tables(summary: Summary) -> list[Table]:
    found = summary["differences"]
    if not found:
        return []
    several = len({row["objective"] for row in found}) > 1
    rows = []
    for row in found:
        against = f"{row['against']} ({row['objective']})" if several else row["against"]
        interval = " to ".join(f"{100 * end:+.1f}" for end in row["interval"])
        rows.append((against, f"{100 * row['gain']:+.1f}", interval, _verdict(row)))
    note = (
        "Paired by image, and resampled by group. The interval is for these networks at these "
        "domains: it holds no other seed, and no other site."
    )
    header = ("against", "points", "95% interval", "verdict")
    title = f"{task_in(summary).headline_metric.title} of {found[0]['method']} against each"
    return [Table(title, header, tuple(rows), note)]


def _verdict(difference: Summary) -> str:
    if difference["within_noise"]:
        return "within noise"
    return "better" if difference["gain"] > 0 else "worse"


def adaptation_curves(summary: Summary, metric: str) -> dict[str, dict[int, float]]:
    """For each unseen domain, its score by the number of labels a class."""
    found = summary.get("adaptation", [])
    curves: dict[str, dict[int, float]] = {}
    for row in found:
        if row[metric] is None:
            continue
        name = column_of(summary, row)
        if row["objective"] != found[0]["objective"]:
            name += f" ({row['objective']})"
        curves.setdefault(name, {})[row["shots"]] = row[metric]
    return curves


def adaptation_tables(summary: Summary) -> list[Table]:
    """Apart from the others, since these rows have used the unseen domain's labels."""
    tables = []
    note = (
        "This is adaptation, not domain generalisation: the mean over random draws of labels, "
        "at most half of any class, scored on the images of other groups."
    )
    for key, metric in _metrics(summary).items():
        curves = adaptation_curves(summary, key)
        if not curves:
            continue
        rows = []
        for shots in sorted(set().union(*curves.values())):
            scores = [curve.get(shots) for curve in curves.values()]
            rows.append((str(shots), *map(percent, scores), percent(mean_score(scores))))
        header = ("labels a class", *curves, "average")
        tables.append(Table(f"{metric.title} (%) after adapting", header, tuple(rows), note))
        note = ""  # Once is enough.
    return tables


def further_tables(summary: Summary) -> list[Table]:
    """Those that follow `result_tables` in a text."""
    return [*difference_tables(summary), *family_tables(summary), *adaptation_tables(summary)]


def depends_on(refuted: Sequence[str] | None) -> str:
    changes = [_KEPT[name] for name in refuted or ()]
    return f"Its classes depend on {' and '.join(changes)}." if changes else ""


def family_tables(summary: Summary) -> list[Table]:
    """Each family's weight and scores beside the whole ensemble's. Empty for a single family."""
    rows: list[tuple[str, ...]] = []
    notes = []
    eoa = [row for row in summary["results"] if row["method"] == "eoa"]
    for fold in summary["evidence"]:
        mine = [
            r for r in eoa if (r["objective"], r["sources"]) == (fold["objective"], fold["sources"])
        ]
        label = fold["fold"]
        if fold["objective"] != "erm":
            label += f" ({fold['objective']})"
        for name, weight in fold["weights"].items():
            own = [row for row in mine if row["family"] == name]
            unseen = [
                percent(mean_score([r[key] for r in own])) for key in _metrics(summary) if own
            ]
            rows.append((label, name, f"{weight:.2f}", percent(fold["validation"][name]), *unseen))
        shares = fold["disagreement"]
        where = {"validation": shares["validation"], **shares["unseen"]}
        note = ", ".join(f"{percent(share)}% of {name}" for name, share in where.items())
        line = f"{label[0].upper()}{label[1:]}: families disagree on {note}."
        for name, weight in fold["weights"].items():
            if not weight:
                line += f" {name} earned no weight, so it has one member and is left out."
        notes.append(f"{line} {depends_on(fold['refuted'])}".rstrip())
    unseen = [f"unseen {metric.noun}" for metric in _metrics(summary).values() if eoa]
    header = ("fold", "family", "weight", "validation", *unseen)
    title = "Each family's ensemble of averages (%)"
    return [Table(title, header, tuple(rows), "\n".join(notes))] if rows else []


def _table(summary: Summary, metric: str) -> Table:
    results = summary["results"]
    cells = {(row["objective"], row["method"], column_of(summary, row)): row for row in results}
    columns = list(dict.fromkeys(column for _, _, column in cells))
    averages = {(row["objective"], row["method"]): row for row in summary["averages"]}
    validation = summary.get("validation", {})
    keys = dict.fromkeys(key[:2] for key in cells) or [("", method) for method in validation]

    several_objectives = len({row["objective"] for row in results}) > 1
    is_headline = metric == task_in(summary).headline
    with_validation = is_headline and summary["protocol"] == "train"
    # The user's own test images have a column too, and no part in the average.
    domains = len(columns) - 1 if summary.get("test") else len(columns)
    with_average = bool(averages) and domains > 1

    header = ["method"]
    if columns:
        header.append("n")
    if with_validation:
        header.append("validation")
    header += columns
    if with_average:
        header.append("average")

    rows = []
    for objective, method in keys:
        found = [cells.get((objective, method, column)) for column in columns]
        line = [f"{method} ({objective})" if several_objectives else method]
        if columns:
            counts = sorted({row["n"] for row in found if row})
            line.append("–".join(map(str, counts)))
        if with_validation:
            line.append(percent(validation.get(method)))
        line += [cell(summary, row, metric) for row in found]
        if with_average:
            line.append(cell(summary, averages.get((objective, method)), metric))
        rows.append(tuple(line))
    note = " ".join(notes(summary)) if is_headline else undefined(summary, metric)
    title = f"{_metrics(summary)[metric].title} (%) on {_scored_images(summary)}"
    return Table(title, tuple(header), tuple(rows), note)


def undefined(summary: Summary, metric: str) -> str:
    """Why some of its cells are empty, if any are."""
    names = dict.fromkeys(row["target"] for row in summary["results"] if row[metric] is None)
    if not names:
        return ""
    return f"{_metrics(summary)[metric].title} is undefined on the labels of {some(names)}."


def _scored_images(summary: Summary) -> str:
    if summary.get("test"):
        return "held-out images"
    if summary["protocol"] == "in-domain":
        return "test images of the pooled domains"
    return "unseen domains" if summary["results"] else "validation images"


def side_by_side(summary: Summary) -> Table:
    """`result_tables` as one, for a program to read: further metrics become further columns."""
    first, *others = result_tables(summary)
    header = first.header
    rows = first.rows
    for metric, table in zip([*_metrics(summary)][1:], others, strict=False):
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
        found.append(f"± is the standard error over the {unit}.")
    left_out = {(r["target"], *item) for r in summary["results"] for item in r["left_out"].items()}
    if left_out:
        part = wording(task_in(summary)).part
        listed = ", ".join(f"{name} in {target} ({n})" for target, name, n in sorted(left_out))
        found.append(f"Left out of the scores, as no source has the {part}: {listed}.")
    unscored = {(r["target"], name) for r in summary["results"] for name in r.get("unscored", ())}
    if unscored:
        listed = ", ".join(f"{name} in {target}" for target, name in sorted(unscored))
        found.append(f"Left out of the means, as it is unknown or never varies there: {listed}.")
    found += _leaks(summary)
    if unused := summary.get("unused"):
        found.append(f"Not trained on, to save time (source_images): {count(unused)}.")
    found += [f"Left out, {reason}." for reason in summary["diverged"]]
    found += [
        f"Left out of the ensembles, {label}: it is far behind the others on validation. The "
        "analyses of training and of ensemble size include it."
        for label in summary["lagging"]
    ]
    return found


def _leaks(summary: Summary) -> list[str]:
    found = []
    leaks = dict.fromkeys(
        f"{count(row['leaked'])} of {column_of(summary, row)}"
        for row in summary["results"]
        if row.get("leaked")
    )
    if leaks:
        found.append(
            f"Left out of the scores, as a copy or their group is in a source: {', '.join(leaks)}."
        )
    if leaked := summary.get("leaked_validation"):
        found.append(
            f"Left out of validation, as a copy or their group is in training: {count(leaked)}."
        )
    return found


def column_of(summary: Summary, row: Summary) -> str:
    """The heading that a row of the results stands under."""
    if summary["protocol"] == "single-source":
        return f"{row['sources'][0]} → {row['target']}"
    return row["target"]


def matrix(summary: Summary, objective: str, method: str) -> Table:
    """Single-source results, with sources down and targets across."""
    cells = {
        (row["sources"][0], row["target"]): row
        for row in whole(summary)["results"]
        if (row["objective"], row["method"]) == (objective, method)
    }
    targets = sorted({target for _, target in cells})
    rows = tuple(
        (source, *(cell(summary, cells.get((source, target))) for target in targets))
        for source in sorted({source for source, _ in cells})
    )
    noun = task_in(summary).headline_metric.noun
    return Table(f"{method}: {noun} (%) from source to target", ("source", *targets), rows)
