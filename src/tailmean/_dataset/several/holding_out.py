"""Validation images for several labels, by iterative stratification (Sechidis et al. 2011)."""

from collections import Counter, defaultdict

import numpy as np

from tailmean._core.manifest import ABSENT, PRESENT, Manifest, Rows
from tailmean._dataset.holding_out import shuffled_groups

Cell = tuple[int, int]
"""A domain and a trait."""
_ANY_IMAGE = -1
"""The trait that all images have."""


def hold_out(
    manifest: Manifest, rows: Rows, share: float, rng: np.random.Generator, every_label: bool
) -> Rows:
    """About `share` of each domain and label, in whole groups, leaving each some to train on.

    Each group is decided for the sake of its rarest label. With `every_label`, a label that two
    groups have is on both sides, unless that would take another label's last group.
    """
    groups = shuffled_groups(manifest, rows, rng)
    cells_of = _cells(manifest.labels[rows], manifest.domains[rows].tolist())
    draw = _Draw([Counter(c for i in group for c in cells_of[i]) for group in groups], share, rng)
    sizes = [len(group) for group in groups]

    passed: dict[int, None] = {}
    traits = sorted(draw.groups_with.keys() - {_ANY_IMAGE})
    for trait in sorted(traits, key=lambda trait: len(draw.groups_with[trait])):
        having = draw.groups_with[trait]
        for group in having:
            if group not in passed:
                passed[group] = None
                if draw.brings_closer(group, trait) and draw.brings_closer(group, _ANY_IMAGE):
                    draw.take(group)
        if every_label and draw.left[trait] == len(having):
            for group in sorted(having, key=sizes.__getitem__):
                if draw.take(group):
                    break

    # Images without a label fill each domain's share, and after them those with the commonest.
    for group in [*(g for g in range(len(groups)) if g not in passed), *reversed(passed)]:
        if draw.brings_closer(group, _ANY_IMAGE):
            draw.take(group)
    # Large groups can leave a domain without any. It then gives its smallest.
    for group in sorted(range(len(groups)), key=sizes.__getitem__):
        if not draw.represented.issuperset(draw.domains_of(group)):
            draw.take(group)
    return rows[sorted(position for group in draw.taken for position in groups[group])]


def _cells(labels: Rows, domains: list[int]) -> list[list[Cell]]:
    """Each image's. A trait is to have a label, or to lack one that few are known to lack."""
    lacks = labels == ABSENT
    traits = np.hstack([labels == PRESENT, lacks & (2 * lacks.sum(0) < len(labels))])
    cells = [[(domain, _ANY_IMAGE)] for domain in domains]
    for position, trait in np.argwhere(traits).tolist():
        cells[position].append((domains[position], trait))
    return cells


class _Draw:
    """The groups that are taken so far, and how many images of each cell are still wanted."""

    def __init__(self, counts: list[Counter[Cell]], share: float, rng: np.random.Generator) -> None:
        self._counts = counts
        self._images: Counter[Cell] = Counter()
        self.groups_with: defaultdict[int, list[int]] = defaultdict(list)
        for group, own in enumerate(counts):
            self._images.update(own)
            for trait in self._traits_of(group):
                self.groups_with[trait].append(group)
        # Rounding at random keeps the share even where every cell is tiny.
        self._wanted = {c: int(share * n + rng.random()) for c, n in sorted(self._images.items())}
        self.left = {trait: len(groups) for trait, groups in self.groups_with.items()}
        """By trait, the groups that remain for training."""
        self.taken: set[int] = set()
        self.represented: set[int] = set()

    def _traits_of(self, group: int) -> set[int]:
        return {trait for _, trait in self._counts[group]}

    def domains_of(self, group: int) -> set[int]:
        return {domain for domain, _ in self._counts[group]}

    def brings_closer(self, group: int, trait: int) -> bool:
        own = [
            (self._wanted[cell], n) for cell, n in self._counts[group].items() if cell[1] == trait
        ]
        return sum(abs(wanted) - abs(wanted - n) for wanted, n in own) > 0

    def take(self, group: int) -> bool:
        """Unless it is taken, or is the last to train on of a trait or of a domain."""
        counts, traits = self._counts[group], self._traits_of(group)
        whole = [(domain, _ANY_IMAGE) for domain in self.domains_of(group)]
        is_last = any(self.left[trait] == 1 for trait in traits)
        if group in self.taken or is_last or any(self._images[c] == counts[c] for c in whole):
            return False
        self.taken.add(group)
        self.represented |= self.domains_of(group)
        for trait in traits:
            self.left[trait] -= 1
        for cell, number in counts.items():
            self._images[cell] -= number
            self._wanted[cell] -= number
        return True
