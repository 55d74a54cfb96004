"""Whether the two folder levels that were read as domain and class may be something else."""

import re
from collections import Counter
from collections.abc import Collection
from statistics import median

from tailmean._core.text import count, some
from tailmean._dataset.checks.counts import SMALL_DOMAIN
from tailmean._dataset.doubts.question import Case
from tailmean._dataset.listing.entries import Entry
from tailmean._dataset.names import name_key, series_of
from tailmean._dataset.usual import names_classes, names_domains, splits_in

_MANY = 6
"""So many small folders are more like patients than like sites or classes."""


def question_levels(case: Case) -> None:
    entries = [entry for entry in case.listing.entries if entry.labels]
    cells = Counter((entry.domain, name_key(entry.label)) for entry in entries)
    domains = Counter(entry.domain for entry in entries)
    if len(domains) < 2:
        return
    outer = some(sorted(domains), 4)
    classes = sorted({entry.label for entry in entries})
    inner = some(classes, 4)
    as_read = {f"{outer} are sites, and {inner} classes": case.layout()}
    as_classes = {f"{outer} are the classes": case.layout("class", "")}
    at_sites = Counter(name for _, name in cells)
    recurring = sum(sites > 1 for sites in at_sites.values())
    are_small = len(at_sites) >= _MANY and median(cells.values()) < SMALL_DOMAIN / 2

    if len(at_sites) == 1:
        if all(entry.path.split("/")[-2] != entry.label for entry in entries):
            evidence = f"Each of {outer} holds only the folder {inner}, with others in it."
            raise case.question(evidence, as_classes)
        return
    stem = series_of(domains)
    is_series = stem is not None and not names_domains(stem) and not any(map(splits_in, domains))
    is_crowd = len(domains) >= _MANY and median(domains.values()) < SMALL_DOMAIN
    if is_series or (is_crowd and not names_domains(stem or "")):
        how = "differ only in their numbers" if is_series else "are many and small"
        readings = {"they are parts of one site's data": case.layout("*")}
        if not _cross_the_split(entries):
            readings["each is one patient or object"] = case.layout("group")
        readings |= as_read | as_classes
        raise case.question(f"The folders {outer} {how}, so they may be no sites.", readings)

    if not recurring:
        evidence = f"No class would occur in two of the domains {outer}."
    elif are_small and 2 * recurring < len(at_sites):
        evidence = f"Most of the {count(len(at_sites), 'folder')} in {outer} are in only one."
    elif may_be_no_classes(classes, are_small):
        evidence = f"The folders {inner} differ only in their numbers, so they may be no classes."
    else:
        return
    readings = {f"{inner} are patients or objects": case.layout("class", "group")}
    raise case.question(evidence, readings | as_classes | as_read)


def may_be_no_classes(names: Collection[str], are_small: bool = False) -> bool:
    """Whether they are numbered, as patients and the parts of an archive are.

    Plain numbers are usual for classes, unless they are many and small, and so are WordNet's ids.
    """
    stem = series_of(names)
    if stem is None or names_classes(stem) or all(re.fullmatch(r"n\d{8}", n) for n in names):
        return False
    return bool(stem) or (are_small and set(names) != set("0123456789"))


def _cross_the_split(entries: list[Entry]) -> bool:
    pairs = {(entry.domain, entry.split) for entry in entries}
    return len(pairs) > len(dict(pairs))
