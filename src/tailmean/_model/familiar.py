"""What a model remembers of its training images, and how strange a new image is beside them.

It keeps centres of clusters of features, each of several images, and no image.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailmean._core.arrays import Array, library_of
from tailmean._core.logits import Floats

MAX_CENTRES = 512
_PER_CENTRE = 5
_BEYOND = 1.5
"""The limit of novelty, as a multiple of the validation images' 95th percentile."""


@dataclass(frozen=True, kw_only=True)
class Familiar:
    limit: float
    """An image whose novelty is above it is unfamiliar. It is measured on source images."""


@dataclass(frozen=True, kw_only=True)
class Centres:
    """Each array is float16 [centre, the lead family's width]."""

    training: Floats
    taught: Floats | None = None
    """Of the labelled images that the model was adapted on."""

    @property
    def width(self) -> int:
        return self.training.shape[1]

    def novelty(self, features: Array) -> Array:
        """[N] cosine distance to the nearest centre: 0 is the centre itself, and 1 is unrelated.

        `features` [N, width] start with the lead family's.
        """
        xp = library_of(features)
        return 1 - xp.amax(features[:, : self.width] @ xp.asarray(self._all).T, axis=1)

    @cached_property
    def _all(self) -> Floats:
        both = [each for each in (self.training, self.taught) if each is not None]
        return np.concatenate(both, dtype=np.float32)


def centres_of(features: Floats) -> Floats:
    """[centre, width], of unit length. A cluster of one or two images is dropped."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    count = max(1, min(MAX_CENTRES, len(features) // _PER_CENTRE))
    clustering = KMeans(count, init="random", max_iter=20, n_init=1, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # Copies leave fewer distinct points.
        found = clustering.fit_predict(features.astype(np.float64))
    sizes = np.bincount(found)
    kept = np.flatnonzero(sizes >= min(3, sizes.max()))
    return normalize(np.stack([features[found == i].mean(0) for i in kept])).astype(np.float16)


def summarise(training: Floats, validation: Floats) -> tuple[Centres, Familiar]:
    """From features [row, width]."""
    centres = Centres(training=centres_of(training))
    return centres, Familiar(limit=_BEYOND * float(np.quantile(centres.novelty(validation), 0.95)))
