"""From the labels that a listing spells to those of the data set."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tailmean._core.errors import InputError, unknown
from tailmean._core.manifest import Problem
from tailmean._core.text import some
from tailmean._dataset.listing.entries import Listing, Reading, with_label_sets
from tailmean._dataset.names import match_classes, tidy, unify_classes, unify_domains
from tailmean._dataset.several.columns import finder
from tailmean._dataset.several.label_set import LabelSet

MAX_LABELS = 2000


def settle_labels(
    listing: Listing, reading: Reading, aliases: Mapping[str, str], dropped: Sequence[str] | None
) -> Listing:
    """With one name for each domain and each label. To leave out a label leaves out no image."""
    spelt = listing.label_names or []
    problems: list[Problem] = []
    if reading.expected:
        names = _as_expected(spelt, reading.expected, aliases)
    else:
        names = _picked(spelt, reading.labels) if reading.labels else {n: n for n in spelt}
        meant, problems = unify_classes([("", name) for name in names.values()], aliases)
        names = {old: meant[name] for old, name in names.items() if name in meant}
    order = list(dict.fromkeys(reading.expected or names.values()))
    gone = _dropped(dropped or (), order)
    order = [name for name in order if name not in gone]
    names = {old: name for old, name in names.items() if name not in gone}
    _require_some(listing, order, is_foreign=bool(spelt) and not names)
    if left_out := [name for name in spelt if name not in names]:
        why = ", since the model has no such label" if reading.expected else ""
        message = f"Left out{why}: {some(left_out)}. Their images stay, with their other labels."
        problems.append(Problem("left_out", ".", message, "warning" if why else "note"))

    domains, about_domains = unify_domains(Counter(e.domain for e in listing.entries if e.domain))
    label_sets = _renamed([entry.label_set for entry in listing.entries], names)
    if reading.expected and reading.labels:
        label_sets = _only_of(label_sets, _told(spelt, reading, aliases))
    placed = (entry._replace(domain=domains.get(entry.domain, "")) for entry in listing.entries)
    entries = with_label_sets(placed, label_sets)
    problems = [*about_domains, *problems, *listing.problems]
    return replace(listing, entries=entries, label_names=order, problems=problems)


def _picked(spelt: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    """For each spelling that the user asked for, their own, in their order."""
    find = finder(spelt)
    names: dict[str, str] = {}
    for name in wanted:
        if not find(name):
            raise unknown("label in --labels:", name, spelt[:MAX_LABELS])
        for place in find(name):
            names.setdefault(spelt[place], name)
    return names


def _as_expected(
    names: Sequence[str], expected: Sequence[str], aliases: Mapping[str, str]
) -> dict[str, str]:
    """The model's label for each name that has one."""
    find = finder(expected)
    meant = {}
    for name, match in zip(names, match_classes(names, expected, aliases), strict=True):
        if len(places := [match] if match >= 0 else find(name)) == 1:
            meant[name] = expected[places[0]]
    return meant


def _told(spelt: Sequence[str], reading: Reading, aliases: Mapping[str, str]) -> list[str]:
    """The model's labels that `--labels` names. The data need not have a case of each."""
    meant, in_data = _as_expected(reading.labels, reading.expected, aliases), finder(spelt)
    for name in reading.labels:
        if name not in meant and not in_data(name):
            raise unknown("label in --labels:", name, reading.expected)
    return list(dict.fromkeys(meant.values()))


def _only_of(label_sets: Sequence[LabelSet], names: Sequence[str]) -> list[LabelSet]:
    """All other labels become unknown."""

    def narrowed(each: LabelSet) -> LabelSet:
        lacks = set(names).difference(each.present) if each.absent is None else each.absent
        return LabelSet(*(tuple(n for n in names if n in own) for own in (each.present, lacks)))

    found = {each: narrowed(each) for each in set(label_sets)}
    return [found[each] for each in label_sets]


def _dropped(dropped: Sequence[str], labels: Sequence[str]) -> set[str]:
    matches = match_classes(dropped, labels)
    if -1 in matches:
        raise unknown("label in drop_classes:", dropped[matches.index(-1)], labels)
    return {labels[match] for match in matches}


def _require_some(listing: Listing, labels: Sequence[str], *, is_foreign: bool) -> None:
    where = listing.table.file if listing.table else listing.root
    if not labels:
        raise InputError(f"'{where}' has no label to learn: it names none, or all are dropped.")
    if is_foreign:
        raise InputError(
            f"None of the labels in '{where}' ({some(map(tidy, listing.label_names or ()))}) is "
            f"one of the model's ({some(labels)}). Rename them, or pass --alias theirs=ours."
        )
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"'{where}' has {len(labels):,} different labels, past the limit of {MAX_LABELS:,}. "
            "Name those that matter with --labels."
        )


def _renamed(label_sets: Sequence[LabelSet], names: Mapping[str, str]) -> list[LabelSet]:
    """Labels that get one name are present where any of them is, and absent where all are."""
    parts = Counter(names.values())

    def tally(own: Iterable[str]) -> Counter[str]:
        return Counter(names[old] for old in own if old in names)

    def renamed(each: LabelSet) -> LabelSet:
        present = tuple(tally(each.present))
        if each.absent is None:
            return LabelSet(present, None)
        return LabelSet(present, tuple(n for n, k in tally(each.absent).items() if k == parts[n]))

    found = {each: renamed(each) for each in set(label_sets)}
    return [found[each] for each in label_sets]
