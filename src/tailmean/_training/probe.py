"""The linear probe that members start from, so that no random head distorts good features."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tailmean._core.manifest import Rows
from tailmean._task.on_tensors import known_share
from tailmean._task.task import Task

# For features of unit variance, strongest first.
PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
SINGLE_SOURCE_PENALTY = 0.1
_MAX_HELD_OUT = 4
ROWS_TO_CHOOSE = 25_000
"""Choosing a penalty takes two dozen fits."""
_NEARLY = 0.01
_PRIOR_PENALTY = 0.002
_RIDGE_PENALTY = 2.0
"""Far more than validation would choose. At unseen sites, 1 to 3 did best."""
_SMOOTHING = 0.1


def fit_probe(
    task: Task,
    features: Tensor,
    labels: Rows,
    domains: Rows,
    classes: int,
    penalty: float,
    *,
    class_balanced: bool = False,
    prior: Tensor | None = None,
) -> tuple[Tensor, Tensor, float]:
    """The weight, the bias and the penalty used. Every domain counts equally.

    The penalty holds the weight near a multiple of `prior` [class, width], or else near zero. That
    multiple is learned too, so a prior that says nothing does no harm.
    """
    mean = features.mean(0)
    scale = (features - mean).square().mean().sqrt().clamp(min=1e-12)
    x, y = (features - mean) / scale, torch.from_numpy(labels)
    importance = _importance(task, labels, domains, class_balanced)
    if prior is not None:
        prior = task.on_tensors.relative(prior)
        prior = prior / (x @ prior.T).std().clamp(min=1e-12)
    if not penalty:
        some = slice(None, None, -(-len(x) // ROWS_TO_CHOOSE))
        shares = _importance(task, labels[some], domains[some], class_balanced)
        penalty = _choose_penalty(task, x[some], y[some], domains[some], shares, classes, prior)
    weight, bias = _solve(task, x, y, importance, penalty, _start(x, classes, prior), prior)
    return weight / scale, bias - weight / scale @ mean, penalty


def fit_ridge(
    task: Task,
    features: Tensor,
    labels: Rows,
    domains: Rows,
    classes: int,
    *,
    class_balanced: bool = False,
) -> tuple[Tensor, Tensor]:
    """The weight and the bias of a sum of ridge regressions, one on each part of `features`
    [row, part, width]. Its logits are as loud as those of a network with smoothed labels."""
    importance = _importance(task, labels, domains, class_balanced).double()
    importance /= importance.sum()
    targets = task.on_tensors.contrasts(torch.from_numpy(labels), classes, importance, domains)
    # More classes need more of the faint directions.
    penalty = min(_RIDGE_PENALTY, 10 / task.rivals(classes))
    weights = []
    for part in features.unbind(1):
        x = part.double() - importance @ part.double()
        scale = (importance @ x.square()).sqrt().clamp(min=1e-6)
        x /= scale
        weighted = x.T * importance
        moments = weighted @ x + penalty * torch.eye(x.shape[1])
        weights.append(torch.linalg.solve(moments, weighted @ targets).T / scale)
    weight = torch.cat(weights, 1).float()
    logits = features.flatten(1) @ weight.T
    bias = -importance.float() @ logits
    gain = task.on_tensors.gain(logits + bias, _SMOOTHING)
    return gain[..., None] * weight, gain * bias


def _importance(task: Task, labels: Rows, domains: Rows, class_balanced: bool) -> Tensor:
    """[row] It sums to one in each domain of which anything is known."""
    shares = task.known(labels).astype(float)
    if class_balanced:
        for domain in np.unique(domains):
            shares[domains == domain] = task.row_balance(labels[domains == domain])
    return torch.from_numpy(shares / np.bincount(domains, shares).clip(min=1e-12)[domains]).float()


def _start(x: Tensor, classes: int, prior: Tensor | None) -> Tensor:
    """[class, width + 1]: the weight and the bias. With a prior, a last row holds its multiple."""
    rows = classes if prior is None else classes + 1
    return x.new_zeros(rows, x.shape[1] + 1)


def _choose_penalty(
    task: Task,
    x: Tensor,
    y: Tensor,
    domains: Rows,
    importance: Tensor,
    classes: int,
    prior: Tensor | None,
) -> float:
    """By the score on a source domain that the probe did not see. Validation images of the same
    domains would choose too little."""
    present = np.unique(domains[importance.numpy() > 0])
    # Each class has 1/rivals of the gradient, so the same penalty binds harder with more.
    share = min(1.0, 10 / task.rivals(classes))
    if len(present) < 2:
        return SINGLE_SOURCE_PENALTY * share
    offered = PENALTIES if prior is None else (30.0, 10.0, 3.0, *PENALTIES)
    penalties = [penalty * share for penalty in offered]
    scores = np.zeros(len(penalties))
    for part in range(min(len(present), _MAX_HELD_OUT)):
        out = torch.from_numpy(np.isin(domains, present[part::_MAX_HELD_OUT]))
        solution = _start(x, classes, prior)
        for i, penalty in enumerate(penalties):
            layer = _solve(task, x[~out], y[~out], importance[~out], penalty, solution, prior)
            known = y[out], importance[out], domains[out.numpy()]
            scores[i] += task.on_tensors.held_out_score(F.linear(x[out], *layer), *known)
    # The strongest that is nearly best: tuning makes up for a stiff probe, not for a loose one.
    return penalties[np.flatnonzero(scores >= scores.max() - _NEARLY * len(present))[0]]


@torch.enable_grad()
def _solve(
    task: Task,
    x: Tensor,
    y: Tensor,
    importance: Tensor,
    penalty: float,
    solution: Tensor,
    prior: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Logistic regression's weight and bias. It starts from `solution`, and updates it."""
    solution.requires_grad_()
    importance = importance / importance.sum() / known_share(y)
    optimizer = torch.optim.LBFGS(
        [solution],
        max_iter=60,
        history_size=10,
        tolerance_change=1e-6,
        line_search_fn="strong_wolfe",
    )
    own = slice(None if prior is None else -1)

    def layer() -> tuple[Tensor, Tensor]:
        weight = solution[own, :-1]
        if prior is not None:
            weight = weight + solution[-1, 0] * prior
        return weight, solution[own, -1]

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = task.on_tensors.losses(F.linear(x, *layer()), y) @ importance
        value = value + penalty / 2 * solution[own, :-1].square().sum()
        if prior is not None:  # Where the prior is always right, its multiple would have no end.
            value = value + _PRIOR_PENALTY / 2 * solution[-1, 0].square()
        value.backward()
        return value

    optimizer.step(loss)
    weight, bias = layer()
    return weight.detach().clone(), bias.detach().clone()
