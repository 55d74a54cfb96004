"""How a model keeps its baseline for drift: twelve numbers for each of up to 1,000 images."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._model.ensemble import Ensemble
from tailmean._model.runner import Answer
from tailmean._scoring import drift
from tailmean._scoring.drift import Baseline
from tailmean._task.task import Task


def with_baseline(ensemble: Ensemble, baseline: Baseline) -> Ensemble:
    # Small numbers say which images belong together, and nothing about whose they are.
    groups = np.unique(baseline.groups, return_inverse=True)[1]
    return ensemble.with_parts(baseline=replace(baseline, groups=groups))


def measures_of(task: Task, answer: Answer) -> Floats:
    """[measure] of the picture, and of what the model made of it."""
    found = drift.measure(answer.picture.pixels)
    logits, novelty = answer.outputs.logits[None], answer.outputs.novelty[None]
    unfamiliar = np.array([bool(answer.decision.unfamiliar)])
    found[drift.NOVELTY :] = of_outputs(task, logits, novelty, unfamiliar)
    return found


def of_outputs(
    task: Task, logits: Floats, novelty: Floats, unfamiliar: NDArray[np.bool_]
) -> Floats:
    """[N, 4] the measures that need a model."""
    return np.stack([novelty, task.confidence(logits), task.main_answers(logits), unfamiliar], 1)
