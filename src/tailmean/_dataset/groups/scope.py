"""Whether equal names in two domains are one group, or ids that each site counts up anew."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tailmean._dataset.groups.clues import is_an_identifier
from tailmean._dataset.names import name_key

_SMALL_NUMBER = 10_000
"""Numbers below this are taken for a count, and larger ones only if they lie close together."""
_CLOSE = 10
"""Numbers lie close together if at least one in this many of their range is used."""


class Scoped(NamedTuple):
    """One source's names, made to mean one group each."""

    names: list[str]
    """For each row, as `north/7` where another domain has a `7` of its own. "" is no group."""
    restarting: list[str]
    """The domains that count their groups up anew."""


def scope_names(
    names: Sequence[str], domains: Sequence[str], labels: Sequence[int], *, guessed: bool
) -> Scoped:
    """`guessed` names, those of folders and files, join domains only if they are identifiers."""
    keys = {name: name_key(name) for name in set(names) if name}
    keys_of: defaultdict[str, set[str]] = defaultdict(set)
    seen_at: defaultdict[tuple[str, int], set[str]] = defaultdict(set)
    for name, domain, label in zip(names, domains, labels, strict=True):
        if name:
            keys_of[domain].add(keys[name])
            seen_at[keys[name], label].add(domain)
    agreeing = {(domain, key) for (key, _), at in seen_at.items() if len(at) > 1 for domain in at}
    uses = Counter(key for own in keys_of.values() for key in own)

    local: set[tuple[str, str]] = set()
    restarting = []
    for domain, own in keys_of.items():
        shared = {key for key in own if uses[key] > 1}
        if guessed:
            local |= {(domain, key) for key in shared if not is_an_identifier(key)}
        numbered = {key for key in shared if re.search(r"\d", key)}
        # The same patients may be at both sites, but then they mostly keep their labels.
        relabelled = {key for key in numbered if (domain, key) not in agreeing}
        if 2 * len(relabelled) > len(own) and _count_up(numbered):
            if any((domain, key) not in local for key in numbered):
                restarting.append(domain)
            local |= {(domain, key) for key in numbered}

    scoped = [
        f"{domain}/{name}" if name and (domain, keys[name]) in local else name
        for name, domain in zip(names, domains, strict=True)
    ]
    return Scoped(scoped, restarting)


def _count_up(keys: Collection[str]) -> bool:
    # The last digits are enough to tell a count, and `int` refuses thousands of them.
    numbers = [int(re.sub(r"\D", "", key)[-18:]) for key in keys]
    if len(numbers) < 2:
        return False
    return max(numbers) < _SMALL_NUMBER or max(numbers) - min(numbers) < _CLOSE * len(numbers)
