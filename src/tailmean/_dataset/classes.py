"""From the names that a listing spells to the data set's classes and domains."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tailmean._core.errors import unknown
from tailmean._core.manifest import Problem
from tailmean._core.text import count, some
from tailmean._dataset import known
from tailmean._dataset.listing.entries import Listing
from tailmean._dataset.names import bare, match_classes, name_key, unify_classes, unify_domains
from tailmean._dataset.usual import sounds_unlabelled


def settle_classes(
    listing: Listing, aliases: Mapping[str, str], dropped: Sequence[str] | None
) -> Listing:
    """None for `dropped` also keeps the classes that it is customary to leave out."""
    listing = without_placeholders(settle_names(listing, aliases), aliases)
    return listing if dropped is None else drop_classes(listing, dropped)


def settle_names(listing: Listing, aliases: Mapping[str, str]) -> Listing:
    """With one name for each domain and each class, and every pair of them declared."""
    pairs = listing.declared | {(e.domain, label) for e in listing.entries for label in e.labels}
    domains, about_domains = unify_domains(Counter(domain for domain, _ in pairs))
    spellings = {(domains[domain], label) for domain, label in pairs}
    customary = known.customary_aliases(spellings)
    if not {name_key(name) for name in (*aliases, *aliases.values())}.isdisjoint(customary):
        customary = {}
    classes, about_classes = unify_classes(spellings, {**aliases, **customary})
    return replace(
        listing,
        entries=[
            entry._replace(
                labels=tuple(classes[label] for label in entry.labels),
                domain=domains.get(entry.domain, entry.domain),
            )
            for entry in listing.entries
        ],
        declared={(domain, classes[label]) for domain, label in spellings},
        problems=[*about_domains, *about_classes, *listing.problems],
    )


def without_placeholders(listing: Listing, aliases: Mapping[str, str]) -> Listing:
    """The images under a name such as `no_label` lose that label, unless an alias names it."""
    classes = {label for _, label in listing.declared}
    names = {name for name in classes if sounds_unlabelled(name) and not name.startswith("-")}
    # Beside `label_ok` or `torn_label`, `no_label` is a product that lacks one.
    if any(re.search("label(?!l?ed)", bare(name)) for name in classes - names):
        return listing
    wanted = {name_key(name) for name in aliases.values()}
    names = {name for name in names if name_key(name) not in wanted}
    if not names or ("label" in listing.stated and listing.table):
        return listing
    message = (
        f"{some(sorted(names))} is taken to mean that an image has no label. If it is a class, "
        "rename it, or make it an alias of itself."
    )
    return replace(
        listing,
        entries=[e._replace(labels=()) if e.label in names else e for e in listing.entries],
        declared={(domain, label) for domain, label in listing.declared if label not in names},
        problems=[*listing.problems, Problem("unlabelled", min(names), message)],
    )


def drop_classes(listing: Listing, names: Sequence[str]) -> Listing:
    """Without the classes in `names`, and those that it is customary to leave out."""
    filled = {(entry.domain, entry.label) for entry in listing.entries if entry.labels}
    names = [*names, *known.customary_drops(filled)]
    if not names:
        return listing
    classes = sorted({label for _, label in filled})
    dropped = set()
    for name, index in zip(names, match_classes(names, classes), strict=True):
        if index < 0:
            raise unknown("class in drop_classes:", name, classes)
        dropped.add(classes[index])
    rest = _without(listing, dropped)
    message = (
        f"Left out of training and of every score: {', '.join(sorted(dropped))} "
        f"({count(len(listing.entries) - len(rest.entries))}). "
        f"{len(classes) - len(dropped)} classes remain."
    )
    rest.problems.append(Problem("left_out", str(listing.root), message, "note"))
    return rest


def _without(listing: Listing, classes: set[str]) -> Listing:
    return replace(
        listing,
        entries=[entry for entry in listing.entries if entry.label not in classes],
        declared={(domain, label) for domain, label in listing.declared if label not in classes},
        problems=list(listing.problems),
    )
