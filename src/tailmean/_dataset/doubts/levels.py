"""Whether the two folder levels that were read as domain and class may be something else."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import groupby
from statistics import median

from tailmean._core.text import count, some
from tailmean._dataset.checks.counts import SMALL_DOMAIN
from tailmean._dataset.doubts.question import Case
from tailmean._dataset.doubts.shares import as_a_split
from tailmean._dataset.listing.entries import Entry, flag
from tailmean._dataset.names import name_key, series_of, words_of
from tailmean._dataset.usual import names_classes, names_domains, names_groups, split_of, splits_in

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
    if inner_cross := _cross_the_split(entries, [entry.label for entry in entries]):
        as_classes = {f"{outer} are the classes": _without_groups(case, case.layout("class", ""))}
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
    sizes = [size for domain, size in domains.items() if not splits_in(domain)]
    is_crowd = len(sizes) >= _MANY and median(sizes) < SMALL_DOMAIN
    if is_series or (is_crowd and not names_domains(stem or "")):
        how = "differ only in their numbers" if is_series else "are many and small"
        readings = {"they are parts of one site's data": case.layout("*")}
        if not _cross_the_split(entries, [entry.domain for entry in entries]):
            readings["each is one patient or object"] = case.layout("group")
        readings |= as_read | as_classes
        raise case.question(f"The folders {outer} {how}, so they may be no sites.", readings)

    if not recurring:
        evidence = f"No class would occur in two of the domains {outer}."
    elif are_small and 2 * recurring < len(at_sites):
        evidence = f"Most of the {count(len(at_sites), 'folder')} in {outer} are in only one."
    elif _may_be_no_classes(classes, are_small):
        evidence = f"The folders {inner} are one series, so they may be no classes."
    else:
        _question_third_level(case, entries, as_read)
        _question_sites(case, entries, as_read)
        return
    readings = {f"{inner} are patients or objects": case.layout("class", "group")}
    raise case.question(evidence, ({} if inner_cross else readings) | as_classes | as_read)


def _question_third_level(case: Case, entries: list[Entry], as_read: dict[str, str]) -> None:
    """Below the classes, patients differ from folder to folder. Classes would recur."""
    cells = defaultdict(set)
    for entry in entries:
        folders = entry.path.split("/")[:-1]
        after_domain = folders[folders.index(entry.domain) + 1 :]
        below = after_domain[after_domain.index(entry.label) + 1 :]
        third = next((name for name in below if split_of(name) is None), None)
        if third is None:
            return
        cells[third].add((entry.domain, entry.label))
    stem = series_of(cells)
    are_patients = stem is not None and (len(cells) >= _MANY - 1 or names_groups(stem))
    everywhere = len(set().union(*cells.values()))
    if len(cells) < 2 or are_patients or any(2 * len(own) <= everywhere for own in cells.values()):
        return
    names = some(sorted(cells), 4)
    middle = some(sorted({entry.label for entry in entries}), 4)
    readings = {
        f"{names} are the classes, and the top folders sites": case.layout("domain", "", "class"),
        f"{names} are the classes, and {middle} sites": case.layout("*", "domain", "class"),
    }
    evidence = f"The folders {names} recur below {middle}, so either may be the classes."
    raise case.question(evidence, as_read | readings)


def _question_sites(case: Case, entries: list[Entry], as_read: dict[str, str]) -> None:
    """Sites count their files anew, or one after another. A split draws from one series."""
    listing = case.listing
    domains = [entry.domain for entry in listing.entries]
    if "split" in listing.stated or not (shares := as_a_split(domains, listing)):
        return
    series = sorted((e.label, e.path.rpartition("/")[2].zfill(32), e.domain) for e in entries)
    if len({name[:2] for name in series}) < len(series):
        return
    evidence = (
        f"The top folders cut {shares}. If they are your split, name them train, val or test."
    )
    stretches = sum(1 for _ in groupby((label, domain) for label, _, domain in series))
    if stretches >= 2 * len({(entry.label, entry.domain) for entry in entries}):
        raise case.question(evidence, as_read)
    listing.report("unexplained", ".", evidence)


def _may_be_no_classes(names: Collection[str], are_small: bool) -> bool:
    """Whether they are numbered, as patients and the parts of an archive are.

    Plain numbers are usual for classes, unless they are many and small, and so are WordNet's ids.
    """
    stem = series_of(names)
    starts = {" ".join(words_of(name)[:-1]) for name in names}
    if stem is None and are_small and len(starts) == 1:  # As `subject_A` and `subject_B` are.
        stem = starts.pop() or None
    if stem is None or names_classes(stem) or all(re.fullmatch(r"n\d{8}", n) for n in names):
        return False
    return bool(stem) or (are_small and set(names) != set("0123456789"))


def _cross_the_split(entries: list[Entry], names: list[str]) -> bool:
    pairs = set(zip(names, (entry.split for entry in entries), strict=True))
    return len(pairs) > len(dict(pairs))


def _without_groups(case: Case, flags: str) -> str:
    return flags if "group" in case.reading.columns else f"{flags} {flag('group', '')}"
