"""What a model remembers of its training images, and how strange a new image is beside them.

It keeps centres of clusters of features, each of several images, and no image.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

MAX_CENTRES = 512
_PER_CENTRE = 5
_BEYOND = 1.5
"""The limit of novelty, as a multiple of the validation images' 95th percentile."""


@dataclass(frozen=True, kw_only=True)
class Familiar:
    limit: float
    """An image whose novelty is above it is unfamiliar. It is measured on source images."""


def novelty(features: Tensor, centres: Tensor) -> Tensor:
    """[N] cosine distance to the nearest centre: 0 is the centre itself, and 1 is unrelated."""
    return 1 - (features @ centres.float().T).amax(1)


def centres_of(features: Tensor) -> Tensor:
    """[centre, width], of unit length. A cluster of one or two images is dropped."""
    from sklearn.cluster import KMeans

    count = max(1, min(MAX_CENTRES, len(features) // _PER_CENTRE))
    with warnings.catch_warnings(action="ignore"):  # Copies leave fewer distinct points.
        found = KMeans(count, init="random", max_iter=20, n_init=1, random_state=0).fit_predict(
            features
        )
    sizes = np.bincount(found)
    kept = np.flatnonzero(sizes >= min(3, sizes.max()))
    return F.normalize(torch.stack([features[found == i].mean(0) for i in kept])).half()


def summarise(training: Tensor, validation: Tensor) -> tuple[Tensor, Familiar]:
    """From features [row, width]."""
    centres = centres_of(training)
    return centres, Familiar(limit=_BEYOND * float(novelty(validation, centres).quantile(0.95)))
