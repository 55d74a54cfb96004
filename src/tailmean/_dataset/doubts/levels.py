"""Whether the two folder levels that were read as domain and class may be something else."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import groupby
from statistics import median

from tailmean._core.text import count, some
from tailmean._dataset.checks.counts import SMALL_DOMAIN
from tailmean._dataset.doubts.keys import DATE, HASH, is_long
from tailmean._dataset.doubts.question import Case
from tailmean._dataset.doubts.shares import as_a_split, starts_as_a_test
from tailmean._dataset.listing.entries import Entry, flag
from tailmean._dataset.listing.search import name_keys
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
    stem = _stem(domains)
    is_series = stem is not None and not names_domains(stem) and not any(map(splits_in, domains))
    sizes = [size for domain, size in domains.items() if not splits_in(domain)]
    is_crowd = len(sizes) >= _MANY and median(sizes) < SMALL_DOMAIN
    if is_series or (is_crowd and not names_domains(stem or "")):
        how = "differ only in their numbers or letters" if is_series else "are many and small"
        readings = {"they are parts of one site's data": case.layout("*")}
        if not _cross_the_split(entries, [entry.domain for entry in entries]):
            readings["each is one patient or object"] = case.layout("group")
        readings |= as_read | as_classes
        raise case.question(f"The folders {outer} {how}, so they may be no sites.", readings)

    if not recurring:
        evidence = f"No class would occur in two of the domains {outer}."
    elif are_small and 2 * recurring < len(at_sites):
        evidence = f"Most of the {count(len(at_sites), 'folder')} in {outer} are in only one."
    elif not case.grades and _may_be_no_classes(classes, are_small):
        evidence = f"The folders {inner} are one series, so they may be no classes."
    elif twin := _same_file_in_each(entries, across_domains=False):
        evidence = f"The folders {inner} hold files of the same names, such as '{twin}'."
        raise case.question(f"{evidence} They may be views or masks.", as_classes | as_read)
    elif sign := starts_as_a_test(classes, case.listing):
        evidence = f"{sign}. If {inner} are your split, name them train, val or test."
        raise case.question(evidence, as_classes | as_read)
    else:
        _question_third_level(case, entries, as_read)
        _question_versions(case, entries, as_read)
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
    if "split" in listing.stated:
        return
    advice = "If the top folders are your split, name them train, val or test."
    if sign := starts_as_a_test(set(domains), listing):
        raise case.question(f"{sign}. {advice}", as_read)
    if not (shares := as_a_split(domains, listing, slack=2.5)):
        return
    is_exact = bool(as_a_split(domains, listing))
    series = sorted((e.label, _name(e).zfill(32), e.domain) for e in entries)
    names = {_name(entry) for entry in entries}
    stretches = sum(1 for _ in groupby((label, domain) for label, _, domain in series))
    are_drawn = (
        len({name[:2] for name in series}) == len(series)
        and stretches >= 2 * len({(entry.label, entry.domain) for entry in entries})
        # Random names interleave wherever they come from.
        and (is_exact or (len(names) == len(entries) and _is_a_count(names)))
    )
    if are_drawn:
        raise case.question(f"The top folders cut {shares}. {advice}", as_read)
    if is_exact:
        listing.report("unexplained", ".", f"The top folders cut {shares}. {advice}")


def _question_versions(case: Case, entries: list[Entry], as_read: dict[str, str]) -> None:
    """Where the names are long, they are taken for ids without a question."""
    if case.reading.group_pattern or "group" in case.listing.stated:
        return
    if (twin := _same_file_in_each(entries, across_domains=True)) and not is_long(twin):
        evidence = f"The top folders hold files of the same names, such as '{twin}'."
        same = f"{case.layout()} --group-pattern '^(.+)[.]'"
        raise case.question(evidence, {"those show the same object": same} | as_read)


def _same_file_in_each(entries: list[Entry], *, across_domains: bool) -> str:
    """An example, if one level's folders all have the same names, and no counter explains it."""
    pairs = [(e.label, e.domain) if across_domains else (e.domain, e.label) for e in entries]
    places, names = defaultdict(set), defaultdict(set)
    for (other, own), entry in zip(pairs, entries, strict=True):
        places[_name(entry)].add((other, own))
        names[other].add(_name(entry))
    folders = len({own for _, own in pairs})
    twins = [n for n, at in places.items() if len(at) == folders and len(dict(at)) == 1]
    if len(twins) < max(2 * _MANY, 0.9 * len(places)) or any(map(_is_a_count, names.values())):
        return ""
    return "" if across_domains and _is_a_count(places) else min(twins)


def _is_a_count(names: Collection[str]) -> bool:
    """Whether the last numbers in the names leave few gaps. So it is where they have none."""
    found = (re.findall(r"\d+", name_keys(name)[-1]) for name in names)
    numbers = {int(own[-1]) for own in found if own}
    return not numbers or max(numbers) - min(numbers) < 1.5 * len(numbers)


def _name(entry: Entry) -> str:
    return entry.path.rpartition("/")[2]


def _stem(names: Collection[str]) -> str | None:
    """As `series_of`, but also of hashes. Letters count from four on: sites are often A, B, C."""
    if all(map(HASH.fullmatch, names)):
        return ""
    if len(names) > 3:
        last_letter = re.compile(r"(?<=\w[-_ ])([a-z]|[ivx]+)$", re.IGNORECASE)
        names = [last_letter.sub(str(number), name) for number, name in enumerate(names)]
    return series_of(names)


def _may_be_no_classes(names: Collection[str], are_small: bool) -> bool:
    """Whether they are numbered or dated, as patients and the parts of an archive are.

    Plain numbers are usual for classes, unless they are many and small, and so are WordNet's ids.
    """
    if all(map(DATE.search, names)):
        return True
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
