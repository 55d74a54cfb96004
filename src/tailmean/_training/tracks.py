"""What watches a trajectory: the averages, their validation, and the checkpoint each keeps."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from tailmean._core.manifest import Rows
from tailmean._core.tensors import prefixed, under
from tailmean._dataset.split import FoldData
from tailmean._features.batches import Batches
from tailmean._nets.fast import for_inference
from tailmean._nets.kernels.convolutions import fast_convolutions
from tailmean._nets.network import Branch
from tailmean._task.task import Task
from tailmean._training.average import MovingAverage
from tailmean._training.inference import refreshed, run_over
from tailmean._training.swad import Swad
from tailmean._training.taylor import taylor_terms

_TAYLOR_ROWS = 128
"""Each row costs three backward passes a snapshot, and this many fill a histogram."""
_TAYLOR_EVERY = 3
"""One in this many of the curve's rows is taken at most, so the cost follows `curve_images`."""


class Diverged(Exception):
    """The loss or the outputs are no longer finite."""


class Tracks:
    """The online weights and each average of one network: their curves and chosen weights."""

    def __init__(
        self,
        task: Task,
        net: Branch,
        averages: Mapping[str, MovingAverage],
        batches: Batches,
        data: FoldData,
        *,
        refresh: bool,
        snapshot_steps: Iterable[int],
        chosen: Mapping[str, int] | None = None,
        online: bool = True,
    ) -> None:
        """`chosen` gives each track's step beforehand, and then nothing is validated. Without
        `online`, only the averages are tracks."""
        self._net, self._averages, self._batches, self._rows = net, averages, batches, data.scored
        self._task = task
        self._labels = data.labels[data.split.validation]
        self._domains = data.domains[data.split.validation]
        self._refresh, self._snapshot_steps, self._chosen = refresh, set(snapshot_steps), chosen
        self.names = ["online", *averages] if online else list(averages)
        self._kept: dict[str, Tensor] = {}
        """Curves, snapshots, and each track's chosen step, weights and validation logits."""

    def update(self, step: int) -> None:
        for average in self._averages.values():
            average.update()
        if step in self._snapshot_steps:
            self._keep(f"snapshot/{step}", dict(self._net.named_parameters()))

    def checkpoint(self, step: int) -> None:
        if self._chosen is not None:
            for name in [n for n in self.names if self._chosen[n] == step]:
                self._choose(name, step, self._current(name))
            return
        swad = self._averages.get("swad")
        # SWAD moves only once it has seen the online model's loss.
        (online, *_) = self._validate([n for n in self.names if n != "swad"], step)
        if isinstance(swad, Swad):
            losses = self._task.on_tensors.losses(online, torch.from_numpy(self._labels))
            swad.checkpoint(float(losses.mean()))
            self._validate(["swad"], step)

    def _validate(self, names: list[str], step: int) -> list[Tensor]:
        nets = [self._current(name) for name in names]
        fast = [for_inference(net) for net in nets]
        validation = self._score(fast, self._rows["validation"])
        curves = self._score(fast, self._rows["curve"])
        for name, net, logits, curve in zip(names, nets, validation, curves, strict=True):
            if not logits.isfinite().all():
                raise Diverged(f"its outputs were not finite at step {step}")
            accuracy = self._task.selection_score(logits.numpy(), self._labels, self._domains)
            # Of equally good checkpoints the last is kept: it has averaged the most. One from
            # before its averaging starts is no average, and yields to any later one.
            kept = int(self._kept.get(f"step/{name}", 0))
            yields = kept <= (self._averages[name]._start if name in self._averages else 0)
            # Where validation can score nothing, NaN makes all checkpoints equally good.
            if name == "swad" or yields or not accuracy < self._kept_accuracy(name):
                self._choose(name, step, net)
                self._kept[f"logits/{name}/validation"] = logits
                self._kept[f"curve/{name}"] = curve
            self._append(
                f"logits/{name}/validation_curve", torch.tensor(accuracy, dtype=torch.float64)
            )
            each = self._task.by_domain(logits.numpy(), self._labels, self._domains)
            by_domain = torch.tensor(each, dtype=torch.float64)
            self._append(f"logits/{name}/domain_curves", by_domain)
            if len(curve):
                self._append(f"logits/{name}/unseen_curve", curve.clamp(-6e4, 6e4).half())
        return validation

    def _score(self, nets: list[Branch], rows: Rows) -> list[Tensor]:
        with fast_convolutions(self._net, self._batches.device):
            return run_over(nets, self._batches.views[0], rows)

    def _kept_accuracy(self, name: str) -> float:
        logits = self._kept[f"logits/{name}/validation"].numpy()
        return self._task.selection_score(logits, self._labels, self._domains)

    def _current(self, name: str) -> Any:
        if name == "online":
            return self._net
        net = self._averages[name].module
        return refreshed(net, self._batches) if self._refresh else net

    def _choose(self, name: str, step: int, net: Branch) -> None:
        self._kept[f"step/{name}"] = torch.tensor(step)
        self._keep(f"weights/{name}", net.state_dict())

    def _keep(self, prefix: str, weights: Mapping[str, Tensor]) -> None:
        copies = {key: value.detach().to("cpu", copy=True) for key, value in weights.items()}
        self._kept |= prefixed(prefix, copies)

    def _append(self, key: str, value: Tensor) -> None:
        earlier = [self._kept[key]] if key in self._kept else []
        self._kept[key] = torch.cat([*earlier, value[None]])

    @property
    def selected(self) -> dict[str, int]:
        return {name: int(self._kept[f"step/{name}"]) for name in self.names}

    def latest_validation(self) -> dict[str, float]:
        """Each track's accuracy at the latest checkpoint. Retraining has none."""
        curves = {name: self._kept.get(f"logits/{name}/validation_curve") for name in self.names}
        return {name: float(curve[-1]) for name, curve in curves.items() if curve is not None}

    def weights(self, name: str) -> dict[str, Tensor]:
        return under(f"weights/{name}", self._kept)

    def logits(self) -> dict[str, Tensor]:
        """Everything recorded, and the chosen weights' logits on training and unseen rows."""
        result, nets = under("logits", self._kept), []
        for name in self.names:
            net = copy.deepcopy(self._net)
            net.load_state_dict(self.weights(name))
            nets.append(for_inference(net))
        scored = {
            "training": self._score(nets, self._rows["training"]),
            "unseen": self._unseen(nets),
        }
        for part, outputs in scored.items():
            result |= {f"{name}/{part}": o for name, o in zip(self.names, outputs, strict=True)}
        if self._snapshot_steps and self._chosen is None:
            result["taylor"] = self._taylor()
        return result

    def _unseen(self, nets: list[Branch]) -> list[Tensor]:
        """Those of the curve's rows are known from each track's checkpoint, if it was validated."""
        rows, curves = self._rows["unseen"], under("curve", self._kept)
        if curves.keys() != set(self.names):
            return self._score(nets, rows)
        others = np.setdiff1d(rows, self._rows["curve"])
        order = torch.from_numpy(np.argsort(np.r_[self._rows["curve"], others]))
        each = zip(self.names, self._score(nets, others), strict=True)
        return [torch.cat([curves[name], rest])[order] for name, rest in each]

    def _taylor(self) -> Tensor:
        net, device = copy.deepcopy(self._net).eval(), self._batches.device
        # One memory layout, whether or not they came back from a file: it shows in the last bits.
        snapshots = [
            {
                key: value.to(device).contiguous()
                for key, value in under(f"snapshot/{step}", self._kept).items()
            }
            for step in sorted(self._snapshot_steps)
        ]

        def terms(inputs: Tensor) -> Tensor:
            if len(inputs) > 8:  # Three nested backward passes take much memory.
                return torch.cat([terms(part) for part in inputs.split(8)])
            return taylor_terms(lambda w: functional_call(net, dict(w), inputs)[:, 0], snapshots).T

        rows = self._rows["curve" if len(self._rows["curve"]) else "validation"]
        rows = rows[:: max(_TAYLOR_EVERY, -(-len(rows) // _TAYLOR_ROWS))]
        return run_over([terms], self._batches.views[0], rows)[0].T

    def state_dict(self) -> dict[str, Tensor]:
        state = prefixed("kept", self._kept)
        for name, average in self._averages.items():
            state |= prefixed(f"average/{name}", average.state_dict())
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._kept = under("kept", state)
        for name, average in self._averages.items():
            average.load_state_dict(under(f"average/{name}", state))
