"""What every objective is, ours or a user's: a module from a batch to a loss."""

from typing import Self

import torch.nn.functional as F
from torch import Tensor, nn

from tailmean._core.recipe import Losses, Training
from tailmean._features.batches import Batch
from tailmean._nets.compact import as_floats
from tailmean._nets.network import Branch


class Objective(nn.Module):
    """The loss of one training step. Subclass it, and override `forward`.

    Each member makes its own instance, without arguments. Its parameters are trained with the
    network, and they and its buffers are kept when a run resumes. It knows of no optimizer and of
    no average.

    Attributes
    ----------
    compares_domains : bool, default False
        If true, data with a single source domain is refused.

    Examples
    --------
    >>> class WorstDomain(tailmean.Objective):
    ...     compares_domains = True
    ...
    ...     def forward(self, net, batch, step):
    ...         return self.risks(net(batch.inputs), batch).max()
    >>> tailmean.benchmark("sites/", objectives=["erm", WorstDomain])
    """

    compares_domains = False

    _needs_features = _needs_pretrained = _needs_two_images = False
    _fresh_optimizer_at: int | None = None
    _lr_factor = 1.0
    _settings: Losses
    _training: Training

    def setup(self, net: Branch, example: Tensor, domains: int) -> None:
        """Called before the first step, to make parameters or buffers whose shapes depend on the
        network, on one `example` input [1, ...] or on the number of source domains."""

    def forward(self, net: Branch, batch: Batch, step: int) -> Tensor:
        """One number. `net(batch.inputs)` is `net.classify(net.features(batch.inputs))`."""
        return self.risks(net(batch.inputs), batch).mean()

    def risks(self, logits: Tensor, batch: Batch) -> Tensor:
        """[domain] mean cross-entropy of logits [image, class], with the run's label smoothing."""
        return self._losses(logits, batch.labels).view(len(batch.domains), -1).mean(1)

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothing = self._training.label_smoothing
        return F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

    def _begin(
        self, settings: Losses, training: Training, net: Branch, example: Tensor, domains: int
    ) -> Self:
        self._settings, self._training = settings, training
        self.setup(net, as_floats(example), domains)
        return self.to(example.device)
