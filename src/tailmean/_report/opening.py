"""What a run found, in plain words. The page and the terminal both open with it."""

from statistics import fmean

from tailmean._core.text import HOW_TO_AUDIT, count, percent
from tailmean._report.summary import (
    Summary,
    and_kappa,
    cell,
    column_of,
    notes,
    task_in,
    undefined,
    unfinished,
    whole,
)
from tailmean._report.table import Table
from tailmean._report.wording import wording
from tailmean._scoring.mixing import COVERAGE

PLAIN_NAMES = {
    "online": "One plain network",
    "sma": "One averaged network",
    "ensemble": "Plain networks together",
    "eoa": "Averaged networks together",
}
_FURTHER = {
    "balanced_accuracy": ("balanced", "Balanced accuracy counts each class equally."),
    "kappa": ("kappa", "Kappa counts an error by its distance."),
    "average_precision": ("average precision", "Each label counts equally in both means."),
}
"""For each metric after a task's first: its column, and a remark."""
_MOST_COLUMNS = 4
"""Of single domains, in the table that is to fit a screen."""


def main_method(summary: Summary) -> str:
    """The one that `train` saves, or would save."""
    compared = next((row["method"] for row in summary["differences"]), "eoa")
    return summary.get("model", {}).get("combiner", compared)


def _plain_network(summary: Summary) -> str:
    return "one plain network of each family" if _is_mixed(summary) else "one plain network"


def _is_mixed(summary: Summary) -> bool:
    return any(sum(map(bool, fold["weights"].values())) > 1 for fold in summary["evidence"])


def _row(method: str) -> str:
    return f'the row "{PLAIN_NAMES.get(method, method)}"'


def opening(summary: Summary) -> list[str]:
    """The first line is the answer."""
    if not summary["complete"]:
        return [unfinished(summary), "Repeat its command to finish it."]
    lines = _at_a_new_site(summary) if summary["protocol"] == "train" else _measured(summary)
    return [*lines, *_own_test(summary), *_the_model(summary), *_gain(summary)]


def _at_a_new_site(summary: Summary) -> list[str]:
    """What `train` says about a new site: what it measured at one, or else a range, or nothing."""
    saved, task = main_method(summary), task_in(summary)
    noun = task.headline_metric.noun
    own_test = (summary["test"] or {}).get("target")
    lines = []
    for row in whole(summary)["results"]:
        if row["method"] == saved and row["target"] != own_test:
            low, high = map(percent, row["interval"])
            score, images = percent(row[task.headline]), count(row["images"])
            lines.append(
                f"At {row['target']}, which it never saw, the model "
                f"{wording(task).of_model.format(score=score, images=images)} (95% interval: {low} "
                f"to {high}%)."
            )
    if lines:
        return [*lines, f"Another site may be easier or harder. {HOW_TO_AUDIT}"]
    if not (expected := summary["expected"]):
        return [
            f"The {noun} at a new site is unknown.",
            f"Expect less than at the training sites. {HOW_TO_AUDIT}",
        ]
    low, high = (f"{100 * value:.0f}" for value in expected["interval"])
    return [
        f"At a new site, the {noun} may be anywhere from {low} to {high}%.",
        f"That is a {COVERAGE:.0%} interval, from leaving out each training site in turn. A site "
        f"that is unlike them all can fall below it. {HOW_TO_AUDIT}",
    ]


def _measured(summary: Summary) -> list[str]:
    method, task = main_method(summary), task_in(summary)
    noun = task.headline_metric.noun
    rows = [row for row in whole(summary)["results"] if row["method"] == method]
    scores = [row[task.headline] for row in rows if row["objective"] == rows[0]["objective"]]
    if summary["protocol"] == "in-domain":
        answer = f"On new images from the same domains, the {noun} was {percent(scores[0])}%."
    elif len(scores) == 1:
        answer = (
            f"At {rows[0]['target']}, which it never saw, the {noun} was {percent(scores[0])}%."
        )
    else:
        answer = (
            f"At domains that it never saw, the {noun} ranged from {percent(min(scores))} to "
            f"{percent(max(scores))}%, with a mean of {percent(fmean(scores))}%."
        )
    return [answer, f"That is {_row(method)}, which is what train would save."]


def _own_test(summary: Summary) -> list[str]:
    """One line, if the user's split has test images."""
    if not (test := summary.get("test")):
        return []
    low, high = map(percent, test["interval"])
    task = task_in(summary)
    score, second, *_ = (percent(test[key]) for key in task.metrics)
    interval = f"95% interval: {low} to {high}%"
    scores = wording(task).of_test.format(score=score, interval=interval, second=second)
    return [f"On your {test['images']:,} test images: {scores}.{and_kappa(test)}"]


def _the_model(summary: Summary) -> list[str]:
    if not (model := summary.get("model")):
        return []
    networks = count(sum(family["networks"] for family in model["families"]), "member")
    line = f"The saved model is {_row(model['combiner'])}, and has {networks}."
    if model["validation"] is not None:
        claim = wording(task_in(summary)).of_model
        claim = claim.format(score=percent(model["validation"]), images="the validation images")
        line += f" It {claim}, which come from the training sites."
    return [line]


def _gain(summary: Summary) -> list[str]:
    row = next((row for row in summary["differences"] if row["against"] == "online"), None)
    if row is None:
        return []
    interval = "95% interval: {:+.1f} to {:+.1f}".format(*(100 * end for end in row["interval"]))
    plain = _plain_network(summary)
    if row["within_noise"]:
        return [
            f"On the unseen images it is not clearly better or worse than {plain} ({interval} "
            "points)."
        ]
    side = "better" if row["gain"] > 0 else "worse"
    return [
        f"On the unseen images it is {abs(100 * row['gain']):.1f} points {side} than {plain} "
        f"({interval})."
    ]


def method_title(summary: Summary, method: str) -> str:
    """For a person: its name, after a few plain words where it has some."""
    title = f"{PLAIN_NAMES[method]} ({method})" if method in PLAIN_NAMES else method
    is_saved = summary["protocol"] == "train" and method == main_method(summary)
    return f"{title}, saved" if is_saved else title


def main_table(summary: Summary) -> Table:
    """Each method's scores, narrow enough for a terminal."""
    results, averages = whole(summary)["results"], whole(summary)["averages"]
    cells = {(row["objective"], row["method"], column_of(summary, row)): row for row in results}
    means = {(row["objective"], row["method"]): row for row in averages}
    columns = list(dict.fromkeys(column for *_, column in cells))
    # The user's own test images have a column too, and no part in the mean.
    domains = len(columns) - 1 if summary.get("test") else len(columns)
    with_mean = bool(means) and domains > 1
    if with_mean and len(columns) > _MOST_COLUMNS:
        columns = []
    validation = summary.get("validation", {})
    keys = list(dict.fromkeys(key[:2] for key in cells)) or [("", name) for name in validation]

    header = ["", *columns]
    if with_mean:
        header.append("mean")
    further = [*task_in(summary).metrics][1:] if means else []
    header += [_FURTHER[key][0] for key in further]
    if validation:
        header.append("validation")
    rows = []
    for objective, method in keys:
        title = method_title(summary, method)
        if len({objective for objective, _ in keys}) > 1:
            title += f", {objective}"
        row = [title, *(cell(summary, cells.get((objective, method, c))) for c in columns)]
        if with_mean:
            row.append(cell(summary, means.get((objective, method))))
        row += [cell(summary, means.get((objective, method)), key) for key in further]
        if validation:
            row.append(percent(validation.get(method)))
        rows.append(tuple(row))
    remarks = [undefined(summary, key) or _FURTHER[key][1] for key in further]
    if _is_mixed(summary):
        remarks.append("One network stands for one of each family.")
    main = next((i for i, key in enumerate(keys) if key[1] == main_method(summary)), None)
    title = f"{task_in(summary).headline_metric.title} (%)"
    return Table(title, tuple(header), tuple(rows), " ".join(remarks + notes(summary)), main)
