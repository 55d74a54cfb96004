"""The page's sections on results, families, adaptation and costs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tailmean._core.text import duration, percent
from tailmean._jobs.job import Job
from tailmean._methods.table import METHODS
from tailmean._report.figures import drawing
from tailmean._report.html import Section
from tailmean._report.opening import PLAIN_NAMES, main_method, main_table
from tailmean._report.summary import (
    Summary,
    adaptation_curves,
    adaptation_tables,
    depends_on,
    difference_tables,
    family_tables,
    matrix,
    result_tables,
)
from tailmean._report.table import Table
from tailmean._results.fold import FoldResults


def results(summary: Summary, folds: Sequence[FoldResults]) -> Section:
    reading = (
        "A plain network has the weights of one step of its training, and an averaged network the "
        "mean of its weights up to a step. Each is taken at the checkpoint where it did best on "
        "validation, which need not be the last. All rows are scored on the same images."
    )
    if folds and folds[0].mixed:
        reading += " A family is one kind of network."
    others = [name for name in folds[0].names if name not in PLAIN_NAMES] if folds else []
    reading += "".join(f" {name} is {METHODS[name].meaning}." for name in others)
    section = Section("Results", reading, [main_table(summary)])
    if folds and summary["protocol"] == "single-source":
        section.tables.append(matrix(summary, folds[0].objective, main_method(summary)))
    return section


def results_in_full(summary: Summary) -> Section:
    reading = "Each method at each domain. n is the number of models behind a row's mean."
    tables = result_tables(summary) if summary["results"] else []
    return Section("The results in full", reading, [*tables, *difference_tables(summary)])


def adaptation(summary: Summary) -> list[Section]:
    if not (tables := adaptation_tables(summary)):
        return []
    reading = "What adapt makes of a few labels from each unseen domain."
    section = Section("With labels from the new site", reading, tables)
    with drawing(section.pictures, "Adaptation", "labels a class", "balanced accuracy (%)") as axes:
        for name, curve in adaptation_curves(summary, "balanced_accuracy").items():
            axes.plot([*curve], [100 * s for s in curve.values()], marker="o", label=f" {name}")
    return [section]


def families(summary: Summary, fold: FoldResults) -> Section:
    backbones = [
        f"{each.family.name} is {Path(each.family.encoder.backbone).name}" for each in fold.families
    ]
    return Section(
        "The families",
        f"Unlike networks make unlike mistakes: {'; '.join(backbones)}. A family is one kind of "
        "network. Its weight comes from the training sites alone: from validation, and from "
        "leaving each site out in turn where there are several.",
        family_tables(summary),
    )


def members_and_methods(folds: Sequence[FoldResults]) -> Section:
    section = Section(
        "Every member and method",
        "A drop from training to validation is overfitting; a drop from validation to an unseen "
        "domain is the shift. The training score is on a sample, without augmentation.",
    )
    for fold in folds:
        unseen = [("unseen", target) for target in fold.fold.targets]
        parts = [("training", None), ("validation", None), *unseen]
        rows = []
        for method in fold.names:
            means = [fold.mean_accuracy(method, *part) for part in parts]
            rows.append((method, *map(percent, (means[0], fold.validation(method), *means[2:]))))
        for family in [f for f in fold.families if f.has_trajectories] or [fold.lead]:
            tracks = (family.predictors("online"), family.predictors("sma"))
            for member, *both in zip(family.members, *tracks, strict=True):
                name = member.job.full_title
                own = "".join(f" ({name})" for name in member.facts["augment"])
                for label, predictor in zip(("", ", averaged"), both, strict=True):
                    scores = (percent(fold.accuracy(predictor, *part)) for part in parts)
                    rows.append((f"{name}{own}{label}", *scores))
        header = ("", "training", "validation", *fold.fold.targets)
        note = "" if fold.mixed else depends_on(fold.refuted)
        title = f"{fold.task.headline_metric.title} (%), {fold.fold.label}"
        section.tables.append(Table(title, header, tuple(rows), note))
    return section


def costs(folds: Sequence[FoldResults]) -> Section:
    rows = []
    for method in folds[0].names:
        figures = []
        for fold in folds:
            if method not in fold.names:
                continue
            for predictor in fold.predictors(method):
                facts = list({id(o): o.facts for o, _ in predictor.parts}.values())
                job = predictor.parts[0][0].job
                derived = METHODS[method].takes == "best" or (
                    isinstance(job, Job) and fold.lead.members[0].job in job.waits_for()
                )
                teachers = fold.lead.members if derived else []
                trained = {id(f): f["seconds"] for f in [*facts, *(m.facts for m in teachers)]}
                trunks = {o.job.prefix: o.facts["trunk_seconds"] for o, _ in predictor.parts}
                running = sum(trunks.values()) + sum(f["branch_seconds"] for f in facts)
                figures.append(
                    (sum(trained.values()), running, sum(f["parameters"] for f in facts))
                )
        training, running, parameters = np.mean(figures, axis=0)
        size = f"{parameters / 1e6:.2f}" if parameters else "–"
        rows.append((method, duration(training), f"{1000 * running:.2f}", size))
    facts_of_one = folds[0].lead.members[0].facts
    note = (
        f"On {facts_of_one['device']} with {facts_of_one['threads']} threads. Training includes "
        "validation, but not the pass that fills the cache, which all methods share. Running "
        f"includes the trunk ({1000 * facts_of_one['trunk_seconds']:.1f} ms), and is timed on one "
        "batch."
    )
    header = ("method", "training, per fold", "ms per image", "tuned parameters (millions)")
    return Section(
        "What each method costs",
        "An average comes free with its member's training. Members may share a frozen first part "
        "of the network, the trunk, which then runs once for all of them.",
        [Table("Cost", header, tuple(rows), note)],
    )
