"""Several labels on several rows: an image is listed once for each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tailmean._core.errors import InputError
from tailmean._core.text import count
from tailmean._dataset.listing.entries import Entry, Listing, with_label_sets
from tailmean._dataset.names import name_key
from tailmean._dataset.several.columns import holds_truths
from tailmean._dataset.several.label_set import LabelSet

_FEWEST_REPEATED = 3
_REPEATED_SHARE = 0.02
"""Fewer images under two labels are mistakes, and get a warning."""


def repeated_paths(paths: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Those that stand on several rows with different labels, if they are many."""
    labels_of = defaultdict(set)
    for path, label in zip(paths, labels, strict=True):
        if path and label:
            labels_of[path].add(label)
    found = [p for p, own in labels_of.items() if len(own) > 1 and len(set(map(name_key, own))) > 1]
    return found if len(found) >= max(_FEWEST_REPEATED, _REPEATED_SHARE * len(labels_of)) else []


def join_rows(listing: Listing) -> None:
    """Leave one entry for each image, with the labels of all its rows."""
    assert listing.table
    rows_of = defaultdict(list)
    for row, entry in enumerate(listing.entries):
        rows_of[entry.path].append(row)
    repeated = [rows for rows in rows_of.values() if len(rows) > 1]
    if not repeated:
        return
    file = listing.table.file
    listing.taken += f" Rows with the same path are one image, as for {count(len(repeated))}."
    for title, cells in listing.spare.items():
        if holds_truths(cells) and any(len({cells[r] for r in rows}) > 1 for rows in repeated):
            message = (
                f"Each row of '{file.name}' gives its image a label, whatever it has under "
                f"'{title}'. If that says whether the label is there, delete the rows that say no."
            )
            listing.report("unexplained", file.name, message)

    joined = [_joined(listing, [listing.entries[row] for row in rows]) for rows in rows_of.values()]
    listing.entries = with_label_sets(joined, [entry.label_set for entry in joined])
    listing.spare = {
        title: [next(filter(None, (cells[row] for row in rows)), "") for rows in rows_of.values()]
        for title, cells in listing.spare.items()
    }
    kept = [listing.table.rows[rows[0]] for rows in rows_of.values()]
    listing.table = replace(listing.table, rows=kept, files=list(rows_of))


def _joined(listing: Listing, entries: Sequence[Entry]) -> Entry:
    assert listing.table
    first = next((entry for entry in entries if entry.group), entries[0])
    for entry in entries:
        differences = {
            "domains": name_key(entry.domain) != name_key(first.domain),
            "groups": name_key(entry.group) not in ("", name_key(first.group)),
            "splits": entry.split != first.split,
        }
        for what in filter(differences.get, differences):
            raise InputError(
                f"In '{listing.table.file}', rows {first.line} and {entry.line} give the image "
                f"'{entry.path}' different {what}. Correct one of them."
            )
    present = dict.fromkeys(name for entry in entries for name in entry.label_set.present)
    is_whole = all(entry.label_set.absent is None for entry in entries)
    return first._replace(label_set=LabelSet(tuple(present), None if is_whole else ()))
