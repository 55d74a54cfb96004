"""The page that `evaluate --out` writes."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_curve

from tailmean._core.text import percent
from tailmean._dataset.names import name_key
from tailmean._model.evaluation import Evaluation
from tailmean._model.model import has_folder
from tailmean._report.confusion import add_confusion
from tailmean._report.figures import drawing
from tailmean._report.html import Section, render
from tailmean._report.mistakes import gallery, surest_mistakes
from tailmean._report.scores import class_tables, part_tables, verdict
from tailmean._report.summary import Summary
from tailmean._report.table import Table

_CURVES = 4
_LISTED = 50


def evaluation_page(evaluation: Evaluation, result: Summary, *, images: bool) -> str:
    """Without `images` it names no file and no group: either may name a patient."""
    manifest, classes = evaluation.manifest, evaluation.model.classes
    data = manifest.root.name
    if not images:
        data = "the data"
        result = _without_names(result, manifest.group_names)
    lines = verdict(result)
    for part, verb in (("domain", "right"), ("class", "found")):
        if len(scores := result[f"per_{part}"]) > 1:
            name = min(scores, key=scores.get)
            lines.append(f"The weakest {part} is {name}: {percent(scores[name])}% of it is {verb}.")
    answers = evaluation.labels, evaluation.answers, evaluation.confidence
    wrong = surest_mistakes(manifest, evaluation.rows, classes, *answers)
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
    sections = [
        Section(
            "Each class",
            "Sensitivity is the share of a class that is found, specificity the share of the "
            "others that are not taken for it, and precision how often its label is right.",
            class_tables(result),
        ),
        Section("Where it fails", "Accuracy in each part of the data.", part_tables(result)),
        _charts(evaluation, result),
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


def _charts(evaluation: Evaluation, result: Summary) -> Section:
    classes, calibration = evaluation.model.classes, result["calibration"]
    section = Section(
        "Confusion and calibration",
        "Dark cells off the diagonal show what a class is taken for. Below the dashed line the "
        f"model is too sure: confidence is {percent(calibration['error'])} points off on average.",
    )
    counts = np.array(result["confusion"])
    add_confusion(section, "Confusion", counts, classes)
    with drawing(
        section.pictures, "Calibration", "confidence (%)", "accuracy (%)", square=True
    ) as axes:
        axes.plot(*(100 * np.array(calibration[k]) for k in ("confidence", "accuracy")), marker=".")
        axes.axline((100, 100), slope=1, color="grey", lw=0.8, ls="--")
    aurocs = [
        (c["auroc"], i) for i, c in enumerate(result["classes"].values()) if c["auroc"] is not None
    ]
    if aurocs:
        caption = f"ROC of the {_CURVES} weakest classes" if len(aurocs) > _CURVES else "ROC"
        with drawing(
            section.pictures, caption, "1 − specificity", "sensitivity", square=True
        ) as axes:
            for i in sorted(i for _, i in sorted(aurocs)[:_CURVES]):
                alarms, hits, _ = roc_curve(evaluation.labels == i, evaluation.logs[:, i])
                axes.plot(alarms, hits, label=f" {classes[i]}")
    return section
