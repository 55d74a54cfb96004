"""How a model keeps its baseline for drift: twelve numbers for each of up to 1,000 images."""

from dataclasses import fields, replace

import numpy as np
import torch
from numpy.typing import NDArray

from tailmean._core.logits import Floats
from tailmean._model.ensemble import Ensemble, Weights
from tailmean._model.runner import Answer
from tailmean._scoring import drift
from tailmean._scoring.drift import Baseline


def as_memory(baseline: Baseline) -> Weights:
    # Small numbers say which images belong together, and nothing about whose they are.
    baseline = replace(baseline, groups=np.unique(baseline.groups, return_inverse=True)[1])
    return {f"baseline_{name}": torch.tensor(array) for name, array in vars(baseline).items()}


def baseline_of(ensemble: Ensemble) -> Baseline | None:
    """None for a model of format 1 or 2 that has not been adapted or calibrated since."""
    memory = ensemble.memory
    if not hasattr(memory, "baseline_measures"):
        return None
    names = [field.name for field in fields(Baseline)]
    return Baseline(**{name: getattr(memory, f"baseline_{name}").numpy() for name in names})


def measures_of(answer: Answer) -> Floats:
    """[measure] of the picture, and of what the model made of it."""
    found = drift.measure(answer.picture.pixels)
    outputs, unfamiliar = answer.outputs, np.array([bool(answer.decision.unfamiliar)])
    found[drift.NOVELTY :] = of_outputs(outputs.logits[None], outputs.novelty[None], unfamiliar)
    return found


def of_outputs(
    logits: torch.Tensor, novelty: torch.Tensor, unfamiliar: NDArray[np.bool_]
) -> Floats:
    """[N, 4] the measures that need a model."""
    confidence, label = logits.softmax(-1).max(-1)
    return np.stack([novelty.numpy(), confidence.numpy(), label.numpy(), unfamiliar], 1)
