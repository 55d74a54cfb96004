"""Every method. The plan, the results, the report and the saved model all read this table.

A combiner goes from logits [member, row, class] to logits [row, class], and the same one serves
results, prediction and ONNX.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from tailmean._jobs.classical import Classical
from tailmean._jobs.huge_cnn import HugeCnn
from tailmean._jobs.job import Job
from tailmean._jobs.soup import Soup
from tailmean._jobs.student import Student
from tailmean._methods.stacker import Stacker
from tailmean._task.on_tensors import OnTensors
from tailmean._task.task import Task
from tailmean._training.averagers import AVERAGERS

Formula = Callable[[OnTensors, Tensor], Tensor]


def mean_logits(task: OnTensors, logits: Tensor) -> Tensor:
    """Eq. 2 of the Ensemble of Averages, before its softmax."""
    return logits.mean(0)


def mean_probabilities(task: OnTensors, logits: Tensor) -> Tensor:
    return task.logits_of(task.probabilities(logits).mean(0))


def vote(task: OnTensors, logits: Tensor) -> Tensor:
    """The mean probability, worth less than one vote, breaks ties."""
    votes = task.votes(logits).sum(0) + 0.5 * task.probabilities(logits).mean(0)
    return task.logits_of(votes, logits.shape[0] + 0.5)


class _Formula(nn.Module):
    def __init__(self, task: OnTensors, formula: Formula) -> None:
        super().__init__()
        self._task, self._formula = task, formula

    def forward(self, logits: Tensor) -> Tensor:
        return self._formula(self._task, logits)


@dataclass(frozen=True)
class Method:
    """How one row of the results is made from finished jobs."""

    meaning: str
    track: str | None
    """Which of a job's tracks it reads. None is all of them."""
    takes: Literal["all", "each", "best"] = "all"
    """The members together, the mean score of each alone, or the best on validation."""
    formula: Formula = mean_logits
    learner: Callable[[OnTensors, int, int], Stacker] | None = None
    """In place of a formula: made for (task, members, classes), and fitted on validation."""
    job: type[Job] | None = None
    """The job that it reads in place of the members."""
    always: bool = False
    savable: bool = False
    """Whether `combiner` may name it."""

    def combiner(self, members: int, classes: int, task: Task) -> nn.Module:
        if not self.learner:
            return _Formula(task.on_tensors, self.formula)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self.learner(task.on_tensors, members, classes)


_saved = partial(Method, savable=True)
_ONE_LAYER, _TWO_LAYERS = (partial(Stacker, hidden=hidden) for hidden in (False, True))

# The second paper's members are plain networks, so its methods read the online track.
METHODS = {
    "online": Method("one plain model", "online", "each", always=True),
    "sma": Method("one model with its weights averaged along training", "sma", "each", always=True),
    "ensemble": Method("the plain models together", "online", always=True),
    "eoa": _saved("the averaged models together", "sma", always=True),
    **{name: Method(averager.meaning, name, "each") for name, averager in AVERAGERS.items()},
    "soup": Method("one model with the members' mean weights", "sma", job=Soup),
    "distilled": Method("one student of the ensemble", "sma", job=Student),
    "mean_member": Method("the plain members' mean score", "online", "each"),
    "best_member": _saved("the plain member that is best on validation", "online", "best"),
    "ena": _saved("the plain members' mean probabilities", "online", "all", mean_probabilities),
    "enm": _saved("a one-layer meta-learner over them", "online", learner=_ONE_LAYER),
    "enm2": _saved("a two-layer one", "online", learner=_TWO_LAYERS),
    "vote": _saved("the averaged models' majority", "sma", "all", vote),
    "ent": _saved(
        "a forest, an SVM and a logistic regression", None, "all", mean_probabilities, job=Classical
    ),
    "hcnn": _saved("one CNN as large as all members", "online", job=HugeCnn),
}
