"""The objective of a saved member that goes on learning at a new site."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from tailmean._features.batches import Batch
from tailmean._nets.kernels.fused import lerp_all_
from tailmean._nets.network import Branch
from tailmean._training.objective import Objective

_HALF_HEARD_AT = 5
"""A class with this many labels competes for half of its share of the loss."""


class Pulled(Objective):
    """After each step, the weights go the share `pull` of the way back to where they began.

    `counts` [class] are the site's labels. A network learns a few images by heart, while all the
    others push their class down. So the fewer labels a class has, the less it competes in the loss
    (as in Menon et al. 2021), and one without any takes no part.
    """

    offsets: Tensor
    classes: Tensor

    def __init__(self, counts: Tensor, pull: float) -> None:
        super().__init__()
        self._pull = pull
        known = counts[counts > 0]
        self.register_buffer("classes", counts.nonzero()[:, 0], persistent=False)
        self.register_buffer("offsets", (known / (known + _HALF_HEARD_AT)).log(), persistent=False)

    def setup(self, net: Branch, example: Tensor, domains: int) -> None:
        self._weights = [weight.detach() for weight in net.parameters()]
        self._start = [weight.clone() for weight in self._weights]

    def risks(self, logits: Tensor, batch: Batch) -> Tensor:
        """The site is the first domain of every batch."""
        size = len(logits) // len(batch.domains)
        places = torch.searchsorted(self.classes, batch.labels[:size])
        at_site = self._losses(logits[:size, self.classes] + self.offsets, places)
        others = self._losses(logits[size:], batch.labels[size:])
        return torch.cat([at_site, others]).view(-1, size).mean(1)

    def update(self, net: Branch, batch: Batch, step: int, optimizer: Optimizer) -> Tensor:
        loss = super().update(net, batch, step, optimizer)
        lerp_all_(self._weights, self._start, self._pull)
        return loss
