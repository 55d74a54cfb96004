"""The one training loop."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from tailmean._core.hardware import step_precision
from tailmean._core.job import Hyperparameters
from tailmean._core.recipe import Recipe
from tailmean._features.batches import Batches
from tailmean._nets.network import Branch, batchnorms
from tailmean._nets.winograd import fast_gradients
from tailmean._store.atomic import prefixed, under
from tailmean._training.objectives import Erm
from tailmean._training.tracks import Diverged, Tracks


class _Compiled:
    """What objectives call on a branch. `torch.compile(net)` would cover `forward` alone."""

    def __init__(self, net: Branch) -> None:
        self.features, self.classify = torch.compile(net.features), net.classify

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.classify(self.features(inputs))


class Trajectory:
    """One network's training. Its `state_dict` at a checkpoint continues it bit for bit."""

    def __init__(
        self,
        net: Branch,
        objective: Erm,
        batches: Batches,
        tracks: Tracks,
        recipe: Recipe,
        hyper: Hyperparameters,
    ) -> None:
        self.net, self.tracks, self.step = net, tracks, 0
        self._objective, self._batches = objective, batches
        self._recipe, self._hyper = recipe, hyper
        self._optimizer = self._new_optimizer()

    def _new_optimizer(self) -> torch.optim.Adam:
        net = self.net
        probed = self._recipe.probing.probe and len(net.stages) > 0
        groups = (
            ([*net.stages.parameters(), *net.pool.parameters()], 1.0),
            ([*net.head.parameters()], self._recipe.probing.head_lr if probed else 1.0),
            ([*self._objective.parameters()], self._objective.lr_factor),
        )
        return torch.optim.Adam(
            [{"params": parameters, "factor": factor} for parameters, factor in groups],
            weight_decay=self._hyper.weight_decay,
            fused=True,
        )

    def run(self, last: int, on_step: Callable[[int], None]) -> Iterator[int]:
        """Train up to step `last`, and yield after each checkpoint."""
        net, recipe, device = self.net, self._recipe, self._batches.device
        net.dropout.p = self._hyper.dropout
        net.train()
        for norm in batchnorms(net):
            norm.train(recipe.training.batchnorm != "frozen")
        forward: Any = _Compiled(net) if recipe.training.compile else net
        gradients = nullcontext() if recipe.training.compile else fast_gradients(net, device)
        checkpoints = set(recipe.training.checkpoint_steps)
        # Summed on the device and read at checkpoints: reading it each step would stall a GPU.
        total = torch.zeros((), device=device)

        for step in range(self.step + 1, last + 1):
            if step == self._objective.fresh_optimizer_at:
                self._optimizer = self._new_optimizer()
            for group in self._optimizer.param_groups:
                group["lr"] = self._hyper.lr * group["factor"] * lr_share(recipe, step)

            batch = self._batches.at(step)
            with step_precision(recipe.training.precision, device), gradients:
                loss = self._objective(forward, batch, step)
            loss.backward()
            self._optimizer.step()
            self._optimizer.zero_grad()
            total += loss.detach()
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


def lr_share(recipe: Recipe, step: int) -> float:
    if recipe.training.schedule == "cosine":
        return (1 + math.cos(math.pi * (step - 1) / recipe.training.steps)) / 2
    return 1.0
