"""Kappa of finished benchmarks under each way to read a grade off their probabilities.

    python benchmarks/grades.py normal,benign,malignant RUN...

Each RUN is of `tailmean benchmark`, with or without `--grades`. It prints Markdown.
"""

import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tailmean._core.text import percent
from tailmean._results.fold import FoldResults, fold_results
from tailmean._store.run import RunFolder
from tailmean._task.grades import GRADES

DECODINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "the most probable": lambda p: p.argmax(1),
    "the median": lambda p: (p.cumsum(1) < 0.5).sum(1),
    "the rounded mean": lambda p: np.rint(p @ np.arange(p.shape[1])).astype(int),
}


def lines(fold: FoldResults, grades: Sequence[str]) -> Iterator[list[str]]:
    """Of `eoa`, after its calibration. Only validation may choose among the decodings."""
    (predictor,) = fold.predictors("eoa")
    calibration, places = fold.calibration(predictor), [*map(grades.index, fold.classes)]
    parts = [(predictor.logits["validation"], fold.labels[predictor.rows["validation"]])]
    parts.append(fold.unseen(predictor, None))
    for title, decode in DECODINGS.items():
        cells = [fold.fold.label, title]
        for logits, labels in parts:
            probabilities = np.zeros((len(labels), len(grades)))
            probabilities[:, places] = calibration.probabilities(logits)
            scored = np.eye(len(grades))[decode(probabilities)], np.take(places, labels)
            metrics = (GRADES.metrics[key] for key in ("kappa", "balanced_accuracy"))
            cells += [percent(metric.score(*scored)) for metric in metrics]
        yield cells


def main(grades: str, *runs: str) -> None:
    print("| Task | Fold | Answer | Validation: kappa | balanced | Unseen: kappa | balanced |")
    print("|---|---|---|--:|--:|--:|--:|")
    for run in runs:
        for fold in fold_results(RunFolder.open(run)):
            for cells in lines(fold, grades.split(",")):
                print(f"| {fold.task.name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
