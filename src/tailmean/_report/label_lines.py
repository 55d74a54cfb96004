"""The lines and tables for several labels, from what `label_scores` gives."""

from tailmean._core.text import count, percent, some
from tailmean._report.summary import Summary, with_interval
from tailmean._report.table import Table

READING = (
    "AUROC is the chance that an image with a label scores above one without it, and 50% is a "
    "guess. Average precision is what share of the top images have it, and a guess gets the "
    "label's share of all images. An image gets a label from its threshold on. Sensitivity is then "
    "the share of the images with it that get it, specificity the share of the others that do "
    "not, and precision how often it is right. Unknown labels are in no figure."
)


def opening(result: Summary) -> list[str]:
    lines = [_ranking(result, count(result["images"] - result["unanswered"]))]
    if result["unscored"] and result["auroc"] is not None:
        lines.append(
            f"That leaves out {some(result['unscored'])}, which no image here has, or none lacks."
        )
    right = with_interval(result["accuracy"], result["accuracy_interval"])
    lines.append(f"All known labels are right on {right}% of {count(result['images'])}.")
    if result["unanswered"]:
        lines[-1] += f" That takes {result['unanswered']:,} without an answer for errors."
    return lines


def whole_groups(whole: Summary) -> str:
    return f"Of whole groups: {_ranking(whole, count(whole['groups'], 'group'))}"


def _ranking(scores: Summary, amount: str) -> str:
    if scores["auroc"] is None:
        return f"No AUROC, since no label is both present and absent in the {amount}."
    low, high = map(percent, scores["interval"])
    return (
        f"Mean AUROC {percent(scores['auroc'])}% (95% interval: {low} to {high}%); mean average "
        f"precision {percent(scores['average_precision'])}% on {amount}."
    )


def tables(result: Summary) -> list[Table]:
    """Of the images, and of whole groups where the data has them."""
    found = [table("By label (%)", result, "images", result["thresholds"])]
    if whole := result["by_group"]:
        note = "A group has each label that any of its images has, and gets each that any gets."
        title = "By label, for whole groups (%)"
        found.append(table(title, whole, "groups", result["thresholds"], note))
    return found


def table(title: str, scores: Summary, unit: str, thresholds: Summary, note: str = "") -> Table:
    rows = tuple(
        (
            name,
            f"{each['images']:,} of {each['known']:,}",
            *map(percent, (each["auroc"], each["average_precision"], thresholds[name])),
            with_interval(each["sensitivity"], each["interval"]),
            *map(percent, (each["specificity"], each["precision"])),
        )
        for name, each in scores["classes"].items()
    )
    header = ("label", unit, "AUROC", "average precision", "threshold")
    rates = ("sensitivity (95% interval)", "specificity", "precision")
    return Table(title, (*header, *rates), rows, note)


def change_rows(before: Summary, after: Summary) -> list[tuple[str, str, str, str]]:
    """What is measured, on how many images, and its value with each model."""
    images, answered = before["images"], before["images"] - before["unanswered"]

    def row(title: str, size: int, key: str, interval: str = "") -> tuple[str, str, str, str]:
        then, now = (with_interval(each[key], each.get(interval)) for each in (before, after))
        return title, f"{size:,}", then, now

    rows = [
        row("mean AUROC", answered, "auroc", "interval"),
        row("mean average precision", answered, "average_precision"),
        row("all known labels right", images, "accuracy", "accuracy_interval"),
    ]
    for name, then in before["classes"].items():
        aurocs = percent(then["auroc"]), percent(after["classes"][name]["auroc"])
        rows.append((f"{name} AUROC", f"{then['known']:,}", *aurocs))
    return rows
