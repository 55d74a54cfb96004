"""The labelled images that a model was adapted on, as it keeps them: features, and no picture.

Each round of `adapt` fits on all of them again, so rounds equal one fit on all their labels.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tailmean._core.manifest import Rows
from tailmean._model.ensemble import Ensemble, Outputs, Weights


class Taught(NamedTuple):
    """One row for each image, in the order of the digests."""

    digests: Tensor
    labels: Tensor
    logits: Tensor
    """[image, class] of the networks alone."""
    features: Tensor
    """[image, width]"""

    @classmethod
    def of(cls, ensemble: Ensemble, outputs: Outputs, digests: Rows, labels: Rows) -> "Taught":
        """In the given order, until it is `added_to` a model's."""
        logits = ensemble.unadapted(outputs.votes)
        return cls(torch.tensor(digests), torch.tensor(labels), logits, outputs.features)

    @classmethod
    def kept_by(cls, ensemble: Ensemble) -> "Taught | None":
        if not hasattr(ensemble.memory, "taught_digests"):
            return None
        return cls(*(getattr(ensemble.memory, f"taught_{name}") for name in cls._fields))

    def added_to(self, earlier: "Taught | None") -> "Taught":
        """Each image once. Where both have one, the later label stands."""
        both = self
        if earlier is not None:
            both = Taught(*map(torch.cat, zip(self, earlier, strict=True)))
        firsts = np.unique(both.digests.numpy(), return_index=True)[1]
        return Taught(*(each[firsts] for each in both))

    def as_memory(self) -> Weights:
        return {f"taught_{name}": tensor for name, tensor in self._asdict().items()}
