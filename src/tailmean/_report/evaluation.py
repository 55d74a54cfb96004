"""The page that `evaluate --out` writes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_curve

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._core.text import percent
from tailmean._dataset.names import name_key
from tailmean._model.evaluation import Evaluation
from tailmean._model.model import has_folder
from tailmean._report import label_lines
from tailmean._report.confusion import add_confusion
from tailmean._report.figures import drawing
from tailmean._report.html import Section, render
from tailmean._report.mistakes import gallery, surest_label_mistakes, surest_mistakes
from tailmean._report.scores import class_tables, part_tables, verdict
from tailmean._report.summary import Summary
from tailmean._report.table import Table

_CURVES = 4
_LISTED = 50


def evaluation_page(evaluation: Evaluation, result: Summary, *, images: bool) -> str:
    """Without `images` it names no file and no group: either may name a patient."""
    manifest = evaluation.manifest
    data = manifest.root.name
    if not images:
        data = "the data"
        result = _without_names(result, manifest.group_names)
    weakest, of_each, charts, wrong = (_of_labels if evaluation.task.several else _of_classes)(
        evaluation, result
    )
    lines = [*verdict(result), *weakest]
    where = Path(evaluation.model).absolute()
    name = (where.parent if where.name == "model" else where).name
    if not has_folder(evaluation.model):
        name = "the model"
    prints = result["fingerprints"]
    identity = Table(
        "Fingerprints",
        ("", "name", "fingerprint"),
        (("model", name, prints["model"]), ("data", data, prints["data"])),
    )
    score = evaluation.task.headline_metric.title
    sections = [
        of_each,
        Section("Where it fails", f"{score} in each part of the data.", part_tables(result)),
        charts,
        gallery(manifest, wrong, images),
        _skipped(result, images),
        Section(
            "What was measured",
            "The model's fingerprint changes with any weight or setting, and the data's with any "
            "image, label or group. Neither changes when a folder moves.",
            [identity],
        ),
    ]
    about = f"{name} ({prints['model']}) on {data} ({prints['data']})"
    return render(name, about, lines, sections)


class _Findings(NamedTuple):
    """What a page has in another form for several labels."""

    weakest: list[str]
    of_each: Section
    charts: Section
    mistakes: list[tuple[str, str]]


def _of_classes(evaluation: Evaluation, result: Summary) -> _Findings:
    weakest = [
        *_weakest("domain", result["per_domain"], "{}% of it is right"),
        *_weakest("class", result["per_class"], "{}% of it is found"),
    ]
    reading = (
        "Sensitivity is the share of a class that is found, specificity the share of the others "
        "that are not taken for it, and precision how often its label is right."
    )
    calibration, classes = result["calibration"], evaluation.model.classes
    charts = Section(
        "Confusion and calibration",
        "Dark cells off the diagonal show what a class is taken for. Below the dashed line the "
        f"model is too sure: confidence is {percent(calibration['error'])} points off on average.",
    )
    add_confusion(charts, "Confusion", np.array(result["confusion"]), classes)
    _add_calibration(charts, calibration, "confidence (%)", "accuracy (%)")
    truths = evaluation.labels[:, None] == np.arange(len(classes))
    _add_curves(charts, result, truths.astype(int), evaluation.logs, "classes")
    answers = evaluation.labels, evaluation.answers, evaluation.task.confidence(evaluation.logs)
    wrong = surest_mistakes(evaluation.manifest, evaluation.rows, classes, *answers)
    return _Findings(weakest, Section("Each class", reading, class_tables(result)), charts, wrong)


def _of_labels(evaluation: Evaluation, result: Summary) -> _Findings:
    aurocs = {name: each["auroc"] for name, each in result["per_label"].items()}
    weakest = [
        *_weakest("domain", result["per_domain"], "its mean AUROC is {}%"),
        *_weakest("label", aurocs, "its AUROC is {}%"),
    ]
    calibration, names = result["calibration"], evaluation.model.classes
    charts = Section(
        "Calibration and ranking",
        "On the dashed line, a label is present as often as its probability says. That is "
        f"{percent(calibration['error'])} points off on average.",
    )
    _add_calibration(charts, calibration, "probability (%)", "present (%)")
    _add_curves(charts, result, evaluation.labels, evaluation.margins, "labels")
    answers = evaluation.labels, evaluation.answers, np.exp(evaluation.logs)
    wrong = surest_label_mistakes(evaluation.manifest, evaluation.rows, names, *answers)
    of_each = Section("Each label", label_lines.READING, class_tables(result))
    return _Findings(weakest, of_each, charts, wrong)


def _weakest(part: str, scores: Mapping[str, float], words: str) -> list[str]:
    if len(scores) < 2:
        return []
    name = min(scores, key=scores.__getitem__)
    return [f"The weakest {part} is {name}: {words.format(percent(scores[name]))}."]


def _skipped(result: Summary, with_names: bool) -> Section:
    section = Section("Files that were skipped", "They could not be read, and are in no figure.")
    rows = tuple((message,) for message in result["skipped"][:_LISTED])
    if rows and with_names:
        note = f"The first {_LISTED}. --json lists all." if len(result["skipped"]) > _LISTED else ""
        section.tables.append(Table("Skipped", ("what was skipped, and why",), rows, note))
    return section


def _without_names(result: Summary, groups: Iterable[str]) -> Summary:
    """Groups are numbered from the weakest, so that even their order says nothing."""
    scores = sorted(
        (score, result["group_sizes"][name]) for name, score in result["per_group"].items()
    )
    per_group = {f"group {number}": score for number, (score, _) in enumerate(scores, 1)}
    sizes = {f"group {number}": size for number, (_, size) in enumerate(scores, 1)}
    private = set(map(name_key, set(groups)))
    per_domain = {}
    # A lone domain is named after its folder or its table.
    if len(result["per_domain"]) > 1:
        for number, (name, score) in enumerate(result["per_domain"].items(), 1):
            per_domain[f"domain {number}" if name_key(name) in private else name] = score
    return {**result, "per_group": per_group, "group_sizes": sizes, "per_domain": per_domain}


def _add_calibration(section: Section, calibration: Summary, said: str, true: str) -> None:
    with drawing(section.pictures, "Calibration", said, true, square=True) as axes:
        axes.plot(*(100 * np.array(calibration[k]) for k in ("confidence", "accuracy")), marker=".")
        axes.axline((100, 100), slope=1, color="grey", lw=0.8, ls="--")


def _add_curves(section: Section, result: Summary, truths: Rows, scores: Floats, noun: str) -> None:
    """`truths` [row, class] are 1, 0, and -1 where that is unknown."""
    names = list(result["classes"])
    aurocs = [
        (c["auroc"], i) for i, c in enumerate(result["classes"].values()) if c["auroc"] is not None
    ]
    if not aurocs:
        return
    caption = f"ROC of the {_CURVES} weakest {noun}" if len(aurocs) > _CURVES else "ROC"
    with drawing(section.pictures, caption, "1 − specificity", "sensitivity", square=True) as axes:
        for i in sorted(i for _, i in sorted(aurocs)[:_CURVES]):
            known = truths[:, i] >= 0
            alarms, hits, _ = roc_curve(truths[known, i], scores[known, i])
            axes.plot(alarms, hits, label=f" {names[i]}")
