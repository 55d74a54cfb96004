"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from tailmean._core.errors import InputError
from tailmean._core.job import Hyperparameters
from tailmean._core.recipe import Probing, Training
from tailmean._core.tensors import prefixed, under
from tailmean._features.batches import Batches
from tailmean._nets.network import Branch, batchnorms
from tailmean._training.objective import Objective, OwnOptimizers
from tailmean._training.patches import PatchTrainer
from tailmean._training.tracks import Diverged, Tracks

_LOSS_POINTS = 500
"""The curve of the loss has at most so many points, each the mean of some steps."""


class _Compiled:
    """A branch with compiled `features`. `torch.compile(net)` would cover `forward` alone."""

    def __init__(self, net: Branch) -> None:
        self._net = net
        self.features = torch.compile(net.features)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._net.logits(self.features(inputs), inputs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._net, name)


def for_training(net: Branch, training: Training) -> Any:
    """The network as objectives get it."""
    net.train()
    for norm in batchnorms(net):
        norm.train(training.batchnorm != "frozen")
    return _Compiled(net) if training.compile else net


class Trajectory:
    """One network's training. Its `state_dict` at a checkpoint continues it bit for bit."""

    def __init__(
        self,
        net: Branch,
        objective: Objective,
        batches: Batches,
        tracks: Tracks,
        training: Training,
        probing: Probing,
        hyper: Hyperparameters,
        patches: PatchTrainer | None = None,
    ) -> None:
        self.net, self.tracks, self.step = net, tracks, 0
        self._objective, self._batches = objective, batches
        self._training, self._probing, self._hyper = training, probing, hyper
        self._own, self._patches = OwnOptimizers(objective), patches
        self._optimizer = self._new_optimizer()
        self._steps_a_point = -(-training.steps // _LOSS_POINTS)
        # Sums and counts, on the device: reading the loss at each step would stall a GPU.
        points = -(-training.steps // self._steps_a_point)
        self._losses = torch.zeros(2, points, device=batches.device)

    def _new_optimizer(self) -> torch.optim.Adam:
        net = self.net
        probed = self._probing.probe and len(net.stages) > 0
        left_to_us = [p for p in self._objective.parameters() if not self._own.hold(p)]
        groups = (
            ([*net.stages.parameters(), *net.pool.parameters()], 1.0),
            ([*net.head.parameters()], self._probing.head_lr if probed else 1.0),
            (left_to_us, self._objective._lr_factor),
        )
        return torch.optim.Adam(
            [{"params": parameters, "factor": factor} for parameters, factor in groups],
            weight_decay=self._hyper.weight_decay,
            fused=True,
        )

    def run(self, last: int, on_step: Callable[[int], None]) -> Iterator[int]:
        """Train up to step `last`, and yield after each checkpoint."""
        training = self._training
        self.net.dropout.p = self._hyper.dropout
        net = for_training(self.net, training)
        checkpoints = set(training.checkpoint_steps)

        for step in range(self.step + 1, last + 1):
            if step == self._objective._fresh_optimizer_at:
                self._optimizer = self._new_optimizer()
            for group in self._optimizer.param_groups:
                group["lr"] = self._hyper.lr * group["factor"] * lr_share(training, step)

            stored = self._batches.stored_at(step)
            if self._patches is not None:
                self._patches.update(stored, step)
            batch = self._batches.augmented(stored, step)
            loss = self._objective.update(net, batch, step, self._optimizer)
            self._note(loss, step)
            self._optimizer.zero_grad()
            self.tracks.update(step)
            self.step = step
            on_step(step)

            if step in checkpoints:
                if not self._losses.isfinite().all():
                    raise Diverged(f"its loss turned NaN or infinite by step {step}")
                self.tracks.checkpoint(step)
                yield step

    def _note(self, loss: Any, step: int) -> None:
        if not isinstance(loss, Tensor | float) or torch.as_tensor(loss).numel() != 1:
            name = type(self._objective).__name__
            raise InputError(f"{name}.update must return the step's loss, as one number.")
        point = (step - 1) // self._steps_a_point
        self._losses[0, point] += torch.as_tensor(loss).detach().reshape(())
        self._losses[1, point] += 1

    def loss_curve(self) -> Tensor:
        """[point, 2]: a step, and the mean loss of the steps since the point before."""
        sums, counts = self._losses.cpu()
        ends = (torch.arange(1, len(sums) + 1) * self._steps_a_point).clamp(
            max=self._training.steps
        )
        return torch.stack([ends, sums / counts], 1)[(counts > 0) & (ends <= self.step)]

    def state_dict(self) -> dict[str, Tensor]:
        state = {"step": torch.tensor(self.step), "losses": self._losses}
        for name, part in self._parts().items():
            state |= prefixed(name, part.state_dict())
        for index, moments in self._optimizer.state_dict()["state"].items():
            state |= prefixed(f"optimizer/{index}", moments)
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.step = int(state["step"])
        self._losses.copy_(state.get("losses", self._losses))
        for name, part in self._parts().items():
            part.load_state_dict(under(name, state))
        parameters = [p for group in self._optimizer.param_groups for p in group["params"]]
        for key, value in under("optimizer", state).items():
            index, name = key.split("/")
            parameter = parameters[int(index)]
            # The fused step needs moments in their parameter's memory layout.
            like = parameter.new_empty(()) if name == "step" else torch.empty_like(parameter)
            self._optimizer.state[parameter][name] = like.copy_(value)

    def _parts(self) -> dict[str, Any]:
        parts = {
            "net": self.net,
            "objective": self._objective,
            "own": self._own,
            "tracks": self.tracks,
        }
        if self._patches is not None:
            parts |= {"patches": self._patches, "patches_own": OwnOptimizers(self._patches)}
        return parts


def lr_share(training: Training, step: int) -> float:
    share = min(1.0, step / (training.warmup + 1))
    if training.schedule == "cosine":
        share *= (1 + math.cos(math.pi * (step - 1) / training.steps)) / 2
    return share
