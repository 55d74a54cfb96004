"""From pairs of rows that belong together to one number for each group."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import scipy  # Its parts load on first use, which keeps predict quick to start.

from tailmean._core.manifest import Rows
from tailmean._dataset.names import name_key


def merge_groups(size: int, *keyings: Iterable[Hashable]) -> Rows:
    """One number per row, shared by rows that any chain of equal, non-empty keys connects.

    Groups are numbered from 0 in order of their first row.
    """
    links: list[tuple[int, int]] = []
    for keys in keyings:
        first: dict[Hashable, int] = {}
        links += [(row, first.setdefault(key, row)) for row, key in enumerate(keys) if key]
    return connected(size, np.array(links, int).reshape(-1, 2))


def join_names(names: Sequence[str], others: Sequence[str]) -> list[str]:
    """Each row's group, where rows with the same name or the same other name are together.

    A group keeps the first of its `names`, or else of its `others`. Rows with neither have "".
    """
    if not (any(names) and any(others)):
        return list(names if any(names) else others)
    keys = {name: name_key(name) for name in {*names, *others}}
    numbers = merge_groups(len(names), map(keys.get, names), map(keys.get, others)).tolist()
    titles: dict[int, str] = {}
    taken = set()
    for column in (names, others):
        for number, name in zip(numbers, column, strict=True):
            if name and number not in titles:
                # Lesion 3 is not patient 3.
                titles[number] = f"{name} ({number})" if keys[name] in taken else name
                taken.add(keys[name])
    return [titles.get(number, "") for number in numbers]


def group_numbers(names: Sequence[str]) -> Rows:
    """One for each name, and for each row without one. It spares importing SciPy's graphs."""
    firsts: dict[str, int] = {}
    numbers = [firsts.setdefault(name, row) if name else row for row, name in enumerate(names)]
    return np.array(numbers, dtype=np.int64)


def connected(size: int, links: Rows) -> Rows:
    graph = scipy.sparse.coo_array((np.ones(len(links)), links.T), (size, size))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.int64)
