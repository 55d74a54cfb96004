"""What every objective is, ours or a user's: a loss for each batch, and perhaps its own step."""

import io
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from tailmean._core.errors import InputError
from tailmean._core.recipe import Training
from tailmean._features.batches import Batch
from tailmean._nets.compact import as_floats
from tailmean._nets.kernels.convolutions import fast_convolutions
from tailmean._nets.kernels.precision import step_precision
from tailmean._nets.network import Branch
from tailmean._task.on_tensors import known_share
from tailmean._task.one_class import ONE_CLASS
from tailmean._task.task import Task


class Objective(nn.Module):
    """The loss of one training step. Subclass it, and override `forward`, or `update` too.

    Pass the class or an instance. Each member trains an instance of its own. Its parameters are
    trained with the network. They, its buffers, and the optimizers and schedulers that are its
    attributes are kept when a run resumes. It knows of no average.

    Attributes
    ----------
    compares_domains : bool, default False
        If true, data with a single source domain is refused.

    Examples
    --------
    >>> class WorstDomain(tailmean.Objective):
    ...     compares_domains = True
    ...
    ...     def __init__(self, share=0.5):
    ...         super().__init__()
    ...         self.share = share
    ...
    ...     def forward(self, net, batch, step):
    ...         risks = self.risks(net(batch.inputs), batch)
    ...         return risks.mean().lerp(risks.max(), self.share)
    >>> tailmean.benchmark("sites/", objectives=["erm", WorstDomain(share=0.8)])
    """

    compares_domains = False

    _needs_features = _needs_pretrained = _needs_two_images = False
    _fresh_optimizer_at: int | None = None
    _lr_factor = 1.0
    _task: Task = ONE_CLASS
    _training = Training(precision="float32")
    _device = torch.device("cpu")
    _kernels: AbstractContextManager[Any] = nullcontext()

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """An instance remembers its arguments, which are part of its run's identity."""
        instance = super().__new__(cls)
        vars(instance)["_arguments"] = arguments, keywords
        return instance

    def setup(self, net: Branch, example: Tensor, domains: int) -> None:
        """Called before the first step, to make parameters, buffers or optimizers that depend on
        the network, on one `example` input [1, ...] or on the number of source domains."""

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        """One number. `net(batch.inputs)` is `net.classify(net.features(batch.inputs))`."""
        return self.risks(net(batch.inputs), batch).mean()

    def update(self, net: Branch, batch: Batch, step: int, optimizer: Optimizer) -> Tensor:
        """Take one training step, and return its loss.

        `optimizer` is the run's Adam, with this step's learning rate and no gradients yet. It
        holds the network's parameters, and those of the objective that no optimizer of its own
        holds. `self(net, batch, step)` runs `forward` in the run's precision.
        """
        loss = self(net, batch, step)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise InputError(
                f"{type(self).__name__}.forward must return one number, as a tensor that "
                "depends on the network. Take a mean, and do not call item() or detach()."
            )
        loss.backward()
        optimizer.step()
        return loss

    def risks(self, logits: Tensor, batch: Batch) -> Tensor:
        """[domain] mean cross-entropy of logits [image, class], with the run's label smoothing.

        With several labels it is their sum, in which a domain's known ones stand for all.
        """
        domains = len(batch.domains)
        means = self._losses(logits, batch.labels).view(domains, -1).mean(1)
        return means / known_share(batch.labels, domains)

    def __call__(self, *arguments: Any, **more: Any) -> Any:
        with step_precision(self._training.precision, self._device), self._kernels:
            return super().__call__(*arguments, **more)

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self._task.on_tensors.losses(logits, labels, self._training.label_smoothing)

    def _begin(
        self, task: Task, training: Training, net: Branch, example: Tensor, domains: int
    ) -> Self:
        self._task, self._training, self._device = task, training, example.device
        self._kernels = nullcontext() if training.compile else fast_convolutions(net, self._device)
        self.setup(net, as_floats(example), domains)
        return self.to(self._device)


class OwnOptimizers:
    """The optimizers and schedulers that an objective holds, also in lists or dictionaries."""

    def __init__(self, objective: nn.Module) -> None:
        self._found: dict[str, Any] = {}
        for name, value in vars(objective).items():
            inside: Any = [("", value)]
            if isinstance(value, dict):
                inside = value.items()
            elif isinstance(value, list | tuple):
                inside = enumerate(value)
            for key, each in inside:
                if isinstance(each, Optimizer | LRScheduler):
                    self._found[f"{name}.{key}"] = each

    def hold(self, parameter: Tensor) -> bool:
        optimizers = (each for each in self._found.values() if isinstance(each, Optimizer))
        groups = (group for each in optimizers for group in each.param_groups)
        return any(parameter is own for group in groups for own in group["params"])

    def state_dict(self) -> dict[str, Tensor]:
        """As bytes, since such a state also holds numbers and lists."""
        state = {}
        for name, each in self._found.items():
            content = io.BytesIO()
            torch.save(each.state_dict(), content)
            state[name] = torch.frombuffer(bytearray(content.getvalue()), dtype=torch.uint8)
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if late := sorted(state.keys() - self._found.keys()):
            raise InputError(
                f"Make the objective's '{late[0].strip('.')}' in setup, so that it resumes."
            )
        for name, content in state.items():
            saved = torch.load(io.BytesIO(content.numpy().tobytes()), "cpu", weights_only=True)
            self._found[name].load_state_dict(saved)
