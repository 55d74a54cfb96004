"""The tables that follow from `results.json` alone."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from tailmean._core.text import count, percent
from tailmean._report.table import Table
from tailmean._scoring.metrics import METRICS
from tailmean._scoring.mixing import COVERAGE

Summary = Mapping[str, Any]
_KEPT = {"mirror": "left and right", "turn": "which way is up", "colour": "colour"}


def cell(row: Summary | None, metric: str = "accuracy") -> str:
    """`stderr` is that of the accuracy."""
    return percent(row[metric], row["stderr"] if metric == "accuracy" else None) if row else "–"


def result_tables(summary: Summary) -> list[Table]:
    """One for each metric. Without an unseen domain there is only the validation accuracy."""
    summary = whole(summary)
    return [_table(summary, metric) for metric in (METRICS if summary["results"] else ["accuracy"])]


def whole(summary: Summary) -> Summary:
    """Without the rows of single families."""
    keys = ("results", "averages")
    return {**summary, **{key: [r for r in summary[key] if not r["family"]] for key in keys}}


def expectation(summary: Summary) -> str:
    """What `train` says about a new site."""
    if not (expected := summary["expected"]):
        return (
            "What to expect at a new site is unknown: that takes two source domains or more, "
            "held_out above 0, and an ensemble of the members. "
            "Validation images come from the training sites, so expect less than on them."
        )
    low, high = (f"{100 * value:.0f}" for value in expected["interval"])
    return (
        f"At a new site, expect about {100 * expected['accuracy']:.0f}% accuracy "
        f"({COVERAGE:.0%} interval: {low} to {high}%), judged by holding out the sources in turn."
    )


def with_interval(share: float | None, interval: Sequence[float] | None) -> str:
    return percent(share) + (
        f" ({percent(interval[0])} to {percent(interval[1])})" if interval else ""
    )


def own_test(summary: Summary) -> list[str]:
    """One line, if the user's split has test images."""
    if not (test := summary.get("test")):
        return []
    low, high = map(percent, test["interval"])
    return [
        f"On your {test['images']:,} test images: {percent(test['accuracy'])}% accuracy (95% "
        f"interval: {low} to {high}%), {percent(test['balanced_accuracy'])}% balanced."
    ]


def difference_tables(summary: Summary) -> list[Table]:
    found = summary["differences"]
    several = len({row["objective"] for row in found}) > 1
    rows = tuple(
        (
            row["against"] + f" ({row['objective']})" * several,
            f"{100 * row['gain']:+.1f}",
            " to ".join(f"{100 * end:+.1f}" for end in row["interval"]),
            "within noise" if row["within_noise"] else "better" if row["gain"] > 0 else "worse",
        )
        for row in found
    )
    note = (
        "Paired by image, and resampled by group. The interval is for these networks at these "
        "domains: it holds no other seed, and no other site."
    )
    header = ("against", "points", "95% interval", "verdict")
    return (
        [Table(f"Accuracy of {found[0]['method']} against each", header, rows, note)]
        if rows
        else []
    )


def adaptation_curves(summary: Summary, metric: str) -> dict[str, dict[int, float]]:
    """For each unseen domain, its score by the number of labels a class."""
    found = summary.get("adaptation", [])
    curves: dict[str, dict[int, float]] = {}
    for row in (row for row in found if row[metric] is not None):
        name = f"{row['sources'][0]} → " * (summary["protocol"] == "single-source") + row["target"]
        name += f" ({row['objective']})" * (row["objective"] != found[0]["objective"])
        curves.setdefault(name, {})[row["shots"]] = row[metric]
    return curves


def adaptation_tables(summary: Summary) -> list[Table]:
    """Apart from the others, since these rows have used the unseen domain's labels."""
    tables: list[Table] = []
    for key, metric in METRICS.items():
        curves, rows = adaptation_curves(summary, key), []
        for shots in sorted(set().union(*curves.values())):
            scores = [curve.get(shots) for curve in curves.values()]
            known = [score for score in scores if score is not None]
            rows.append(
                (str(shots), *map(percent, [*scores, fmean(known) if known == scores else None]))
            )
        note = (
            "This is adaptation, not domain generalisation: the mean over random draws of labels, "
            "at most half of any class, scored on the images of other groups."
        )
        header, title = ("labels a class", *curves, "average"), f"{metric.title} (%) after adapting"
        tables += [Table(title, header, tuple(rows), note * (not tables))] if rows else []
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
        label = fold["fold"] + ("" if fold["objective"] == "erm" else f" ({fold['objective']})")
        for name, weight in fold["weights"].items():
            own = [row for row in mine if row["family"] == name]
            unseen = [percent(fmean(row[key] for row in own)) for key in METRICS if own]
            rows.append((label, name, f"{weight:.2f}", percent(fold["validation"][name]), *unseen))
        shares = fold["disagreement"]
        where = {"validation": shares["validation"], **shares["unseen"]}
        note = ", ".join(f"{percent(share)}% of {name}" for name, share in where.items())
        line = f"{label[0].upper()}{label[1:]}: families disagree on {note}."
        notes.append(f"{line} {depends_on(fold['refuted'])}".rstrip())
    unseen = [f"unseen {metric.title.lower()}" for metric in METRICS.values() if eoa]
    header = ("fold", "family", "weight", "validation", *unseen)
    title = "Each family's ensemble of averages (%)"
    return [Table(title, header, tuple(rows), "\n".join(notes))] if rows else []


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
    averaged = bool(averages) and len(columns) > 1 + bool(summary.get("test"))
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
    where = "held-out images" if summary.get("test") else where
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
    found += _leaks(summary)
    found += [f"Left out, {reason}." for reason in summary["diverged"]]
    found += [
        f"Left out of the ensembles, {label}: it is far behind the others on validation. The "
        "analyses of training and of ensemble size include it."
        for label in summary["lagging"]
    ]
    return found


def _leaks(summary: Summary) -> list[str]:
    found = []
    leaks = {}
    for row in summary["results"]:
        if row.get("leaked"):
            leaks[f"{count(row['leaked'])} of {_column(summary, row)}"] = None
    if leaks:
        found.append(
            f"Left out of the scores, as a copy or their group is in a source: {', '.join(leaks)}."
        )
    if leaked := summary.get("leaked_validation"):
        found.append(
            f"Left out of validation, as a copy or their group is in training: {count(leaked)}."
        )
    return found


def _column(summary: Summary, row: Summary) -> str:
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
        (source, *(cell(cells.get((source, target))) for target in targets))
        for source in sorted({source for source, _ in cells})
    )
    return Table(f"{method}: accuracy (%) from source to target", ("source", *targets), rows)
