"""A model that could be saved, as far as its logits show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from tailmean._core.logits import PARTS, Floats, Outcome
from tailmean._core.manifest import Rows

Part = tuple[Outcome, str]
"""A finished job, and one of its tracks."""


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """Some tracks of some jobs, and their combiner."""

    parts: Sequence[Part]
    combiner_name: str
    combiner: nn.Module
    rows: dict[str, Rows]
    logits: dict[str, Floats]
    """[row, class] for each of `PARTS`, as `rows` lists them."""
    shares: Sequence["Share"] = ()
    """The one or more families whose sum it is. A family's own predictor has none."""

    @property
    def trials(self) -> set[int]:
        """The splits that its members trained on."""
        return {outcome.facts["trial"] for outcome, _ in self.parts}


class Share(NamedTuple):
    """One family in a mixture. `factor` multiplies its logits."""

    name: str
    weight: float
    factor: float
    predictor: Predictor


def stacked(parts: Sequence[Part], part: str) -> torch.Tensor:
    """[member, row, class]"""
    return torch.from_numpy(np.stack([job.tracks[track].logits[part] for job, track in parts]))


def combined(parts: Sequence[Part], name: str, combiner: nn.Module) -> Predictor:
    trials = sorted({outcome.facts["trial"] for outcome, _ in parts})
    by_trial = [[p for p in parts if p[0].facts["trial"] == trial] for trial in trials]
    rows, logits = {}, {}
    for part in PARTS:
        # A source image is judged only by the members whose split gives it that part.
        groups = [parts] if part == "unseen" else by_trial
        rows[part] = np.concatenate([group[0][0].rows[part] for group in groups])
        logits[part] = np.concatenate([combiner(stacked(g, part)).numpy() for g in groups])
    return Predictor(parts=parts, combiner_name=name, combiner=combiner, rows=rows, logits=logits)
