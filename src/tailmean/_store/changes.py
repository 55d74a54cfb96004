"""How a command differs from the one that started its run, in words."""

import json
from collections import Counter

from tailmean._core.manifest import Manifest
from tailmean._core.recipe import Recipe

_FREE = ("combiner", "guard_combiners", "soup", "student", "student_steps", "ray_cpus", "ray_gpus")
_TRACK_METHODS = {"ema", "swad"}


def setting_changes(old: Recipe, new: Recipe, *, may_shrink: bool) -> list[str]:
    """More members, objectives or methods only add jobs, so they are no change. An unfinished
    run may also shrink, so that a mistyped extension can be taken back."""
    changes = []
    was, now = old.flat(), new.flat()
    for name in was | now if was["families"] == now["families"] else ["families"]:
        key, before, after = name.rpartition(".")[2], was.get(name), now.get(name)
        if key in _FREE or (key == "members" and (after or 0) > (before or 0)):
            continue
        if may_shrink and key in ("members", "objectives"):
            continue
        if key == "objectives" and set(was[key]) <= set(now[key]):
            continue
        if key == "methods" and not (set(now[key]) ^ set(was[key])) & _TRACK_METHODS:
            continue
        if after != before:
            changes.append(f"{name} was {json.dumps(before)}, now {json.dumps(after)}")
    return changes


def data_changes(old: Manifest, new: Manifest) -> str:
    def entries(m: Manifest) -> list[tuple[str, str, str]]:
        names = m.domain_names if len(m.domain_names) > 1 else ("",)
        rows = zip(m.digests, m.labels, m.domains, strict=True)
        return [(digest, m.classes[label], names[domain]) for digest, label, domain in rows]

    parts = []
    for verb, one, other in (("new or changed", new, old), ("gone", old, new)):
        mine = entries(one)
        extra = Counter(mine) - Counter(entries(other))
        if extra:
            example = one.paths[mine.index(next(iter(extra)))]
            parts.append(f"{extra.total()} images are {verb}, such as {example}")
    return "; ".join(parts) or "the same images have another order, other groups or another split"
