"""The task in which each image has one grade: a class whose index is its place in an order.

It learns and answers as `OneClass` does. docs/results.md has what other decodings measured.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from tailmean._core.errors import InputError
from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.one_class import METRICS, OneClass
from tailmean._task.positive import Positive
from tailmean._task.task import Metric


def kappa(logits: Floats, labels: Rows) -> float | None:
    """Cohen's, with quadratic weights (1968). It is 0 at chance, and may be negative.

    None for labels of one grade, where the formula gives 0 or nothing, whatever the answers are.
    """
    if len(np.unique(labels)) < 2:
        return None
    answers = GRADES.answers(logits)
    by_chance = answers.var() + labels.var() + (answers.mean() - labels.mean()) ** 2
    return float(1 - np.square(answers - labels).mean() / by_chance)


class Grades(OneClass):
    name = "grade"
    metrics: ClassVar[Mapping[str, Metric]] = {**METRICS, "kappa": Metric("Quadratic kappa", kappa)}
    ordered = True

    def positive(self, classes: Sequence[str], name: str) -> Positive:
        index = classes.index(name)
        if index == 0:
            raise InputError(
                f"--positive means that grade or a later one, and '{name}' is the first, so every "
                f"image would be positive. Name a later grade, such as '{classes[1]}'."
            )
        return Positive(index, tuple(classes[index:]))


GRADES = Grades()
