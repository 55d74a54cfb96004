"""How a command differs from the one that started its run, in words."""

import json
from collections import Counter
from collections.abc import Collection

from tailmean._core.manifest import Manifest
from tailmean._core.recipe import Recipe
from tailmean._core.settings import settings_of

_FREE = (
    *("preset", "ray_cpus", "ray_gpus"),
    *("combiner", "guard_combiners", "soup", "student", "student_steps"),
)
"""They change nothing that is trained already. A preset does so only through other settings."""


def setting_changes(
    old: Recipe, new: Recipe, track_methods: Collection[str], *, may_shrink: bool
) -> list[str]:
    """More members, objectives or methods only add jobs, so they are no change. An unfinished
    run may also shrink, so that a mistyped extension can be taken back.

    `track_methods` are those that must have watched the training from its start.
    """
    was, now = settings_of(old), settings_of(new)
    keys = list(was) if was["families"] == now["families"] else ["families"]
    changes = []
    for key in keys:
        name, before, after = key.rpartition(".")[2], was[key], now[key]
        if name == "members":
            allowed = may_shrink or after >= before
        elif name == "objectives":
            allowed = may_shrink or set(after) >= set(before)
        elif name == "methods":
            allowed = (set(after) ^ set(before)).isdisjoint(track_methods)
        else:
            allowed = name in _FREE or after == before
        if not allowed:
            changes.append(f"{key} was {json.dumps(before)}, now {json.dumps(after)}")
    return changes


def data_changes(old: Manifest, new: Manifest) -> str:
    def entries(m: Manifest) -> list[tuple[str, str, str]]:
        names = m.domain_names if len(m.domain_names) > 1 else ("",)
        rows = enumerate(zip(m.digests, m.domains, strict=True))
        return [(digest, m.label_in_words(row), names[domain]) for row, (digest, domain) in rows]

    parts = []
    for verb, one, other in (("new or changed", new, old), ("gone", old, new)):
        mine = entries(one)
        extra = Counter(mine) - Counter(entries(other))
        if extra:
            example = one.paths[mine.index(next(iter(extra)))]
            parts.append(f"{extra.total()} images are {verb}, such as {example}")
    others = "other groups or another split"
    if new.labels.ndim > 1:
        others = f"other labels that are absent or unknown, {others}"
    return "; ".join(parts) or f"the same images have another order, {others}"
