"""The labelled images that a model was adapted on, as it keeps them: features, and no picture.

Each round of `adapt` fits on all of them again, so rounds equal one fit on all their labels.
"""

from dataclasses import dataclass

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import UNKNOWN, Rows
from tailmean._model.outputs import Outputs


@dataclass(frozen=True, kw_only=True)
class Taught:
    """One row for each image, in the order of the digests."""

    digests: Rows
    labels: Rows
    logits: Floats
    """[image, class] of the networks alone."""
    features: Floats
    """[image, width]"""

    @classmethod
    def of(cls, outputs: Outputs, digests: Rows, labels: Rows) -> "Taught":
        """In the given order, until it is `added_to` a model's."""
        logits, features = outputs.unadapted, outputs.features
        return cls(digests=digests, labels=labels, logits=logits, features=features)

    def added_to(self, earlier: "Taught | None") -> "Taught":
        """Each image once. Where both have one, the later label stands."""
        both = vars(self)
        if earlier is not None:
            both = {name: np.concatenate([both[name], old]) for name, old in vars(earlier).items()}
        both = both | {"labels": completed(both["labels"][::-1], both["digests"][::-1])[::-1]}
        firsts = np.unique(both["digests"], return_index=True)[1]
        return Taught(**{name: array[firsts] for name, array in both.items()})


def completed(labels: Rows, digests: Rows) -> Rows:
    """Where a row leaves a label unknown, it takes what an earlier row of that image has said."""
    labels, last = labels.copy(), dict[int, int]()
    for row, digest in enumerate(digests.tolist()):
        if digest in last:
            labels[row] = np.where(labels[row] == UNKNOWN, labels[last[digest]], labels[row])
        last[digest] = row
    return labels
