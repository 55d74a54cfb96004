"""The linear probe that members start from, so that no random head distorts good features."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tailmean._core.manifest import Rows

# For features of unit variance, strongest first.
PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
SINGLE_SOURCE_PENALTY = 0.1
_MAX_HELD_OUT = 4
_NEARLY = 0.01


def fit_probe(
    features: Tensor,
    labels: Rows,
    domains: Rows,
    classes: int,
    penalty: float,
    *,
    class_balanced: bool = False,
) -> tuple[Tensor, Tensor, float]:
    """The weight, the bias and the penalty used. Every domain counts equally."""
    mean = features.mean(0)
    scale = (features - mean).square().mean().sqrt().clamp(min=1e-12)
    x, y = (features - mean) / scale, torch.from_numpy(labels)
    cells = domains * classes + labels
    shares = 1 / np.bincount(cells)[cells] if class_balanced else np.ones(len(labels))
    importance = torch.from_numpy(shares / np.bincount(domains, shares)[domains]).float()
    penalty = penalty or _choose_penalty(x, y, domains, importance, classes)
    solution = _solve(x, y, importance, penalty, x.new_zeros(classes, x.shape[1] + 1))
    weight = solution[:, :-1] / scale
    return weight, solution[:, -1] - weight @ mean, penalty


def _choose_penalty(x: Tensor, y: Tensor, domains: Rows, importance: Tensor, classes: int) -> float:
    """By accuracy on a source domain that the probe did not see. Validation images of the same
    domains would choose too little."""
    present = np.unique(domains)
    if len(present) < 2:
        return SINGLE_SOURCE_PENALTY * min(1.0, 10 / classes)
    # Each class has 1/classes of the gradient, so the same penalty binds harder with more.
    penalties = [penalty * min(1.0, 10 / classes) for penalty in PENALTIES]
    accuracy = np.zeros(len(penalties))
    for part in range(min(len(present), _MAX_HELD_OUT)):
        out = torch.from_numpy(np.isin(domains, present[part::_MAX_HELD_OUT]))
        solution = x.new_zeros(classes, x.shape[1] + 1)
        for i, penalty in enumerate(penalties):
            solution = _solve(x[~out], y[~out], importance[~out], penalty, solution)
            right = F.linear(x[out], solution[:, :-1], solution[:, -1]).argmax(1) == y[out]
            accuracy[i] += float((right * importance[out]).sum())
    # The strongest that is nearly best: tuning makes up for a stiff probe, not for a loose one.
    return penalties[int((accuracy >= accuracy.max() - _NEARLY * len(present)).argmax())]


@torch.enable_grad()
def _solve(x: Tensor, y: Tensor, importance: Tensor, penalty: float, start: Tensor) -> Tensor:
    """Logistic regression: [class, width + 1], the bias last."""
    solution = start.clone().requires_grad_()
    importance = importance / importance.sum()
    optimizer = torch.optim.LBFGS(
        [solution], max_iter=60, history_size=10, tolerance_change=1e-6,
        line_search_fn="strong_wolfe",
    )  # fmt: skip

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = F.linear(x, solution[:, :-1], solution[:, -1])
        value = F.cross_entropy(logits, y, reduction="none") @ importance
        value = value + penalty / 2 * solution[:, :-1].square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return solution.detach()
