"""The page's sections on where the model errs, and whether it knows."""

import io
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.logits import Floats
from tailmean._core.text import percent
from tailmean._dataset.sources import ImageSource
from tailmean._report.figures import Picture, data_address, drawing
from tailmean._report.section import MAX_CHARTS, Case, Section
from tailmean._report.table import Table
from tailmean._scoring import analyses
from tailmean._scoring.metrics import rates

_NAMED_CLASSES, _MISTAKES = 20, 24


class CalibratedAnswers:
    """One method's calibrated answers in one case."""

    def __init__(self, case: Case, method: str) -> None:
        self.name, self.fold = case.name, case.fold
        self.rows, (logits,), self.labels = case.answers(method)
        calibration = case.fold.calibration(case.fold.predictors(method)[0])
        self.confidence: Floats = calibration.probabilities(logits).max(1)
        self.predicted = logits.argmax(1)
        self.right = self.predicted == self.labels
        self.estimate = calibration.estimate(logits)


def by_class(answers: Sequence[CalibratedAnswers]) -> Section:
    recalls = [{v.fold.classes[i]: r for i, r in rates(v.right, v.labels).items()} for v in answers]
    names = sorted(set().union(*recalls))
    rows = tuple((name, *(percent(recall.get(name)) for recall in recalls)) for name in names)
    section = Section(
        "Which classes fail",
        "Recall is the share of a class's images that got its label. In a confusion matrix each "
        "row is a true class, and dark cells off the diagonal show what it is taken for.",
        [Table("Recall (%)", ("class", *(v.name for v in answers)), rows)],
    )
    for v in answers[:MAX_CHARTS]:
        classes = v.fold.classes
        counts = analyses.confusion(v.predicted, v.labels, len(classes))
        shares = counts / counts.sum(1, keepdims=True).clip(min=1)
        with drawing(section.pictures, v.name, "predicted", "true", square=True) as axes:
            axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
            axes.grid(False)
            if len(classes) <= _NAMED_CLASSES:
                short = [name if len(name) < 13 else f"{name[:11]}…" for name in classes]
                axes.set_xticks(range(len(classes)), short, rotation=90)
                axes.set_yticks(range(len(classes)), short)
            for i, j in np.argwhere(counts) if len(classes) <= 10 else ():
                colour = "white" if shares[i, j] > 0.55 else "black"
                axes.text(j, i, str(counts[i, j]), ha="center", va="center", size=6, color=colour)
    return section


def confidence(answers: Sequence[CalibratedAnswers]) -> Section:
    section = Section(
        "When to trust an answer",
        "On the diagonal, confidence equals accuracy; below it the model is too sure. Coverage is "
        "the share of most confident images that you keep, sending the rest to a person. The "
        "estimate is what predict would say of the scored images, without their labels; its error "
        "shows how far to believe it.",
    )
    rows, shares = [], np.linspace(0.2, 1, 41)
    with drawing(section.pictures, "Calibration", "confidence (%)", "accuracy (%)") as axes:
        for v in answers:
            said, true, error = analyses.reliability(v.confidence, v.right)
            axes.plot(100 * said, 100 * true, marker=".", label=f" {v.name}")
            kept = analyses.accuracy_by_coverage(v.confidence, v.right, np.array([0.9, 0.8]))
            scores = map(percent, (v.right.mean(), *kept, error, v.estimate))
            rows.append((v.name, *scores, f"{100 * (v.estimate - v.right.mean()):+.1f}"))
        axes.axline((100, 100), slope=1, color="grey", lw=0.8, ls="--")
    with drawing(section.pictures, "Accuracy by coverage", "coverage (%)", "accuracy (%)") as axes:
        for v in answers:
            scores_kept = analyses.accuracy_by_coverage(v.confidence, v.right, shares)
            # The space keeps a name that starts with an underscore in the legend.
            axes.plot(100 * shares, 100 * scores_kept, label=f" {v.name}")
    header = ("accuracy", "at 90% coverage", "at 80%", "calibration error", "estimate", "its error")
    section.tables.append(Table("In percent", ("", *header), tuple(rows)))
    return section


def mistakes(answers: Sequence[CalibratedAnswers]) -> Section:
    section = Section(
        "The most confident mistakes",
        "The model was surest about these and wrong. Look for wrong labels, and for a kind of "
        "image that the training data lacks.",
    )
    manifest = answers[0].fold.manifest
    source, each = ImageSource(manifest.root), max(1, _MISTAKES // len(answers))
    for v in answers[:_MISTAKES]:
        wrong = np.flatnonzero(~v.right)
        for i in wrong[np.argsort(-v.confidence[wrong], kind="stable")][:each]:
            path, classes = manifest.paths[v.rows[i]], v.fold.classes
            said = f"{classes[v.predicted[i]]} ({percent(v.confidence[i])}%)"
            picture = Picture(f"{classes[v.labels[i]]}, taken for {said}\n{path}", thumbnail=True)
            with suppress(InputError):  # The data may be gone; the list still stands.
                image, content = source.open(path, 128), io.BytesIO()
                image.thumbnail((128, 128))
                image.save(content, "JPEG", quality=80)
                picture.source = data_address(content.getvalue(), "jpeg")
            section.pictures.append(picture)
    if not section.pictures:
        section.reading = "There were none."
    return section
