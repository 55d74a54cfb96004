"""What a model's networks give for N images, and what the whole model makes of that."""

from collections.abc import Sequence
from typing import NamedTuple

from tailmean._core.arrays import Array, library_of
from tailmean._core.logits import Floats
from tailmean._model.card import Card


class FamilyOutputs(NamedTuple):
    members: Array
    """[member, N, class] their logits."""
    features: Array
    """[N, width]"""
    logits: Array
    """[N, class] the combiner's."""


class NetworkOutputs(NamedTuple):
    """No adaptation and no rule changes them."""

    logits: Array
    """[N, class], calibrated."""
    members: Array
    """[N, member, class] the logits of all families' members, on that scale."""
    features: Array
    """[N, width]: each family's, side by side, in the card's order."""
    votes: Array
    """[N, family, class] each family's own logits."""


def mixed(card: Card, families: Sequence[FamilyOutputs]) -> NetworkOutputs:
    xp, calibrated = library_of(families[0].logits), card.calibration.applied
    shares, members, votes = [], [], []
    for each, own in zip(card.families, families, strict=True):
        factor, weight = float(each.factor), float(each.weight)  # NumPy's would widen the logits.
        shares.append(factor * own.logits)
        members.append(calibrated(factor * own.members / weight))
        votes.append(calibrated(shares[-1] / weight))
    return NetworkOutputs(
        logits=calibrated(xp.stack(shares).sum(0)),
        members=xp.concatenate(members).swapaxes(0, 1),
        features=xp.concatenate([own.features for own in families], 1),
        votes=xp.stack(votes, 1),
    )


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
