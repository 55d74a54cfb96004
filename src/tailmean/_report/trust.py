"""The page's sections on where the model errs, and whether it knows."""

from collections.abc import Callable, Sequence

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.text import percent
from tailmean._report import label_lines
from tailmean._report.cases import MAX_CHARTS, Case
from tailmean._report.confusion import add_confusion
from tailmean._report.figures import drawing
from tailmean._report.html import Section
from tailmean._report.mistakes import MISTAKES, gallery, surest_label_mistakes, surest_mistakes
from tailmean._report.table import Table
from tailmean._scoring import analyses
from tailmean._scoring.label_scores import label_scores

Mistakes = list[tuple[str, str]]
"""The path and the caption of each."""
_CONFIDENCE_OF_LABELS = (
    " Here accuracy is the share of an image's known labels that are answered rightly, with yes or "
    "no, and confidence is the share that the model expects."
)


class CalibratedAnswers:
    """One method's calibrated answers in one case."""

    def __init__(self, case: Case, method: str) -> None:
        self.name = case.name
        self.fold = case.fold
        self.target = case.target
        self.rows, (logits,), self.labels = case.answers(method)
        self.logits: Floats = logits
        self.calibration = calibration = case.fold.calibration(case.fold.predictors(method)[0])
        self.confidence: Floats = calibration.confidence(logits)
        self.predicted = calibration.answers(logits)
        self.right = calibration.right(logits, self.labels)
        self.scores = {k: m.score(logits, self.labels) for k, m in case.fold.task.metrics.items()}


def sections(answers: Sequence[CalibratedAnswers], images: bool) -> list[Section]:
    if answers[0].calibration.per_label:
        shown = _mistakes(answers, _of_labels, images), _by_label(answers)
        return [*shown, _confidence(answers, _CONFIDENCE_OF_LABELS)]
    return [_mistakes(answers, _of_classes, images), _by_class(answers), _confidence(answers)]


def _each_class(answers: Sequence[CalibratedAnswers], title: str, part: str) -> Table:
    """The task's score for each class, in each case."""
    cases = []
    for v in answers:
        found = v.fold.task.by_class(v.logits, v.labels)
        cases.append({v.fold.classes[i]: each.score for i, each in found.items()})
    scored = set().union(*cases)
    names = [name for name in answers[0].fold.manifest.classes if name in scored]
    rows = tuple((name, *(percent(case.get(name)) for case in cases)) for name in names)
    return Table(title, (part, *(v.name for v in answers)), rows)


def _by_label(answers: Sequence[CalibratedAnswers]) -> Section:
    tables = [_each_class(answers, "AUROC (%)", "label")] if len(answers) > 1 else []
    for v in answers[:MAX_CHARTS]:
        names, calibration = v.fold.classes, v.calibration
        assert calibration.per_label
        thresholds = dict(zip(names, calibration.per_label.thresholds, strict=True))
        margins = calibration.margins(calibration.applied(v.logits.astype(np.float64)))
        scores = label_scores(names, margins, v.labels, v.fold.manifest.groups[v.rows])
        tables.append(label_lines.table(f"Each label (%): {v.name}", scores, "images", thresholds))
    return Section("Which labels fail", label_lines.READING, tables)


def _by_class(answers: Sequence[CalibratedAnswers]) -> Section:
    section = Section(
        "Which classes fail",
        "Recall is the share of a class's images that got its label. In a confusion matrix each "
        "row is a true class, and dark cells off the diagonal show what it is taken for.",
        [_each_class(answers, "Recall (%)", "class")],
    )
    if "kappa" in answers[0].scores:
        kappas = tuple((v.name, percent(v.scores["kappa"])) for v in answers)
        section.tables.append(Table("Agreement on the grades (%)", ("", "quadratic kappa"), kappas))
    for v in answers[:MAX_CHARTS]:
        classes = v.fold.classes
        counts = analyses.confusion(v.predicted, v.labels, len(classes))
        add_confusion(section, f"Confusion: {v.name}", counts, classes)
    return section


def _confidence(answers: Sequence[CalibratedAnswers], remark: str = "") -> Section:
    section = Section(
        "When to trust an answer",
        "On the diagonal, confidence equals accuracy; below it the model is too sure. Coverage is "
        f"the share of most confident images that you keep, sending the rest to a person.{remark}",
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


def _of_classes(v: CalibratedAnswers) -> Mistakes:
    said = v.predicted, v.confidence
    return surest_mistakes(v.fold.manifest, v.rows, v.fold.classes, v.labels, *said)


def _of_labels(v: CalibratedAnswers) -> Mistakes:
    said = v.predicted, v.calibration.probabilities(v.logits)
    return surest_label_mistakes(v.fold.manifest, v.rows, v.fold.classes, v.labels, *said)


def _mistakes(
    answers: Sequence[CalibratedAnswers],
    surest: Callable[[CalibratedAnswers], Mistakes],
    images: bool,
) -> Section:
    each = max(1, MISTAKES // len(answers))
    found = [mistake for v in answers[:MISTAKES] for mistake in surest(v)[:each]]
    return gallery(answers[0].fold.manifest, found, images)
