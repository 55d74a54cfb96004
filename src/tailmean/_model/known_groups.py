"""The patients or objects that a model has learned from, which it knows by digests of their ids.

An id is the same patient wherever it turns up, unless it is a count such as `7` or `P012`, which
any site may give out anew. Counts are the same patients at a site of the same name, or where they
keep their classes. So the digest of a count is also kept with its site, and with its classes.

The salt makes the digests of two models unrelated, and rules out tables made beforehand. It has to
be in the model, so whoever holds that can still try one id after another.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from tailmean._core.manifest import Manifest, Rows, short_digests
from tailmean._core.salting import as_number, salt_of, salted
from tailmean._dataset.names import name_key
from tailmean._task.table import task_of

_COUNT_DIGITS = 4
_RELABELLED = 0.1
"""The share of returning patients who may have none of their earlier classes."""
_LEVEL = 0.05


@dataclass(frozen=True, kw_only=True)
class KnownGroups:
    """All but the salt are sorted digests."""

    salt: Rows
    trained: Rows
    """The ids of its training groups, with each count joined to its site and to its classes."""
    sites: Rows
    """The sources whose ids are counts."""
    taught: Rows
    """The ids of the groups that it was adapted on."""


def of_training(manifest: Manifest, rows: Rows, classes: Sequence[str]) -> KnownGroups | None:
    """The named groups of these rows, if they have any. `classes` are the model's."""
    ids = _ids(manifest)
    named = [row for row in rows.tolist() if ids[row]]
    if not named:
        return None
    salt = salt_of(short_digests(manifest.digests[row] for row in rows))
    digests = _digests((ids[row] for row in named), salt)
    # A lone domain is named after its folder, as another site's may be.
    names = manifest.domain_names if len(manifest.domain_names) > 1 else [""]
    sites = _digests(names, salt)
    kept, counting = set(), set()
    for row, own in zip(named, task_of(manifest).classes_of(manifest.labels[named]), strict=True):
        digest, site = digests[ids[row]], sites[names[manifest.domains[row]]]
        if _is_count(ids[row]):
            kept.add(_joined(digest, site))
            kept |= {_joined(digest, site, classes.index(manifest.classes[i])) for i in own}
            counting.add(site)
        else:
            kept.add(digest)
    return KnownGroups(salt=salt, trained=_sorted(kept), sites=_sorted(counting), taught=_sorted())


def with_taught(groups: KnownGroups | None, ids: Sequence[str], files: Rows) -> KnownGroups:
    """Once the model is adapted on these groups. `files` are its images' digests."""
    if groups is None:
        none = _sorted()
        groups = KnownGroups(salt=salt_of(files), trained=none, sites=none, taught=none)
    added = _sorted(_digests(filter(None, ids), groups.salt).values())
    return replace(groups, taught=np.union1d(groups.taught, added))


def known_by_id(groups: KnownGroups | None, ids: Sequence[str]) -> NDArray[np.bool_]:
    """Which ids are of a group that it was adapted on, or was trained on and is no count."""
    if groups is None or not (kept := {*groups.taught, *groups.trained}):
        return np.zeros(len(ids), bool)
    digests = _digests(filter(None, ids), groups.salt)
    return np.array([digests.get(each) in kept for each in ids], bool)


def known_rows(groups: KnownGroups | None, manifest: Manifest, labels: Rows) -> NDArray[np.bool_]:
    """[row] whether the model learned from its group. `labels` are the model's, or -1."""
    ids = _ids(manifest)
    known = known_by_id(groups, ids)
    if manifest.group_names and list(manifest.group_names) != ids:  # As `adapt` was given them.
        known |= known_by_id(groups, manifest.group_names)
    if groups is None or not (sites := groups.sites.tolist()):
        return known
    salt, kept = groups.salt, set(groups.trained.tolist())
    digests = _digests(filter(_is_count, ids), salt)
    own_sites = _digests(manifest.domain_names, salt)
    classes = task_of(manifest).classes_of(labels)
    for domain in manifest.domain_names:
        rows = [row for row in manifest.rows_of(domain).tolist() if ids[row] in digests]
        has: defaultdict[int, set[int]] = defaultdict(set)
        for row in rows:
            if classes[row]:
                has[digests[ids[row]]].update(classes[row])
        for site in sites:
            shared = [row for row in rows if _joined(digests[ids[row]], site) in kept]
            candidates = {digests[ids[row]] for row in shared} & has.keys()
            if site == own_sites[domain] or not _counts_anew(has, candidates, site, kept):
                known[shared] = True
    return known


def _ids(manifest: Manifest) -> list[str]:
    """Each row's group as its own site calls it, or an empty name."""
    names = manifest.group_names or [""] * len(manifest)
    prefixes = [f"{name}/" for name in manifest.domain_names]
    domains = manifest.domains.tolist()
    return [name.removeprefix(prefixes[d]) for name, d in zip(names, domains, strict=True)]


def _counts_anew(has: Mapping[int, set[int]], shared: set[int], site: int, kept: set[int]) -> bool:
    """Whether the classes show that the `shared` counts are other patients than those of `site`.

    Too many must have changed their class for returning patients, and those that kept it must be
    nearer to chance than to all. `has` gives the classes of each group of the data.
    """
    if not shared:
        return False
    classes = sorted(set().union(*has.values()))
    had = {one: {c for c in classes if _joined(one, site, c) in kept} for one in shared}
    changed = sum(not has[one] & had[one] for one in shared)
    now, then = (Counter(map(frozenset, each.values())) for each in (has, had))
    pairs = sum(n * m for a, n in now.items() for b, m in then.items() if not a & b)
    by_chance = pairs / len(has)
    return changed > by_chance / 2 and bdtrc(changed - 1, len(shared), _RELABELLED) < _LEVEL


def _is_count(name: str) -> bool:
    digits = re.sub(r"\D", "", name)
    return bool(digits) and len(digits.lstrip("0")) <= _COUNT_DIGITS


def _digests(names: Iterable[str], salt: Rows) -> dict[str, int]:
    plain = {name: hashlib.sha256(name_key(name).encode()).digest() for name in set(names)}
    return {name: salted(as_number(digest), salt) for name, digest in plain.items()}


def _joined(*numbers: int) -> int:
    return as_number(hashlib.sha256(repr(numbers).encode()).digest())


def _sorted(digests: Iterable[int] = ()) -> Rows:
    return np.array(sorted(digests), np.int64)
