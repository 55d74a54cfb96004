"""What `trunk_precision=auto` stands for, with this backbone, this device and these images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tailmean._features.pixels import Pictures
from tailmean._nets.build import Backbone
from tailmean._nets.fast import fast_trunk, faster_precisions

_MOST_ERROR = 0.25
"""How far rounding may move an image's features, as a share of how far the images lie apart."""


@torch.no_grad()
def with_chosen_precision(backbone: Backbone, pictures: Pictures, device: torch.device) -> Backbone:
    """The fastest on this device that stays close to float32 on a few of the images."""
    chosen = "float32"
    if candidates := faster_precisions(backbone.trunk, device):
        pixels = pictures.sample()
        with torch.random.fork_rng(devices=[]):
            branch = backbone.branch(1, 0, device)

        def features(precision: str) -> Tensor:
            trunk = fast_trunk(backbone.trunk, precision, device)
            return F.normalize(branch.features(trunk(pixels)))

        exact = features("float32")
        limit = _MOST_ERROR * (exact - exact.mean(0)).norm(dim=1).median()
        close = (p for p in candidates if (features(p) - exact).norm(dim=1).median() <= limit)
        chosen = next(close, chosen)
    return backbone.in_precision(chosen)
