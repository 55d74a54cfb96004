"""A random forest, an SVM and a logistic regression as tensors, so that no pickle is saved.

Each maps features [N, width] to logits [N, class].
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Fitted(nn.Module):
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)


class Forest(_Fitted):
    """The nodes of all trees in one table. A leaf is its own child."""

    roots: Tensor
    feature: Tensor
    threshold: Tensor
    successors: Tensor
    """[node, 2]"""
    shares: Tensor
    """[node, class]"""

    def forward(self, x: Tensor) -> Tensor:
        node = self.roots.expand(len(x), -1)
        while True:
            right = x.float().gather(1, self.feature[node]) > self.threshold[node]
            following = self.successors[node, right.long()]
            if torch.equal(following, node):
                return self.shares[node].mean(1).clamp(min=1e-6).log()
            node = following


class Logistic(_Fitted):
    weight: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.float(), self.weight, self.bias)


class Svm(_Fitted):
    """One against one with an RBF kernel. A class scores its margin over its closest rival."""

    projection: Tensor
    """To the principal components, scaled so that the kernel is exp(-distance^2)."""
    offset: Tensor
    support: Tensor
    dual: Tensor
    """[support vector, rival]: zero for its own class."""
    counts: Tensor
    """Support vectors per class."""
    intercept: Tensor
    """[class, rival], and large where there is no such pair."""
    sharpness: Tensor

    def forward(self, x: Tensor) -> Tensor:
        points = F.linear(x.float(), self.projection, self.offset)
        counts = self.counts.tolist()
        kernels = torch.exp(-torch.cdist(points, self.support).square()).split(counts, 1)
        duals = self.dual.split(counts)
        pull = torch.stack([k @ d for k, d in zip(kernels, duals, strict=True)], dim=1)
        return (pull - pull.transpose(1, 2) + self.intercept).amin(2) * self.sharpness


KINDS: dict[str, type[_Fitted]] = {"forest": Forest, "svm": Svm, "logistic": Logistic}
