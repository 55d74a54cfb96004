"""The built-in objectives that are a loss alone, and the table of all."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailmean._features.batches import Batch
from tailmean._features.cache import to_device
from tailmean._nets.network import Branch
from tailmean._training.dann import Dann
from tailmean._training.fish import Fish
from tailmean._training.objective import Objective
from tailmean._training.sam import Sam


class Coral(Objective):
    """Sun and Saenko 2016."""

    compares_domains = _needs_features = _needs_two_images = True

    def __init__(self, coral_weight: float = 1.0) -> None:
        super().__init__()
        self._weight = coral_weight

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        features = net.features(batch.inputs)
        with torch.autocast(features.device.type, enabled=False):
            gap = coral_gap(features.float().view(len(batch.domains), -1, features.shape[1]))
        return self.risks(net.classify(features), batch).mean() + self._weight * gap


def coral_gap(features: Tensor) -> Tensor:
    """Mean squared gaps of means and covariances over the pairs in [domain, image, width]."""
    means = features.mean(1)
    centred = features - means[:, None]
    covariances = centred.transpose(1, 2) @ centred / (features.shape[1] - 1)
    # The mean squared gap over all pairs is twice the unbiased variance.
    return 2 * (_variance(means) + _variance(covariances))


def _variance(values: Tensor) -> Tensor:
    return (values - values.mean(0)).square().mean() * len(values) / (len(values) - 1)


class _Annealed(Objective):
    """The penalty has weight 1 for a tenth of the steps. Adam's moments do not survive the jump."""

    compares_domains = True
    _fresh_optimizer_at: int
    _weight: float

    def setup(self, net: Branch, example: Tensor, domains: int) -> None:
        self._fresh_optimizer_at = self._training.steps // 10 + 1

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        logits = net(batch.inputs)
        risk, penalty = self.risks(logits, batch).mean(), self.penalty(logits, batch)
        return risk + (self._weight if step >= self._fresh_optimizer_at else 1.0) * penalty

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        raise NotImplementedError


class Irm(_Annealed):
    """Arjovsky et al. 2019, estimated from two halves of each domain as DomainBed does."""

    _needs_two_images = True

    def __init__(self, irm_weight: float = 100.0) -> None:
        super().__init__()
        self._weight = irm_weight

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        # The derivative of the loss of (scale * logits) at scale 1, in closed form.
        slopes = self._task.on_tensors.slopes(logits, batch.labels, self._training.label_smoothing)
        derivatives = (slopes * logits).sum(1).view(len(batch.domains), -1)
        halves = derivatives[:, ::2].mean(1) * derivatives[:, 1::2].mean(1)
        return halves.mean()


class Vrex(_Annealed):
    """Krueger et al. 2021."""

    def __init__(self, vrex_weight: float = 10.0) -> None:
        super().__init__()
        self._weight = vrex_weight

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.risks(logits, batch).var(correction=0)


class GroupDro(Objective):
    """Sagawa et al. 2020."""

    compares_domains = True
    log_weights: Tensor

    def __init__(self, groupdro_eta: float = 0.01) -> None:
        super().__init__()
        self._eta = groupdro_eta

    def setup(self, net: Branch, example: Tensor, domains: int) -> None:
        self.register_buffer("log_weights", torch.zeros(domains))

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        risks = self.risks(net(batch.inputs), batch)
        self.log_weights.index_add_(0, batch.domains, risks.detach(), alpha=self._eta)
        return (self.log_weights[batch.domains].softmax(0) * risks).sum()


class Mixup(Objective):
    """Each domain with the next in a random cycle. Behind a trunk, its outputs are mixed."""

    compares_domains = True

    def __init__(self, mixup_alpha: float = 0.2) -> None:
        super().__init__()
        self._alpha = mixup_alpha

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        count, alpha = len(batch.domains), torch.tensor(self._alpha)
        inputs = batch.inputs.float().unflatten(0, (count, -1))
        labels = batch.labels.unflatten(0, (count, -1))
        cycle = torch.randperm(count).tolist()
        pairs = list(zip(cycle, cycle[1:] + cycle[:1], strict=True))
        shares = torch.distributions.Beta(alpha, alpha).sample((count,)).tolist()
        mixed = [inputs[b].lerp(inputs[a], s) for (a, b), s in zip(pairs, shares, strict=True)]
        losses = [
            s * self._losses(logits, labels[a]) + (1 - s) * self._losses(logits, labels[b])
            for (a, b), s, logits in zip(
                pairs, shares, net(torch.cat(mixed)).chunk(count), strict=True
            )
        ]
        return torch.cat(losses).mean()


class Miro(Objective):
    """Cha et al. 2022: each stage stays near the pretrained network's, as far as it is sure."""

    _needs_features = _needs_pretrained = True
    _lr_factor = 10.0
    _FLOOR = 1e-5

    def __init__(self, miro_weight: float = 0.01) -> None:
        super().__init__()
        self._weight = miro_weight

    def setup(self, net: Branch, example: Tensor, domains: int) -> None:
        # In a tuple, so that it is neither trained nor saved.
        self._pretrained = (copy.deepcopy(net).eval().requires_grad_(False),)
        start = float(torch.tensor(0.1 - self._FLOOR).expm1().log())
        self.raw_variances = nn.ParameterList(
            torch.full((f.shape[1], 1, 1) if f.ndim == 4 else (f.shape[-1],), start)
            for f in self._reference(example)
        )

    @torch.no_grad()
    def _reference(self, inputs: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        self._pretrained[0].features(inputs, outputs)
        return outputs

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        outputs: list[Tensor] = []
        loss = self.risks(net.classify(net.features(batch.inputs, outputs)), batch).mean()
        for f, f0, raw in zip(
            outputs, self._reference(batch.inputs), self.raw_variances, strict=True
        ):
            variance = F.softplus(raw) + self._FLOOR
            penalty = ((f.float() - f0).square() / variance + variance.log()).mean() / 2
            loss = loss + self._weight * penalty
        return loss


class Distil(Objective):
    """Match the softened mean logits of teachers (Hinton et al. 2015).

    The teachers are networks that see the student's inputs, or else logits [manifest row, class].
    """

    _TEMPERATURE = 2.0

    def __init__(self, teachers: Sequence[nn.Module] | Tensor) -> None:
        super().__init__()
        self._teachers = teachers

    @torch.no_grad()
    def _taught(self, batch: Batch) -> Tensor:
        if isinstance(self._teachers, Tensor):
            return to_device(self._teachers[batch.rows], batch.inputs.device)
        return torch.stack([teacher(batch.inputs) for teacher in self._teachers]).mean(0)

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        taught = self._taught(batch) / self._TEMPERATURE
        loss = self._task.on_tensors.taught_loss(net(batch.inputs) / self._TEMPERATURE, taught)
        return loss * self._TEMPERATURE**2


OBJECTIVES: dict[str, type[Objective]] = {
    "erm": Objective,
    "coral": Coral,
    "irm": Irm,
    "vrex": Vrex,
    "groupdro": GroupDro,
    "mixup": Mixup,
    "miro": Miro,
    "dann": Dann,
    "fish": Fish,
    "sam": Sam,
}
