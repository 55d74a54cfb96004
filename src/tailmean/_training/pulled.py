"""The objective of a saved member that goes on learning at a new site."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from tailmean._core.manifest import ABSENT, PRESENT, UNKNOWN, Rows
from tailmean._features.batches import Batch
from tailmean._nets.kernels.fused import lerp_all_
from tailmean._nets.network import Branch
from tailmean._training.objective import Objective

_HALF_HEARD_AT = 5
"""A class with this many labels competes for half of its share of the loss."""


class _Pulling(Objective):
    """After each step, the weights go the share `pull` of the way back to where they began.

    The site is the first domain of every batch.
    """

    def __init__(self, pull: float) -> None:
        super().__init__()
        self._pull = pull

    def setup(self, net: Branch, example: Tensor, domains: int) -> None:
        self._weights = [weight.detach() for weight in net.parameters()]
        self._start = [weight.clone() for weight in self._weights]

    def update(self, net: Branch, batch: Batch, step: int, optimizer: Optimizer) -> Tensor:
        loss = super().update(net, batch, step, optimizer)
        lerp_all_(self._weights, self._start, self._pull)
        return loss


class Pulled(_Pulling):
    """`counts` [class] are the site's labels.

    A network learns a few images by heart, while all the others push their class down. So the fewer
    labels a class has, the less it competes in the loss (as in Menon et al. 2021), and one without
    any takes no part.
    """

    offsets: Tensor
    classes: Tensor

    def __init__(self, counts: Tensor, pull: float) -> None:
        super().__init__(pull)
        self.register_buffer("classes", counts.nonzero()[:, 0], persistent=False)
        self.register_buffer("offsets", _heard(counts[counts > 0]), persistent=False)

    def risks(self, logits: Tensor, batch: Batch) -> Tensor:
        size = len(logits) // len(batch.domains)
        places = torch.searchsorted(self.classes, batch.labels[:size])
        at_site = self._losses(logits[:size, self.classes] + self.offsets, places)
        others = self._losses(logits[size:], batch.labels[size:])
        return torch.cat([at_site, others]).view(-1, size).mean(1)


class PulledLabels(_Pulling):
    """Each of several labels is as two classes of `Pulled`: so many images `have` and `lack` it."""

    offsets: Tensor
    taught: Tensor

    def __init__(self, have: Tensor, lack: Tensor, pull: float) -> None:
        super().__init__(pull)
        taught = (have > 0) & (lack > 0)
        offsets = torch.where(taught, _heard(have) - _heard(lack), 0)
        self.register_buffer("taught", taught, persistent=False)
        self.register_buffer("offsets", offsets, persistent=False)

    def risks(self, logits: Tensor, batch: Batch) -> Tensor:
        size = len(logits) // len(batch.domains)
        at_site = batch.labels[:size].where(self.taught, UNKNOWN)
        labels = torch.cat([at_site, batch.labels[size:]])
        shifted = torch.cat([logits[:size] + self.offsets, logits[size:]])
        return super().risks(shifted, replace(batch, labels=labels))


def _heard(counts: Tensor) -> Tensor:
    return (counts / (counts + _HALF_HEARD_AT)).log()


def pulled_for(labels: Rows, classes: int, pull: float) -> Objective:
    """For a site with these labels."""
    if labels.ndim == 1:
        return Pulled(torch.from_numpy(np.bincount(labels, minlength=classes)), pull)
    have, lack = (torch.from_numpy((labels == truth).sum(0)) for truth in (PRESENT, ABSENT))
    return PulledLabels(have, lack, pull)
