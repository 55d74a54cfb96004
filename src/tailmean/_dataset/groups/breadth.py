"""Names that cover too many images to be a patient or an object."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tailmean._core.manifest import Manifest, Rows
from tailmean._dataset.groups.clues import is_named_like_a_patient, may_be_a_group
from tailmean._dataset.names import match_classes

_FEWEST = 5
"""Images of a class or a domain. The default fifth of fewer is not one validation image."""
_SMALL_SHARE = 0.2
"""Of a domain. A larger folder would not fit into the default validation split."""


def swallowed(manifest: Manifest, groups: Rows) -> np.ndarray:
    """Which rows are of a class or a domain that these groups leave without validation images.

    The split never takes a group that holds all of a class's images in a domain.
    """
    cells = manifest.domains * len(manifest.classes) + manifest.labels
    cell_sizes = np.bincount(cells)[cells]
    pairs = groups * (cells.max(initial=0) + 1) + cells
    _, pair_of, pair_sizes = np.unique(pairs, return_inverse=True, return_counts=True)
    can_validate = ~np.isin(groups, groups[pair_sizes[pair_of] == cell_sizes])
    found = np.zeros(len(manifest), bool)
    for column in (manifest.domains, manifest.labels):
        has_none = ~np.isin(column, column[can_validate])
        found |= has_none & (np.bincount(column)[column] >= _FEWEST)
    return found


def whole_domains(manifest: Manifest, names: Sequence[str]) -> np.ndarray:
    """Which rows are of a domain that has one name for all its images, where others have more."""
    distinct = Counter(domain for domain, _ in set(zip(manifest.domains, names, strict=True)))
    if max(distinct.values(), default=1) == 1:
        return np.zeros(len(manifest), bool)
    single = np.isin(manifest.domains, [domain for domain, n in distinct.items() if n == 1])
    return single & (np.bincount(manifest.domains)[manifest.domains] >= _FEWEST)


def categories(manifest: Manifest, folders: Sequence[str]) -> np.ndarray:
    """Which rows are in a folder such as `left` or `camera 2`, which sorts several classes.

    It holds over a third of its domain, which is too much to set aside for validation.
    """
    pairs = list(zip(manifest.domains.tolist(), folders, strict=True))
    sizes = Counter(pairs)
    classes = Counter(pair for pair, _ in set(zip(pairs, manifest.labels.tolist(), strict=True)))
    domain_sizes = np.bincount(manifest.domains)
    found = {
        (domain, name)
        for (domain, name), size in sizes.items()
        if name and classes[domain, name] > 1 and 3 * size > domain_sizes[domain]
        if not (is_named_like_a_patient(name) or re.fullmatch(r"\d{1,3}", name))
    }
    return np.array([pair in found for pair in pairs], bool)


def small_parents(folders: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Of images without labels: each one's folder, if that is small and no class's, or else ""."""
    sizes = Counter(folders)
    names = [folder.rpartition("/")[2] for folder in sizes]
    small = {
        folder
        for folder, name, match in zip(sizes, names, match_classes(names, classes), strict=True)
        if 1 < sizes[folder] <= _SMALL_SHARE * len(folders) and may_be_a_group(name) and match < 0
    }
    return [folder if folder in small else "" for folder in folders]


def small_folders(manifest: Manifest, folders: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Those of each row's folders that hold a few of its domain's images, and no whole class."""
    cells = list(zip(manifest.domains.tolist(), manifest.labels.tolist(), strict=True))
    cell_sizes, domain_sizes = Counter(cells), np.bincount(manifest.domains)
    in_cell = Counter(
        (cell, name) for cell, own in zip(cells, folders, strict=True) for name in set(own)
    )
    sizes: Counter[tuple[int, str]] = Counter()
    for ((domain, _), name), size in in_cell.items():
        sizes[domain, name] += size
    small = {
        (domain, name)
        for (domain, name), size in sizes.items()
        if 1 < size <= _SMALL_SHARE * domain_sizes[domain] and may_be_a_group(name)
    }
    small -= {(cell[0], name) for (cell, name), size in in_cell.items() if size == cell_sizes[cell]}
    return [
        tuple(name for name in own if (domain, name) in small)
        for (domain, _), own in zip(cells, folders, strict=True)
    ]
