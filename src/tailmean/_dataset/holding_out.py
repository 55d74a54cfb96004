"""Validation images for data in which each image has one class."""

from collections import Counter, defaultdict

import numpy as np

from tailmean._core.manifest import Manifest, Rows


def shuffled_groups(manifest: Manifest, rows: Rows, rng: np.random.Generator) -> list[list[int]]:
    """Each as positions in `rows`."""
    # In the order of their first rows: group numbers also depend on the domains left out.
    members: defaultdict[int, list[int]] = defaultdict(list)
    for position, group in enumerate(manifest.groups[rows].tolist()):
        members[group].append(position)
    groups = list(members.values())
    return [groups[i] for i in rng.permutation(len(groups))]


def hold_out(
    manifest: Manifest, rows: Rows, share: float, rng: np.random.Generator, every_class: bool
) -> Rows:
    """About `share` of each domain and class, in whole groups, leaving each some to train on."""
    domains = manifest.domains[rows].tolist()
    cells = list(zip(domains, manifest.labels[rows].tolist(), strict=True))
    groups = shuffled_groups(manifest, rows, rng)

    left = Counter(cells)
    # By name, so that grades are split as they would be without their order.
    in_turn = sorted(left, key=lambda cell: (cell[0], manifest.classes[cell[1]]))
    # Rounding the running total keeps the share even where every class is tiny.
    totals = np.round(share * np.cumsum([left[cell] for cell in in_turn]))
    wanted = dict(zip(in_turn, np.diff(totals, prepend=0).tolist(), strict=True))
    held: list[int] = []
    represented: set[int] = set()
    classes_owed = {label for (_, label), count in wanted.items() if count and every_class}

    def take(group: list[int], *, only_if_wanted: bool) -> None:
        counts = Counter(cells[position] for position in group).items()
        closer = sum(abs(wanted[cell]) - abs(wanted[cell] - n) for cell, n in counts) > 0
        if (closer or not only_if_wanted) and all(left[cell] > n for cell, n in counts):
            held.extend(group)
            for cell, n in counts:
                left[cell] -= n
                wanted[cell] -= n
                represented.add(cell[0])
                classes_owed.discard(cell[1])

    for group in groups:
        take(group, only_if_wanted=True)
    # Large groups can leave a domain without any. It then gives its smallest.
    for group in sorted(groups, key=len):
        if any(domains[position] not in represented for position in group):
            take(group, only_if_wanted=False)
    for group in sorted(groups, key=len):  # Likewise a class.
        if any(cells[position][1] in classes_owed for position in group):
            take(group, only_if_wanted=False)
    return rows[sorted(held)]
