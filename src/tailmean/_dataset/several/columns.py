"""Several labels in columns of zeros and ones."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from tailmean._core.errors import InputError
from tailmean._core.manifest import ABSENT, PRESENT, UNKNOWN
from tailmean._core.text import some
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.labels import is_missing, truth_of
from tailmean._dataset.listing.sheets.sheet import LABEL_PREFIX, Sheet
from tailmean._dataset.listing.splits import first_faults
from tailmean._dataset.names import bare, name_key
from tailmean._dataset.several.label_set import LabelSet
from tailmean._dataset.usual import ROLES

BLANK = 2
"""Beside `PRESENT`, `ABSENT` and `UNKNOWN`: a cell that only the user can explain."""


@lru_cache(4096)
def truth_in(cell: str) -> int | None:
    """What a cell says of its label, or None if it is no such cell."""
    if re.fullmatch(r"[?？]+|[-−]1([.,]0*)?", cell):
        return UNKNOWN
    if is_missing(cell) or cell == "NA":
        return BLANK
    truth = truth_of(cell)
    return None if truth is None else PRESENT if truth else ABSENT


def holds_truths(cells: Iterable[str]) -> bool:
    truths = set(map(truth_in, set(cells)))
    return None not in truths and truths != {BLANK}


def _mostly_truths(cells: Sequence[str]) -> bool:
    """A few faulty cells are then refused by their rows."""
    return 2 * sum(truth_in(cell) is not None for cell in cells) >= len(cells)


def finder(names: Sequence[str]) -> Callable[[str], list[int]]:
    """The places of a name in any letter case, or else with other gaps between its words."""
    by_key, by_words = defaultdict(list), defaultdict(list)
    for place, name in enumerate(names):
        by_key[name_key(name)].append(place)
        if words := _without_gaps(name):
            by_words[words].append(place)
    return lambda name: by_key.get(name_key(name)) or by_words.get(_without_gaps(name), [])


def _without_gaps(name: str) -> str:
    """Other signs stay, since `HER2+` is not `HER2-`."""
    return re.sub(r"[ _]|(?<=[^\W\d])[.-](?=[^\W\d])", "", name_key(name))


def _without_prefix(title: str) -> str:
    """Empty if it has none."""
    return title[len(LABEL_PREFIX) :] if title.lower().startswith(LABEL_PREFIX) else ""


def written_columns(sheet: Sheet) -> dict[int, str]:
    """The labels by column, if the table is as `check --write` writes several labels."""
    named = {i: name for i, title in enumerate(sheet.header) if (name := _without_prefix(title))}
    others = [bare(title) for i, title in enumerate(sheet.header) if title and i not in named]
    fits = sorted([*others, "label"]) == sorted(ROLES)
    return named if fits and all(_mostly_truths(sheet.column(i)) for i in named) else {}


def asked_columns(sheet: Sheet, reading: Reading) -> dict[int, str]:
    """The labels by column that the user or a model names. Empty if none of them is a column."""
    plain = finder(sheet.header)
    prefixed = finder([_without_prefix(title) for title in sheet.header])
    if reading.labels:
        found = {name: prefixed(name) or plain(name) for name in reading.labels}
    else:
        found = {}
        for name in reading.expected:
            # Beside its probability, `label_<name>` is a guess.
            columns = plain(name) or ([] if plain(f"p_{name}") else prefixed(name))
            found[name] = [i for i in columns if _mostly_truths(sheet.column(i))]
    named: dict[int, str] = {}
    for name, columns in found.items():
        if len(columns) > 1:
            raise InputError(
                f"'{sheet.file}' has more than one column for the label '{name}': "
                f"{some(sheet.header[i] for i in columns)}. Keep one."
            )
        if columns:
            named.setdefault(columns[0], name)
    if named and (lacking := [name for name in reading.labels if not found[name]]):
        raise no_such_columns(sheet, lacking)
    return named


def no_such_columns(sheet: Sheet, names: Sequence[str]) -> InputError:
    return InputError(
        f"'{sheet.file}' has no column of zeros and ones for {some(names)}. Its columns are "
        f"{some(filter(None, sheet.header), 40)}. If the labels are names in one of them, say "
        "which with --column label=NAME."
    )


def truths_in(sheet: Sheet, columns: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Of each row. After the last, it refuses any cell that is no truth."""
    faults = []
    for line, cells in sheet.rows:
        truths = tuple(truth_in(cells[i]) for i in columns)
        if None in truths:
            column = columns[truths.index(None)]
            faults.append(f"row {line} has {cells[column][:60]!r} under '{sheet.header[column]}'")
        yield tuple(UNKNOWN if truth is None else truth for truth in truths)
    if faults:
        raise InputError(
            f"In '{sheet.file}', {first_faults(faults)}. A label's column takes 1 or 0, true or "
            "false, yes or no, and ? or -1 for unknown. Correct the cells, or delete the rows."
        )


def from_columns(
    sheet: Sheet, named: Mapping[int, str], blank: int
) -> tuple[list[LabelSet], list[tuple[int, str]]]:
    """Each row's labels, with the truth `blank` for an empty cell. Also, for each row that has
    one, its line and the first such column."""
    label_sets, blanks = [], []
    seen: dict[tuple[int, ...], LabelSet] = {}
    columns, names = list(named), list(named.values())
    for truths, (line, _) in zip(truths_in(sheet, columns), sheet.rows, strict=True):
        if BLANK in truths:
            blanks.append((line, sheet.header[columns[truths.index(BLANK)]]))
        if truths not in seen:
            pairs = [(n, blank if t == BLANK else t) for n, t in zip(names, truths, strict=True)]
            seen[truths] = LabelSet(
                present=tuple(name for name, truth in pairs if truth == PRESENT),
                absent=tuple(name for name, truth in pairs if truth == ABSENT),
            )
        label_sets.append(seen[truths])
    return label_sets, blanks
