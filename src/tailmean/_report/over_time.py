"""The page that `report` makes of logs or of predictions files."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from tailmean._core.text import count, percent
from tailmean._model.promise_text import how_made, promised, what_is_right
from tailmean._report.bars import Bars, Series
from tailmean._report.html import Section, render
from tailmean._report.summary import Summary, with_interval
from tailmean._report.table import Table
from tailmean._scoring.drift import FEWEST_GROUPS, FEWEST_IMAGES

_BLUE, _ORANGE, _GREY = "#1f63b5", "#e69f00", "#a9b4c0"
_OF_CLASSES = (_BLUE, _ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#8c510a", "#5e3c99")
_VERDICTS = {
    "differs": ("differs", "#c0392b"),
    "close": ("close to the audited site", "#8fd6bd"),
    "not_shown": ("no difference shown", _GREY),
    "not_judged": ("not judged", "#e8ecf0"),
    "reference": ("the reference", _BLUE),
}


def opening(summary: Summary) -> list[str]:
    """The first line is the answer."""
    periods = summary["periods"]
    when = "in " + count(len(periods), "file")
    if summary["period"] != "file":
        first, last = periods[0]["period"], periods[-1]["period"]
        unit = summary["period"]
        when = f"from the {unit} of {first} to that of {last}"
        if first == last:
            when = f"in the {unit} of {first}"
    amount = f"{count(summary['images'])} {when}."
    if summary["to_review"] is not None:
        amount += f" {percent(summary['to_review'])}% were marked for review."
    if summary["to_person"] not in (None, summary["to_review"]):
        units = "groups" if summary["to_review"] is None else "images"
        amount += f" {percent(summary['to_person'])}% of the {units} needed a person."
    lines = [*_of_drift(periods), amount]
    if len(summary["models"]) > 1:
        lines.append(f"{len(summary['models'])} models gave these answers.")
    if summary["skipped"]:
        lines.append(f"Left out {count(summary['skipped'], 'line')}, cut short or damaged.")
    return lines


def _of_drift(periods: Sequence[Summary]) -> list[str]:
    judged = [each for each in periods if each["drift"]]
    drifted = [each for each in judged if each["verdict"] == "differs"]
    of_all = f"{count(len(judged), 'period')} that could be judged"
    if drifted:
        reasons = "; ".join(drifted[-1]["drift"]["reasons"])
        return [
            f"The images drifted in {len(drifted)} of {of_all}.",
            f"The last was {drifted[-1]['period']}: {reasons}. No figure or rule from before holds "
            "for such images.",
        ]
    if not judged:
        return [
            "Whether the images drifted is unknown.",
            f"That takes {FEWEST_IMAGES} images of {FEWEST_GROUPS} groups or more in a period, "
            "and as many to compare them with.",
        ]
    if all(each["verdict"] == "close" for each in judged):
        return [f"The images were close to the audited site in the {of_all}."]
    return [f"No drift is shown in the {of_all}.", "That does not show that there is none."]


def over_time_page(name: str, summary: Summary) -> str:
    of_files = summary["period"] == "file"
    about = f"{name} · by {summary['period']}, in UTC"
    if of_files:
        about = (
            "Predictions files have no times, so each file is one period, in the order in which "
            "they were given."
        )
    sections = [
        _volume(summary),
        _classes(summary),
        _to_a_person(summary, of_files),
        _drift(summary, of_files),
        _models(summary),
        Section("Each period", "", [_periods(summary)]),
    ]
    return render(name, about, opening(summary), sections)


def _bars(summary: Summary, title: str, series: Sequence[Series], unit: str | None) -> list[Bars]:
    """Without the series that are empty. A line marks each change of the model."""
    periods = summary["periods"]
    models = [(bar, each["model"]) for bar, each in enumerate(periods) if each["model"]]
    marks = {bar: model[:6] for (_, old), (bar, model) in pairwise(models) if model != old}
    shown = [each for each in series if any(each.values)]
    names = [each["period"] for each in periods]
    return [Bars(title=title, names=names, series=shown, unit=unit, marks=marks)] if shown else []


def _volume(summary: Summary) -> Section:
    periods = summary["periods"]
    unreadable = [each["unreadable"] or 0 for each in periods]
    answered = [each["images"] - (each["unreadable"] or 0) for each in periods]
    series = [Series("answered", _BLUE, answered), Series("unreadable", _ORANGE, unreadable)]
    reading = ""
    if len(summary["models"]) > 1:
        reading = (
            "A dashed line marks a change of the model. A period has a bar for each model that "
            "answered in it."
        )
    return Section("Volume", reading, charts=_bars(summary, "Images", series, ""))


def _classes(summary: Summary) -> Section:
    periods, sizes = summary["periods"], summary["per_class"]
    commonest = sorted(sizes, key=sizes.get, reverse=True)[: len(_OF_CLASSES)]
    shown = [name for name in sizes if name in commonest]

    def shares(names: Sequence[str]) -> list[float]:
        return [
            100
            * sum(each["per_class"].get(name, 0) for name in names)
            / max(each["images"] - (each["unreadable"] or 0), 1)
            for each in periods
        ]

    series = [Series(n, colour, shares([n])) for n, colour in zip(shown, _OF_CLASSES, strict=False)]
    reading = "These are the model's answers. Only an audit shows how many of them were right."
    if "task" in summary:  # An image may have several labels, so their shares do not stack.
        charts = [_bars(summary, f"Share with {each.name}", [each], "%") for each in series]
        if len(shown) < len(sizes):
            reading += f" The charts are of the {len(shown)} commonest labels. --json counts all."
        return Section("Labels", reading, charts=[chart for own in charts for chart in own])
    series.append(Series("all others", _GREY, shares([n for n in sizes if n not in commonest])))
    return Section("Classes", reading, charts=_bars(summary, "Share of the answers", series, "%"))


def _to_a_person(summary: Summary, of_files: bool) -> Section:
    periods = summary["periods"]
    review = [100 * (each["to_review"] or 0) for each in periods]
    rest = [max(100 * ((p["to_person"] or 0) - (p["to_review"] or 0)), 0) for p in periods]
    unfamiliar = Series("unfamiliar", _BLUE, [100 * (p["unfamiliar"] or 0) for p in periods])
    reading = "A person sees what is marked for review, and what gets a label that the rule is for."
    if of_files:
        reading += (
            " A file of images does not say which label that is, so its bar has the first kind "
            "alone. A file of groups has the share of the groups that are flagged for either."
        )
    series = [
        Series("marked for review", _BLUE, review),
        Series("flagged groups" if of_files else "has the rule's label", _ORANGE, rest),
    ]
    charts = _bars(summary, "Share that needs a person", series, "%")
    charts += _bars(summary, "Share that is unfamiliar", [unfamiliar], "%")
    return Section("To a person", reading, charts=charts)


def _drift(summary: Summary, of_files: bool) -> Section:
    periods = summary["periods"]
    series = [
        Series(name, colour, [each["verdict"] == key and bool(each["images"]) for each in periods])
        for key, (name, colour) in _VERDICTS.items()
    ]
    reading = "Each period is compared with the baseline that its model keeps of its site."
    if of_files:
        reading = (
            "Each file is compared with the first that has enough images, the reference: in its "
            "classes, confidence, novelty and unfamiliar share. The files say nothing of the "
            "pictures' look, and do not name their model, so a change of it may show as drift."
        )
    elif any(each["verdict"] == "reference" for each in periods):
        reading += " Where the log has none, that model's first full period is the reference."
    reading += (
        " A group counts once, and so does an image that came again. The chance of any false "
        "alarm is at most 5% in all periods together, so in a long record one period needs a "
        "larger difference. That none is shown does not mean that there is none. A period with "
        f"fewer than {FEWEST_IMAGES} images or {FEWEST_GROUPS} groups is not judged."
    )
    rows = tuple(
        (each["period"], "; ".join(each["drift"]["reasons"]))
        for each in periods
        if each["verdict"] == "differs"
    )
    tables = [Table("What differs", ("period", "the clearest first"), rows)] if rows else []
    return Section("Drift", reading, tables, charts=_bars(summary, "Verdict", series, None))


def _models(summary: Summary) -> Section:
    return Section("Models", "", steps=[" ".join(_model(summary, m)) for m in summary["models"]])


def _model(summary: Summary, model: Summary) -> Iterator[str]:
    own = [each["period"] for each in summary["periods"] if each["model"] == model["model"]]
    task = model.get("task")
    when = own[0] if len(own) == 1 else f"{own[0]} to {own[-1]}"
    yield f"{model['model']}: {count(model['images'])}, {when}."
    if not model["known"]:
        yield "These lines lack the one that describes it."
    elif model["rule"]:
        yield from (promised(model["rule"], model["covers"], task), how_made(model["rule"]))
    else:
        yield "It makes no promise."
    if audit := model["audit"]:
        accuracy = with_interval(audit["accuracy"], audit["interval"])
        others = count(audit["images"], "other image")
        yield f"Its audit found an accuracy of {accuracy}% on {others}.{what_is_right(task)}"


def _periods(summary: Summary) -> Table:
    """A column that no period has a value for is left out."""
    periods = summary["periods"]

    def numbers(key: str) -> list[str]:
        return ["–" if each[key] is None else f"{each[key]:,}" for each in periods]

    columns = {
        summary["period"]: [each["period"] for each in periods],
        "model": [(each["model"] or "–")[:6] for each in periods],
        "images": numbers("images"),
        "unreadable": numbers("unreadable"),
        "to review (%)": [percent(each["to_review"]) for each in periods],
        "to a person (%)": [percent(each["to_person"]) for each in periods],
        "unfamiliar (%)": [percent(each["unfamiliar"]) for each in periods],
        "groups": numbers("groups"),
        "flagged groups": numbers("flagged"),
        "drift": [_VERDICTS[each["verdict"]][0] for each in periods],
    }
    columns = {title: cells for title, cells in columns.items() if set(cells) != {"–"}}
    note = "--json also has each period's count of each class."
    return Table("Figures", tuple(columns), tuple(zip(*columns.values(), strict=True)), note)
