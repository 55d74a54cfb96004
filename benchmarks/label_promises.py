"""Whether a rule for two labels holds for each, from the stored logits of a benchmark.

    python benchmarks/label_promises.py RUN

RUN is a finished `benchmark` of several labels. At each unseen site, the labels are taken two by
two. Each draw makes the rule on a random half of the groups, and counts the misses in the other
half. No image is unfamiliar here, which would only send more to review. It prints Markdown.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tailmean import InputError
from tailmean._core.manifest import UNKNOWN
from tailmean._core.text import percent
from tailmean._model.decision import Rule, Ruling, Watch
from tailmean._results.fold import fold_results
from tailmean._site import promises
from tailmean._site.audit import Sample
from tailmean._site.keeping import flagged_images
from tailmean._store.run import RunFolder
from tailmean._task.positive import Positive

SENSITIVITY, DRAWS = 0.9, 200
Hiding = Callable[[np.ndarray, Ruling], np.ndarray]
"""[row, label] the chance that a label is unknown, given the labels and the model's answers."""
HIDINGS: dict[str, Hiding] = {
    "All are known": lambda labels, _: np.zeros(labels.shape),
    "A tenth are unknown, at random": lambda labels, _: np.full(labels.shape, 0.1),
    "Half of the model's errors are unknown": lambda labels, said: (said.label != labels) / 2,
}


def draws(
    rule: Rule, logits: np.ndarray, site: Sample, positives: Sequence[Positive], hiding: Hiding
) -> Iterator[list[float]]:
    """For each that gives a rule: each label's missed share, and then the share to a person."""
    rng, familiar = np.random.default_rng(0), np.zeros(len(logits))
    plain = rule.apply(logits, familiar)
    chances = hiding(site.labels, plain)
    for _ in range(DRAWS):
        groups = rng.permutation(np.unique(site.groups))
        drawn = np.isin(site.groups, groups[: len(groups) // 2])
        told = np.where(rng.random(chances.shape) < chances, UNKNOWN, site.labels)
        sample, said = Sample(told[drawn], site.groups[drawn]), Ruling(*(x[drawn] for x in plain))
        with suppress(InputError):  # It has too few of a label.
            thresholds = promises.for_each(sample, said, positives, SENSITIVITY)
            watching = replace(rule, watched=list(map(Watch, positives, thresholds)))
            later = watching.apply(logits[~drawn], familiar[~drawn])
            missed = [
                1 - flagged_images([each], later.label, later.review)[has].mean()
                for each in positives
                if (has := each.holds_for(site.labels[~drawn])).any()
            ]
            if len(missed) == len(positives):
                yield [*missed, flagged_images(positives, later.label, later.review).mean()]


def main(path: Path) -> None:
    run = RunFolder(path)
    print("| Site | Labels | In the sample | Draws with a rule | Missed (%) | To a person (%) |")
    print("|---|---|---|--:|--:|--:|")
    for fold in fold_results(run):
        (eoa,) = fold.predictors("eoa")
        calibration, rows = fold.calibration(eoa), eoa.rows["unseen"]
        logits, task = calibration.applied(eoa.logits["unseen"]), fold.task
        thresholds = calibration.per_label.thresholds
        rule = Rule(task=task, least_confidence=0, most_novelty=1, thresholds=thresholds)
        site = Sample(fold.labels[rows], run.manifest.groups[rows])
        for names in zip(fold.classes[::2], fold.classes[1::2], strict=False):
            positives = [task.positive(fold.classes, name) for name in names]
            for title, hiding in HIDINGS.items():
                found = list(draws(rule, logits, site, positives, hiding))
                *missed, flagged = map(percent, np.mean(found, 0) if found else [None] * 3)
                cells = ", ".join(fold.fold.targets), ", ".join(names), title, len(found)
                print("|", " | ".join(map(str, (*cells, ", ".join(missed), flagged))), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    main(parser.parse_args().run)
