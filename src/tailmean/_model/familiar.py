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
_USUAL_SITE = 1.9
"""A site whose median novelty is over this multiple of the usual one gets no estimate."""
_ENOUGH_IMAGES = 100


@dataclass(frozen=True, kw_only=True)
class Familiar:
    """Levels of novelty, all measured on source images."""

    usual: float
    """The median of images that are like the training images."""
    limit: float
    """An image above it is unfamiliar."""
    estimates: bool
    """Whether the confidences were calibrated on enough images to estimate an accuracy."""

    def doubt(self, novelties: np.ndarray) -> str | None:
        """Why the accuracy on these images cannot be estimated without labels, if it cannot."""
        if len(novelties) < _ENOUGH_IMAGES:
            return f"there are fewer than {_ENOUGH_IMAGES} images"
        if np.median(novelties) > _USUAL_SITE * self.usual:
            return "these images are too unlike those that the model was trained on"
        if not self.estimates:
            return "the model is adapted, or was calibrated on too few images"
        return None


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


def widened(centres: Tensor, features: Tensor) -> Tensor:
    """With a new site's. Past twice the limit, those of earlier sites make room."""
    both = torch.cat([centres, centres_of(features)])
    return torch.cat([both[:MAX_CENTRES], both[MAX_CENTRES:][-MAX_CENTRES:]])


def summarise(training: Tensor, validation: Tensor, calibrated_on: int) -> tuple[Tensor, Familiar]:
    """From features [row, width]."""
    centres = centres_of(training)
    known = novelty(validation, centres)
    limit = _BEYOND * float(known.quantile(0.95))
    familiar = Familiar(
        usual=float(known.median()), limit=limit, estimates=calibrated_on >= _ENOUGH_IMAGES // 2
    )
    return centres, familiar
