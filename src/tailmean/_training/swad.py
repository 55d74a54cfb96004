"""SWAD (Cha et al. 2021): the dense average over the valley of the validation loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tailmean._core.tensors import prefixed, under
from tailmean._training.average import MovingAverage, blend

START_PATIENCE, STOP_PATIENCE, TOLERANCE = 3, 6, 0.3


def valley(losses: Sequence[float]) -> tuple[int, int] | None:
    """The first and last checkpoint to average, or None while the loss is still falling."""
    for start in range(len(losses) - START_PATIENCE + 1):
        window = losses[start : start + START_PATIENCE]
        if window[0] <= min(window):
            limit = (1 + TOLERANCE) * sum(window) / START_PATIENCE
            for end in range(start, len(losses) - STOP_PATIENCE):
                if min(losses[end + 1 : end + 1 + STOP_PATIENCE]) > limit:
                    return start, end
            return start, len(losses) - 1
    return None


class Swad(MovingAverage):
    """Each checkpoint closes a segment: the mean of the steps since the one before.

    The last `STOP_PATIENCE` segments are kept apart, since they may yet fall outside the valley.
    """

    def __init__(self, net: nn.Module) -> None:
        super().__init__(net)
        self._losses: list[float] = []
        self._ends = [0]
        self._segments: dict[int, dict[str, Tensor]] = {}
        self._settled: dict[str, Tensor] = {}
        self._settled_steps = 0

    def _weight(self) -> float:
        return 1 / (self._step - self._ends[-1])

    def checkpoint(self, online_loss: float) -> None:
        """Leaves the valley's mean so far in `module`, or the last segment before there is one."""
        now = len(self._losses)
        self._losses.append(online_loss)
        self._ends.append(self._step)
        self._segments[now] = _copy(self.module.state_dict())
        span = valley(self._losses)
        if span is None:
            self._segments.pop(now - START_PATIENCE, None)
            return
        self._segments = {i: s for i, s in self._segments.items() if span[0] <= i <= span[1]}
        for i in [i for i in sorted(self._segments) if i <= now - STOP_PATIENCE]:
            self._settled_steps = self._add(self._settled, self._settled_steps, i)
            del self._segments[i]
        mean, steps = _copy(self._settled), self._settled_steps
        for i in sorted(self._segments):
            steps = self._add(mean, steps, i)
        self.module.load_state_dict(mean)

    def _add(self, mean: dict[str, Tensor], steps: int, index: int) -> int:
        segment, length = self._segments[index], self._ends[index + 1] - self._ends[index]
        if steps:
            blend([mean[key] for key in segment], list(segment.values()), length / (steps + length))
        else:
            mean.update(_copy(segment))
        return steps + length

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | prefixed("settled", self._settled)
        for i, segment in self._segments.items():
            state |= prefixed(f"segment/{i}", segment)
        return state | {
            "losses": torch.tensor(self._losses, dtype=torch.float64),
            "ends": torch.tensor(self._ends),
            "settled_steps": torch.tensor(self._settled_steps),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._losses, self._ends = state["losses"].tolist(), state["ends"].tolist()
        self._settled, self._settled_steps = under("settled", state), int(state["settled_steps"])
        numbers = {int(key.partition("/")[0]) for key in under("segment", state)}
        self._segments = {i: under(f"segment/{i}", state) for i in numbers}


def _copy(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: tensor.to("cpu", copy=True) for key, tensor in weights.items()}
