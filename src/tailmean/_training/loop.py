"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from tailmean._core.errors import InputError
from tailmean._core.job import Hyperparameters
from tailmean._core.recipe import Probing, Training
from tailmean._core.tensors import prefixed, under
from tailmean._features.batches import Batch, Batches
from tailmean._nets.kernels.convolutions import fast_convolutions
from tailmean._nets.kernels.precision import step_precision
from tailmean._nets.network import Branch, batchnorms
from tailmean._training.objective import Objective
from tailmean._training.tracks import Diverged, Tracks


class _Compiled:
    """What objectives call on a branch. `torch.compile(net)` would cover `forward` alone."""

    def __init__(self, net: Branch) -> None:
        self.features, self.classify = torch.compile(net.features), net.classify
        self._logits = net.logits

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._logits(self.features(inputs), inputs)


def step_function(
    net: Branch, objective: Objective, training: Training, device: torch.device
) -> Callable[[Batch, int], Tensor]:
    """From a batch and its step to the loss, with the gradients in place."""
    net.train()
    for norm in batchnorms(net):
        norm.train(training.batchnorm != "frozen")
    forward: Any = _Compiled(net) if training.compile else net
    kernels = nullcontext() if training.compile else fast_convolutions(net, device)

    def backward(batch: Batch, step: int) -> Tensor:
        with step_precision(training.precision, device), kernels:
            loss = objective(forward, batch, step)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise InputError(
                f"{type(objective).__name__}.forward must return one number, as a tensor that "
                "depends on the network. Take a mean, and do not call item() or detach()."
            )
        loss.backward()
        return loss.detach().reshape(())

    return backward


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
    ) -> None:
        self.net, self.tracks, self.step = net, tracks, 0
        self._objective, self._batches = objective, batches
        self._training, self._probing, self._hyper = training, probing, hyper
        self._optimizer = self._new_optimizer()

    def _new_optimizer(self) -> torch.optim.Adam:
        net = self.net
        probed = self._probing.probe and len(net.stages) > 0
        groups = (
            ([*net.stages.parameters(), *net.pool.parameters()], 1.0),
            ([*net.head.parameters()], self._probing.head_lr if probed else 1.0),
            ([*self._objective.parameters()], self._objective._lr_factor),
        )
        return torch.optim.Adam(
            [{"params": parameters, "factor": factor} for parameters, factor in groups],
            weight_decay=self._hyper.weight_decay,
            fused=True,
        )

    def run(self, last: int, on_step: Callable[[int], None]) -> Iterator[int]:
        """Train up to step `last`, and yield after each checkpoint."""
        training, device = self._training, self._batches.device
        self.net.dropout.p = self._hyper.dropout
        backward = step_function(self.net, self._objective, training, device)
        checkpoints = set(training.checkpoint_steps)
        # Summed on the device and read at checkpoints: reading it each step would stall a GPU.
        total = torch.zeros((), device=device)

        for step in range(self.step + 1, last + 1):
            if step == self._objective._fresh_optimizer_at:
                self._optimizer = self._new_optimizer()
            for group in self._optimizer.param_groups:
                group["lr"] = self._hyper.lr * group["factor"] * lr_share(training, step)

            total += backward(self._batches.at(step), step)
            self._optimizer.step()
            self._optimizer.zero_grad()
            self.tracks.update(step)
            self.step = step
            on_step(step)

            if step in checkpoints:
                if not total.isfinite():
                    raise Diverged(f"its loss turned NaN or infinite by step {step}")
                self.tracks.checkpoint(step)
                yield step

    def state_dict(self) -> dict[str, Tensor]:
        state = {"step": torch.tensor(self.step)}
        for name, part in self._parts().items():
            state |= prefixed(name, part.state_dict())
        for index, moments in self._optimizer.state_dict()["state"].items():
            state |= prefixed(f"optimizer/{index}", moments)
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.step = int(state["step"])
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
        return {"net": self.net, "objective": self._objective, "tracks": self.tracks}


def lr_share(training: Training, step: int) -> float:
    share = min(1.0, step / (training.warmup + 1))
    if training.schedule == "cosine":
        share *= (1 + math.cos(math.pi * (step - 1) / training.steps)) / 2
    return share
