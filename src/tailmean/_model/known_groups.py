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

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import bdtrc

from tailmean._core.manifest import Manifest, Rows, short_digests
from tailmean._dataset.names import name_key
from tailmean._model.ensemble import Ensemble, Weights

_COUNT_DIGITS = 4
_ROUNDS = 1000
"""Of hashing, which each guess at an id has to pay for too."""
_RELABELLED = 0.1
"""The share of returning patients who may have none of their earlier classes."""
_LEVEL = 0.05


def of_training(manifest: Manifest, rows: Rows, classes: Sequence[str]) -> Weights:
    """The entries of a model's memory for the groups of these rows. `classes` are the model's."""
    ids = _ids(manifest)
    named = [row for row in rows.tolist() if ids[row]]
    if not named:
        return {}
    salt = _salt(short_digests(manifest.digests[row] for row in rows))
    digests = _digests((ids[row] for row in named), salt)
    # A lone domain is named after its folder, as another site's may be.
    names = manifest.domain_names if len(manifest.domain_names) > 1 else [""]
    sites = _digests(names, salt)
    kept, counting = set(), set()
    for row in named:
        digest, site = digests[ids[row]], sites[names[manifest.domains[row]]]
        if _is_count(ids[row]):
            label = classes.index(manifest.classes[manifest.labels[row]])
            kept |= {_joined(digest, site), _joined(digest, site, label)}
            counting.add(site)
        else:
            kept.add(digest)
    memory = {"group_salt": salt, "trained_groups": sorted(kept), "group_sites": sorted(counting)}
    return {name: torch.tensor(each, dtype=torch.int64) for name, each in memory.items()}


def with_taught(ensemble: Ensemble, ids: Sequence[str], files: Rows) -> Weights:
    """The entries once the model is adapted on these groups. `files` are its images' digests."""
    salt, earlier = ensemble.digests("group_salt"), ensemble.digests("taught_groups")
    if not len(salt):
        salt = _salt(files)
        earlier = np.array([_salted(digest, salt) for digest in earlier.tolist()], np.int64)
    added = np.array(list(_digests(filter(None, ids), salt).values()), np.int64)
    taught = np.union1d(earlier, added)
    return {"group_salt": torch.tensor(salt), "taught_groups": torch.tensor(taught)}


def known_by_id(ensemble: Ensemble, ids: Sequence[str]) -> NDArray[np.bool_]:
    """Which ids are of a group that it was adapted on, or was trained on and is no count."""
    kept = {*ensemble.digests("taught_groups"), *ensemble.digests("trained_groups")}
    digests = _digests(filter(None, ids), ensemble.digests("group_salt")) if kept else {}
    return np.array([digests.get(each) in kept for each in ids], bool)


def known_rows(ensemble: Ensemble, manifest: Manifest, labels: Rows) -> NDArray[np.bool_]:
    """[row] whether the model learned from its group. `labels` are the model's, or -1."""
    ids = _ids(manifest)
    known = known_by_id(ensemble, ids)
    if manifest.group_names and list(manifest.group_names) != ids:  # As `adapt` was given them.
        known |= known_by_id(ensemble, manifest.group_names)
    if not (sites := ensemble.digests("group_sites").tolist()):
        return known
    salt, kept = ensemble.digests("group_salt"), set(ensemble.digests("trained_groups").tolist())
    digests = _digests(filter(_is_count, ids), salt)
    own_sites = _digests(manifest.domain_names, salt)
    for domain in manifest.domain_names:
        rows = [row for row in manifest.rows_of(domain).tolist() if ids[row] in digests]
        has: defaultdict[int, set[int]] = defaultdict(set)
        for row in rows:
            if labels[row] >= 0:
                has[digests[ids[row]]].add(int(labels[row]))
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


def _salt(files: Rows) -> Rows:
    """From the images that are learned, so that equal runs give equal models."""
    return np.frombuffer(hashlib.sha256(np.unique(files).tobytes()).digest()[:16], "<i8")


def _digests(names: Iterable[str], salt: Rows) -> dict[str, int]:
    plain = {name: hashlib.sha256(name_key(name).encode()).digest() for name in set(names)}
    return {name: _salted(_number(digest), salt) for name, digest in plain.items()}


def _salted(digest: int, salt: Rows) -> int:
    """A model that has no salt yet holds its digests as they are."""
    if not len(salt):
        return digest
    return _number(hashlib.pbkdf2_hmac("sha256", str(digest).encode(), salt.tobytes(), _ROUNDS))


def _joined(*numbers: int) -> int:
    return _number(hashlib.sha256(repr(numbers).encode()).digest())


def _number(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little", signed=True)
