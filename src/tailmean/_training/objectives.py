"""Objectives: modules from a batch to a loss. None of them knows of an optimizer or an average."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tailmean._core.recipe import Recipe
from tailmean._features.batches import Batch
from tailmean._nets.network import Branch

NEED_SEVERAL_DOMAINS = ("coral", "irm", "vrex", "groupdro", "mixup")


class Erm(nn.Module):
    fresh_optimizer_at: int | None = None
    lr_factor = 1.0
    """Of the objective's own parameters."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        return self.risks(net(batch.inputs), batch).mean()

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothing = self.recipe.losses.label_smoothing
        return F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

    def risks(self, logits: Tensor, batch: Batch) -> Tensor:
        """[domain]"""
        return self.losses(logits, batch.labels).view(len(batch.domains), -1).mean(1)


class Coral(Erm):
    """Sun and Saenko 2016."""

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        features = net.features(batch.inputs)
        with torch.autocast(features.device.type, enabled=False):
            gap = coral_gap(features.float().view(len(batch.domains), -1, features.shape[1]))
        return (
            self.risks(net.classify(features), batch).mean() + self.recipe.losses.coral_weight * gap
        )


def coral_gap(features: Tensor) -> Tensor:
    """Mean squared gaps of means and covariances over the pairs in [domain, image, width]."""
    means = features.mean(1)
    centred = features - means[:, None]
    covariances = centred.transpose(1, 2) @ centred / (features.shape[1] - 1)
    # The mean squared gap over all pairs is twice the unbiased variance.
    return 2 * (_variance(means) + _variance(covariances))


def _variance(values: Tensor) -> Tensor:
    return (values - values.mean(0)).square().mean() * len(values) / (len(values) - 1)


class _Annealed(Erm):
    """The penalty has weight 1 for a tenth of the steps. Adam's moments do not survive the jump."""

    fresh_optimizer_at: int

    def __init__(self, recipe: Recipe, weight: float) -> None:
        super().__init__(recipe)
        self.weight, self.fresh_optimizer_at = weight, recipe.training.steps // 10 + 1

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        logits = net(batch.inputs)
        weight = self.weight if step >= self.fresh_optimizer_at else 1.0
        return self.risks(logits, batch).mean() + weight * self.penalty(logits, batch)

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        raise NotImplementedError


class Irm(_Annealed):
    """Arjovsky et al. 2019, estimated from two halves of each domain as DomainBed does."""

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        # The derivative of the loss of (scale * logits) at scale 1, in closed form.
        smoothing, classes = self.recipe.losses.label_smoothing, logits.shape[1]
        hit = batch.labels[:, None] == torch.arange(classes, device=logits.device)
        target = hit * (1 - smoothing) + smoothing / classes
        derivatives = ((logits.softmax(1) - target) * logits).sum(1).view(len(batch.domains), -1)
        return (derivatives[:, ::2].mean(1) * derivatives[:, 1::2].mean(1)).mean()


class Vrex(_Annealed):
    """Krueger et al. 2021."""

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.risks(logits, batch).var(correction=0)


class GroupDro(Erm):
    """Sagawa et al. 2020."""

    log_weights: Tensor

    def __init__(self, recipe: Recipe, domains: int) -> None:
        super().__init__(recipe)
        self.register_buffer("log_weights", torch.zeros(domains))

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        risks = self.risks(net(batch.inputs), batch)
        self.log_weights.index_add_(
            0, batch.domains, risks.detach(), alpha=self.recipe.losses.groupdro_eta
        )
        return (self.log_weights[batch.domains].softmax(0) * risks).sum()


class Mixup(Erm):
    """Each domain with the next in a random cycle. Behind a trunk, its outputs are mixed."""

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        count, alpha = len(batch.domains), torch.tensor(self.recipe.losses.mixup_alpha)
        inputs = batch.inputs.float().unflatten(0, (count, -1))
        labels = batch.labels.view(count, -1)
        cycle = torch.randperm(count).tolist()
        pairs = list(zip(cycle, cycle[1:] + cycle[:1], strict=True))
        shares = torch.distributions.Beta(alpha, alpha).sample((count,)).tolist()
        mixed = [inputs[b].lerp(inputs[a], s) for (a, b), s in zip(pairs, shares, strict=True)]
        losses = [
            s * self.losses(logits, labels[a]) + (1 - s) * self.losses(logits, labels[b])
            for (a, b), s, logits in zip(
                pairs, shares, net(torch.cat(mixed)).chunk(count), strict=True
            )
        ]
        return torch.cat(losses).mean()


class Miro(Erm):
    """Cha et al. 2022: each stage stays near the pretrained network's, as far as it is sure."""

    lr_factor = 10.0
    _FLOOR = 1e-5

    def __init__(self, recipe: Recipe, net: Branch, example: Tensor) -> None:
        super().__init__(recipe)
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
            loss = loss + self.recipe.losses.miro_weight * penalty
        return loss


class Distil(Erm):
    """Match a teacher's softened probabilities (Hinton et al. 2015)."""

    _TEMPERATURE = 2.0

    def __init__(self, recipe: Recipe, teacher: Callable[[Batch], Tensor]) -> None:
        super().__init__(recipe)
        self._teacher = teacher

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        with torch.no_grad():
            target = (self._teacher(batch) / self._TEMPERATURE).softmax(1)
        return F.cross_entropy(net(batch.inputs) / self._TEMPERATURE, target) * self._TEMPERATURE**2


def make_objective(name: str, recipe: Recipe, net: Branch, example: Tensor, domains: int) -> Erm:
    makers: dict[str, Callable[[], Erm]] = {
        "erm": lambda: Erm(recipe),
        "coral": lambda: Coral(recipe),
        "irm": lambda: Irm(recipe, recipe.losses.irm_weight),
        "vrex": lambda: Vrex(recipe, recipe.losses.vrex_weight),
        "groupdro": lambda: GroupDro(recipe, domains),
        "mixup": lambda: Mixup(recipe),
        "miro": lambda: Miro(recipe, net, example),
    }
    return makers[name]().to(example.device)
