"""Which families of a model are tuned at a site, which stay as they are, and which go."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._model.card import Card
from tailmean._model.ensemble import Ensemble
from tailmean._model.outputs import Outputs
from tailmean._scoring.adaptation import Correction, cross_validated, from_labels
from tailmean._scoring.merit import Answers, merit_of


def own_logits(card: Card, seen: Outputs, number: int) -> Floats:
    """Of one family, before its factor and the temperature. Several labels keep their offsets."""
    return seen.votes[:, number] * _scale(card, number)


def _scale(card: Card, number: int) -> float:
    """Of a family's own logits against its vote, which is calibrated as a lesson needs it."""
    family = card.families[number]
    return family.weight * card.temperature / family.factor


class Mixture:
    """Of the families `kept`, by their numbers in the old model, those in `tuned` train.

    Any other would take most of the time, and gets a ridge regression on its own features. It may
    hold the lead back, so it is kept only if the two together do better on the site's held-out
    labels than the lead alone. There a ridge regression stands in for the lead's training.
    """

    def __init__(self, old: Ensemble, seen: Outputs, labels: Rows, groups: Rows) -> None:
        """`seen` is what the old model makes of the site's labelled images."""
        card, numbers = old.card, range(len(old.card.families))
        widths = [family.member[0].head.in_features for family in old.networks.families]
        self._features = np.split(seen.features, np.cumsum(widths)[:-1], axis=1)
        self._votes, self._labels = seen.votes.swapaxes(0, 1), labels
        self._scales = [_scale(card, i) for i in numbers]
        self._held_out = []
        for votes, features, scale in zip(self._votes, self._features, self._scales, strict=True):
            found = cross_validated(votes, features, labels, groups)
            self._held_out.append(scale * (votes if found is None else found))

        def loss(logits: Floats) -> float:
            return merit_of(old.task, [Answers(logits, labels)]).loss

        shares = [f.factor * each for f, each in zip(card.families, self._held_out, strict=True)]
        to_beat = min(loss(own_logits(card, seen, 0)), loss(shares[0]))
        self.tuned = [i for i in numbers if not i or card.families[i].architecture.tuned_blocks > 0]
        self.kept = [i for i in numbers if i in self.tuned or loss(shares[0] + shares[i]) < to_beat]
        self.card = _card_of(card, self.kept)

    def correction(self) -> Correction:
        """For the new model: the ridge regressions of the families that are not tuned."""
        weights = []
        bias: Floats = np.zeros(len(self.card.classes), np.float32)
        for i, family in zip(self.kept, self.card.families, strict=True):
            weight = np.zeros((len(bias), self._features[i].shape[1]), np.float32)
            if i not in self.tuned:
                share = float(family.factor / self.card.temperature * self._scales[i])
                lesson = from_labels(self._votes[i], self._features[i], self._labels)
                weight, bias = share * lesson.weight, bias + share * lesson.bias
            weights.append(weight)
        return Correction(weight=np.concatenate(weights, axis=1), bias=bias)

    def held_out(self, tuned: Mapping[int, Floats]) -> Floats:
        """The new model's held-out logits, from those of the `tuned` families."""
        card, shares = self.card, []
        for i, family in zip(self.kept, card.families, strict=True):
            if i in self.tuned:
                vote = card.calibration.applied(tuned[i] * (family.factor / family.weight))
                shares.append(family.weight * vote)
            else:
                shares.append(self._held_out[i] * (family.factor / card.temperature))
        return np.sum(shares, axis=0)


def _card_of(card: Card, kept: list[int]) -> Card:
    """The members are now averages, and any other combiner was fitted to, or chosen for, others."""
    families = [card.families[i] for i in kept]
    total = sum(family.weight for family in families)
    return replace(
        card,
        families=[replace(f, weight=f.weight / total, factor=f.factor / total) for f in families],
        combiner="eoa",
        temperature=card.temperature if card.combiner == "eoa" else 1.0,
    )
