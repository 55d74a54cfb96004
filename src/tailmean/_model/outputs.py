"""What a model's networks give for N images, and what the whole model makes of that."""

from typing import NamedTuple

from tailmean._core.arrays import Array
from tailmean._core.logits import Floats


class NetworkOutputs(NamedTuple):
    """No adaptation and no rule changes them."""

    logits: Array
    """[N, class], calibrated."""
    members: Array
    """[N, member, class] the logits of all families' members."""
    features: Array
    """[N, width]: each family's, side by side, in the card's order."""
    votes: Array
    """[N, family, class] each family's own logits."""


class Outputs(NamedTuple):
    """All that a model has to say. `features` and `votes` are those of its networks."""

    logits: Floats
    """[N, class], calibrated and adapted."""
    agreement: Floats
    """[N] the share of members whose own answer is the ensemble's."""
    novelty: Floats
    """[N], or NaN where the model has no summary of its training images."""
    features: Floats
    votes: Floats
    unadapted: Floats
    """[N, class] the logits of the networks alone."""
