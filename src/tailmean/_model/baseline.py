"""How a model keeps its baseline for drift: a few numbers for each of up to 1,000 images."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._model.card import Card
from tailmean._model.ensemble import Ensemble
from tailmean._model.runner import Answer
from tailmean._scoring import drift
from tailmean._scoring.drift import Baseline
from tailmean._task.table import TASKS


def with_baseline(ensemble: Ensemble, baseline: Baseline) -> Ensemble:
    # Small numbers say which images belong together, and nothing about whose they are.
    groups = np.unique(baseline.groups, return_inverse=True)[1]
    return ensemble.with_parts(baseline=replace(baseline, groups=groups))


def measures_of(card: Card, answer: Answer) -> Floats:
    """[measure] of the picture, and of what the model made of it."""
    logits, novelty = answer.outputs.logits[None], answer.outputs.novelty[None]
    unfamiliar = np.array([bool(answer.decision.unfamiliar)])
    picture = drift.measure(answer.picture.pixels)[None]
    return with_outputs(card, picture, logits, novelty, unfamiliar)[0]


def with_outputs(
    card: Card, pictures: Floats, logits: Floats, novelty: Floats, unfamiliar: NDArray[np.bool_]
) -> Floats:
    """[N, measure] from those of the `pictures`, which lack all that needs a model."""
    task = TASKS[card.task]
    columns = [novelty, task.confidence(logits), task.main_answers(logits), unfamiliar]
    if task.several:
        columns.append(task.answers(card.calibration.margins(logits)))
    return np.column_stack([pictures[:, : drift.NOVELTY], *columns]).astype(np.float32)
