"""From the keys that repeat like ids to the entries' groups."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from tailmean._core.manifest import SPLIT_NAMES, TRAIN
from tailmean._core.text import count, some
from tailmean._dataset.doubts.keys import (
    Key,
    Repeats,
    Source,
    within_domains,
    without_whole_domains,
)
from tailmean._dataset.doubts.name_parts import ROBOFLOW, ids_in_names, pattern_for
from tailmean._dataset.doubts.question import Case
from tailmean._dataset.groups.links import join_names
from tailmean._dataset.listing.entries import Entry, Listing, flag
from tailmean._dataset.listing.folders import layout_levels
from tailmean._dataset.listing.labels import as_ids
from tailmean._dataset.listing.layouts import file_names
from tailmean._dataset.names import name_key, tidy
from tailmean._dataset.usual import names_domains, names_groups, patient_id, split_of

_TURN_OFF = "'--column group=' turns that off."


def column_key(title: str, cells: Sequence[str], in_table_order: Sequence[str] = ()) -> Key:
    source: Source = "stated" if names_groups(title) else "column"
    values = as_ids(cells)
    if source == "stated":
        values = list(map(cache(patient_id), values))
    order = as_ids(in_table_order) if in_table_order else values
    return Key(f"the column '{title}'", values, source, flag("group", title), title, order)


def find_groups(case: Case, columns: Iterable[Key], *, labelled: bool) -> None:
    """Keep together the images that a column, a folder or a part of their names ties together.

    Where the user has said where the ids are, only the images without one are searched.
    """
    listing, reading = case.listing, case.reading
    entries = listing.entries
    has_level = "group" in layout_levels(reading.layout or "class")
    is_told = has_level or "group" in reading.columns or reading.group_pattern is not None
    keys = [] if "group" in reading.columns else list(columns)
    if is_told:
        keys = [key for key in keys if key.source == "stated"]
    files = file_names(listing)
    names = ["" if entry.group else name for entry, name in zip(entries, files, strict=True)]
    keys += _folder_keys(case)
    versions = [
        f"{entry.label}/{found[1]}".lstrip("/") if (found := ROBOFLOW.fullmatch(name)) else ""
        for entry, name in zip(entries, files, strict=True)
    ]
    domains = [entry.domain for entry in entries]
    versions = within_domains(versions, [""] * len(entries), domains)
    keys.append(Key("the part of their names before '.rf.'", versions, "stated"))
    ids, passed_over = ids_in_names(names, _labels(entries), domains)
    if any(ids):
        pattern = pattern_for(names, ids)
        how = f"--group-pattern {shlex.quote(pattern)}" if pattern else ""
        keys.append(Key("a part of their names", ids, "name", how))
    _question_gaps(case, [entry.group for entry in entries], "the group", may_stop=labelled)
    for key in keys:
        if key.title and key.source == "stated":
            _question_gaps(case, key.values, key.what, may_stop=labelled)
    unused = take_keys(case, keys, may_stop=labelled)
    if passed_over and not all(entry.group for entry in listing.entries):
        message = (
            f"The files' names have a part that repeats, such as {some(passed_over, 3)}, with too "
            "few values to be a group. If it is the patient or object, add --group-pattern."
        )
        listing.report("unexplained", ".", message, "note")
    _remark_on(listing, unused)


def take_keys(case: Case, keys: Iterable[Key], *, may_stop: bool) -> list[Key]:
    """Join the entries' groups by each key that holds ids. Returns the others that repeat."""
    listing = case.listing
    labels, domains = _labels(listing.entries), [entry.domain for entry in listing.entries]
    found, unused = [], []
    for key in keys:
        spellings: dict[str, str] = {}
        shown = {v: spellings.setdefault(name_key(v), tidy(v)) for v in dict.fromkeys(key.values)}
        values = [shown[value] for value in key.values]
        if len(spellings) < 2:
            continue
        repeats = Repeats(without_whole_domains(values, labels, domains), labels, key.source)
        # The names were judged site by site.
        if key.source == "name" or repeats.are_ids(key):
            found.append((key, repeats))
        elif 1 < len(set(values) - {""}) < sum(map(bool, values)) and not repeats.restate_the_class:
            unused.append(key)

    # The surest come first, and of those the finest, so that a coarser one can only join them.
    found.sort(key=lambda f: (f[0].source != "stated", f[1].form == "word", -len(f[1])))
    declared = groups = [entry.group for entry in listing.entries]
    sources: set[Source] = set()
    for key, repeats in found:
        ids = key.values if key.source == "name" else repeats.values
        if not key.title or (key.source == "column" and repeats.form in ("number", "amount")):
            ids = within_domains(ids, labels, domains)
        joined = join_names(ids, groups) if groups is not declared else join_names(groups, ids)
        overlaps = any(old and new for old, new in zip(groups, ids, strict=True))
        if _collapses(groups, ids, joined):
            if (
                may_stop
                and groups is declared
                and key.title
                and "group" not in case.reading.columns
            ):
                evidence = f"The values of {key.what} repeat like ids, across the groups."
                readings = {"they are the patients or objects": key.flag}
                if case.listing.table:
                    readings["the column 'group' is"] = flag("group", "group")
                raise case.question(evidence, readings)
            unused.append(key)
        elif overlaps and not _may_join_groups(key, repeats, sources):
            unused.append(key)
        else:
            if may_stop and key.source != "stated":
                _question_the_split(case, key, ids)
            if _count(joined) < _count(groups):
                _announce(listing, key, ids)
            groups = joined
            sources.add(key.source)
    listing.set_groups(groups)
    return unused


def _question_gaps(case: Case, ids: Sequence[str], what: str, *, may_stop: bool) -> None:
    """People type an id on a patient's first row alone. Nothing is filled down for them."""
    named = [own for own in ids if own]
    is_sparse = 1 < len(named) == len(set(named)) <= 0.75 * len(ids) and ids[0]
    if not (case.listing.table and is_sparse):
        return
    labels = _labels(case.listing.entries)
    same = [labels[row] == labels[row - 1] for row, own in enumerate(ids) if not own]
    if sum(same) >= 0.75 * len(same):
        evidence = (
            f"No id in {what} is on two rows, and {count(len(same), 'row')} below them have none. "
            "If an id holds for the rows below it, fill it down."
        )
        if may_stop:
            raise case.question(evidence, {"those rows have no group": flag("group", "")})
        case.listing.report("unexplained", ".", evidence)


def _may_join_groups(key: Key, repeats: Repeats, taken: set[Source]) -> bool:
    """Above the patients, a key with a few values is their ward, their kind or a shard."""
    if key.source == "stated" or (repeats.form == "code" and repeats.are_many):
        return True
    is_only_clue = taken.isdisjoint({"stated", "column"})
    return key.source == "folder" and repeats.form != "word" and is_only_clue


def _collapses(groups: Sequence[str], ids: Sequence[str], joined: Sequence[str]) -> bool:
    """Whether two keys cross, as patients and their views do, so that a join would merge all."""
    rows = [row for row in zip(groups, ids, joined, strict=True) if all(row)]
    if not rows:
        return False
    before, own, after = (len(set(column)) for column in zip(*rows, strict=True))
    return 2 * after <= min(before, own)


def _question_the_split(case: Case, key: Key, ids: Sequence[str]) -> None:
    """A group on both sides costs the user images of their own test set, so no guess may."""
    sides = defaultdict(set)
    for entry, own in zip(case.listing.entries, ids, strict=True):
        if own and entry.labels:
            sides[own].add(entry.split)
    if divided := [own for own, splits in sides.items() if len(splits) > 1]:
        splits = " and ".join(SPLIT_NAMES[split] for split in sorted(sides[divided[0]]))
        evidence = (
            f"Some images are tied together by {key.what}, as by an id. But {len(divided):,} of "
            f"those ids are on both sides of your split, as '{divided[0]}' is in {splits}."
        )
        readings = {"they are no ids, or each split counts anew": flag("group", "")}
        if key.flag and any(TRAIN not in splits for splits in sides.values()):
            readings["they are the same patients, and are not to be scored"] = key.flag
        raise case.question(evidence, readings)


def _folder_keys(case: Case) -> Iterator[Key]:
    """One for each level of the folders that are not an image's class, domain or split."""
    layout = layout_levels(case.reading.layout) if case.reading.layout else []
    has_domains = len({entry.domain for entry in case.listing.entries}) > 1

    @cache
    def spare(folder: str, label: str, domain: str) -> list[str]:
        parts = [part for part in folder.split("/")[len(layout) :] if part]
        for own in [] if layout else [domain, label] if has_domains else [label]:
            keys = list(map(name_key, parts))
            if name_key(own) in keys:
                del parts[keys.index(name_key(own))]
        return [part for part in parts if split_of(part) is None]

    entries = case.listing.entries
    folders = [
        [] if e.group else spare(e.path.rpartition("/")[0], e.label, e.domain) for e in entries
    ]
    for level in range(max(map(len, folders), default=0)):
        values = [own[level] if level < len(own) else "" for own in folders]
        inner = (
            own[level + 1] if level + 1 < len(own) else entry.path.rpartition("/")[2]
            for own, entry in zip(folders, entries, strict=True)
        )
        if all(_is_shard(*pair) for pair in zip(values, inner, strict=True) if pair[0]):
            continue
        is_below_class = not level and not layout and case.data is not None and case.data.is_dir()
        how = case.layout(below="group") if is_below_class and any(_labels(entries)) else ""
        yield Key("their folders", values, "folder", how if "group" in how else "")


def _is_shard(folder: str, inner: str) -> bool:
    """As `p10` is for `p10000032`: it is only the start of the names in it."""
    rest = inner.partition(".")[0].removeprefix(folder)
    return inner.startswith(folder) and len(rest) > 3 and rest[:4].isalnum()


def _announce(listing: Listing, key: Key, ids: Sequence[str]) -> None:
    names = [name for name in dict.fromkeys(ids) if name]
    message = (
        f"{count(sum(map(bool, ids)))} are kept together in {count(len(names), 'group')} by "
        f"{key.what}: {some(names, 3)}. {_TURN_OFF}"
    )
    listing.report("groups", ".", message, "note")


def _remark_on(listing: Listing, unused: Sequence[Key]) -> None:
    if titles := [key.title for key in unused if key.title]:
        site = min(titles, key=lambda title: not names_domains(title))
        message = (
            f"Not used, although their values repeat: the columns {some(titles)}. If one is the "
            f"patient or object, name it, as in {flag('group', titles[0])}. If one is the site, "
            f"name it, as in {flag('domain', site)}. If one is your split, write train, "
            "validation or test in it."
        )
        listing.report("unexplained", ".", message, "note")
    if folders := [name for key in unused if key.source == "folder" for name in key.values if name]:
        message = (
            f"Folders such as {some(list(dict.fromkeys(folders))[:3])} are not taken as groups. If "
            "each is one patient or object, say so with --layout or in a column 'group'."
        )
        listing.report("unexplained", ".", message, "note")


def _labels(entries: Sequence[Entry]) -> list[str]:
    return ["|".join(entry.labels) for entry in entries]


def _count(groups: Sequence[str]) -> int:
    return len(set(groups) - {""}) + list(groups).count("")
