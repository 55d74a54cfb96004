"""What a promise about one class counts in a sample: its images, or its whole groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tailmean._core.arguments import Per
from tailmean._core.manifest import Rows
from tailmean._model.flagging import highest
from tailmean._site.audit import Sample
from tailmean._task.positive import Positive


@dataclass(frozen=True, kw_only=True)
class Cases:
    """Each array but `places` is [case]."""

    per: Per
    places: Rows
    """[image] its case."""
    positive: NDArray[np.bool_]
    """Any of its images is."""
    unsure: NDArray[np.bool_]
    """None is, but for one that is unknown."""
    groups: Rows
    """Cases of one group are not independent. Two patients are one where they share a picture."""

    @classmethod
    def of(cls, sample: Sample, sought: Positive, per: Per) -> Self:
        places = np.arange(len(sample))
        if per == "group":
            named = sample.groups if sample.named is None else sample.named
            places = np.unique(named, return_inverse=True)[1]
        positive = highest(sought.holds_for(sample.labels), places)
        return cls(
            per=per,
            places=places,
            positive=positive,
            unsure=highest(sought.is_unknown(sample.labels), places) & ~positive,
            groups=highest(sample.groups, places),
        )

    def __len__(self) -> int:
        return len(self.groups)

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """[case] the highest of its images' `values`, which for truths is whether any holds."""
        return highest(values, self.places)
