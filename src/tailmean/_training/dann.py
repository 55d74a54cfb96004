"""Domain-adversarial training (Ganin et al. 2016)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from tailmean._features.batches import Batch
from tailmean._nets.network import Branch
from tailmean._training.objective import Objective

_WIDTH = 256


class Dann(Objective):
    """A discriminator learns to tell the domains from the features, and the network to stop it."""

    compares_domains = _needs_features = True

    def __init__(self, dann_weight: float = 1.0, dann_lr: float = 1e-3) -> None:
        super().__init__()
        self._weight = dann_weight
        self._lr = dann_lr

    def setup(self, net: Branch, example: Tensor, domains: int) -> None:
        self.discriminator = nn.Sequential(
            nn.Linear(net.head.in_features, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, domains)
        )
        # With less momentum than usual, as DomainBed has it: the opponent keeps moving.
        self.own_optimizer = torch.optim.Adam(
            self.discriminator.parameters(), self._lr, betas=(0.5, 0.9)
        )

    def forward(self, net: Branch, batch: Batch, step: int) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """The loss of the classes, and that of the domains."""
        features = net.features(batch.inputs)
        domains = batch.domains.repeat_interleave(len(features) // len(batch.domains))
        told = F.cross_entropy(self.discriminator(features).float(), domains)
        return self.risks(net.classify(features), batch).mean(), told

    def update(self, net: Branch, batch: Batch, step: int, optimizer: Optimizer) -> Tensor:
        risk, told = self(net, batch, step)
        self.own_optimizer.zero_grad()
        told.backward(inputs=list(self.discriminator.parameters()), retain_graph=True)
        trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
        (risk - self._weight * told).backward(inputs=trained)
        self.own_optimizer.step()
        optimizer.step()
        return risk
