"""The page's sections on where the model errs, and whether it knows."""

from collections.abc import Sequence

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.text import percent
from tailmean._report.cases import MAX_CHARTS, Case
from tailmean._report.confusion import add_confusion
from tailmean._report.figures import drawing
from tailmean._report.html import Section
from tailmean._report.mistakes import MISTAKES, gallery, surest_mistakes
from tailmean._report.table import Table
from tailmean._scoring import analyses
from tailmean._scoring.metrics import rates


class CalibratedAnswers:
    """One method's calibrated answers in one case."""

    def __init__(self, case: Case, method: str) -> None:
        self.name = case.name
        self.fold = case.fold
        self.target = case.target
        self.rows, (logits,), self.labels = case.answers(method)
        calibration = case.fold.calibration(case.fold.predictors(method)[0])
        self.confidence: Floats = calibration.confidence(logits)
        self.predicted = case.fold.task.answers(logits)
        self.right = case.fold.task.right(logits, self.labels)
        self.scores = {k: m.score(logits, self.labels) for k, m in case.fold.task.metrics.items()}


def by_class(answers: Sequence[CalibratedAnswers]) -> Section:
    recalls = [{v.fold.classes[i]: r for i, r in rates(v.right, v.labels).items()} for v in answers]
    scored = set().union(*recalls)
    names = [name for name in answers[0].fold.manifest.classes if name in scored]
    rows = tuple((name, *(percent(recall.get(name)) for recall in recalls)) for name in names)
    section = Section(
        "Which classes fail",
        "Recall is the share of a class's images that got its label. In a confusion matrix each "
        "row is a true class, and dark cells off the diagonal show what it is taken for.",
        [Table("Recall (%)", ("class", *(v.name for v in answers)), rows)],
    )
    if "kappa" in answers[0].scores:
        kappas = tuple((v.name, percent(v.scores["kappa"])) for v in answers)
        section.tables.append(Table("Agreement on the grades (%)", ("", "quadratic kappa"), kappas))
    for v in answers[:MAX_CHARTS]:
        classes = v.fold.classes
        counts = analyses.confusion(v.predicted, v.labels, len(classes))
        add_confusion(section, f"Confusion: {v.name}", counts, classes)
    return section


def confidence(answers: Sequence[CalibratedAnswers]) -> Section:
    section = Section(
        "When to trust an answer",
        "On the diagonal, confidence equals accuracy; below it the model is too sure. Coverage is "
        "the share of most confident images that you keep, sending the rest to a person.",
    )
    rows = []
    shares = np.linspace(0.2, 1, 41)
    with drawing(section.pictures, "Calibration", "confidence (%)", "accuracy (%)") as axes:
        for v in answers:
            said, true, error = analyses.reliability(v.confidence, v.right)
            axes.plot(100 * said, 100 * true, marker=".", label=f" {v.name}")
            kept = analyses.accuracy_by_coverage(v.confidence, v.right, np.array([0.9, 0.8]))
            rows.append((v.name, *map(percent, (v.right.mean(), *kept, error))))
        axes.axline((100, 100), slope=1, color="grey", lw=0.8, ls="--")
    with drawing(section.pictures, "Accuracy by coverage", "coverage (%)", "accuracy (%)") as axes:
        for v in answers:
            scores_kept = analyses.accuracy_by_coverage(v.confidence, v.right, shares)
            # The space keeps a name that starts with an underscore in the legend.
            axes.plot(100 * shares, 100 * scores_kept, label=f" {v.name}")
    header = ("accuracy", "at 90% coverage", "at 80%", "calibration error")
    section.tables.append(Table("In percent", ("", *header), tuple(rows)))
    return section


def mistakes(answers: Sequence[CalibratedAnswers], images: bool) -> Section:
    each = max(1, MISTAKES // len(answers))
    found = []
    for v in answers[:MISTAKES]:
        found += surest_mistakes(
            v.fold.manifest, v.rows, v.fold.classes, v.labels, v.predicted, v.confidence
        )[:each]
    return gallery(answers[0].fold.manifest, found, images)
