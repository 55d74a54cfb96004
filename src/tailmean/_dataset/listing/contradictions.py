"""Whether the folders in which a table's images were found by name go against the table."""

import os
from collections import defaultdict
from collections.abc import Sequence

from tailmean._dataset.listing.entries import Entry, Listing
from tailmean._dataset.listing.predictions_file import column_of
from tailmean._dataset.listing.search import is_usual_folder, perhaps_others
from tailmean._dataset.names import bare, words_of
from tailmean._dataset.usual import split_of, splits_in

_PLAIN_WORDS = frozenset(
    {"label", "annotation", "metadata", "meta", "list", "table", "manifest", "index", "file"}
    | {"ground", "truth", "gt", "input", "export", "all", "info", "classes", "set", "split"}
)
"""Words that any table or folder may have in its name, also in the plural."""


def refuse_contradictions(listing: Listing, cells: Sequence[str]) -> None:
    """Raise InputError if the table's name, domains or splits speak of other folders.

    `cells` holds each entry's path as it is written.
    """
    assert listing.table
    table = listing.table.file
    rows_in: dict[tuple[str, ...], list[tuple[str, Entry]]] = defaultdict(list)
    for cell, entry in zip(cells, listing.entries, strict=True):
        written = cell.replace("\\", "/").removeprefix("./").split("/")
        if folder := tuple(entry.path.split("/")[: -len(written)]):
            rows_in[folder].append((cell, entry))
    marks: dict[int, int | None] = {}
    if "split" in listing.stated:
        marks = {entry.line: entry.split for entry in listing.entries}
    elif (column := column_of(listing.table, "split")) is not None:  # `predict` reads no split.
        marks = {line: split_of(row[column]) for line, row in listing.table.rows}
    shared = tuple(os.path.commonprefix(list(rows_in)))  # noqa: RUF071
    domains = {entry.domain for entry in listing.entries}
    # One folder may well hold several domains.
    claims = {table.stem, *domains} if len(domains) == 1 else {table.stem}
    is_elsewhere = _names_another_place("/".join(shared), claims)

    for folder, rows in rows_in.items():
        found_splits = {split for name in folder for split in splits_in(name)}
        own_splits = {marks.get(entry.line) for _, entry in rows} - {None} or splits_in(table.stem)
        other_split = bool(found_splits and own_splits) and found_splits.isdisjoint(own_splits)
        found_domains = set(map(bare, folder)) & set(map(bare, domains))
        other_domain = found_domains and {bare(e.domain) for _, e in rows} - found_domains
        if is_elsewhere or other_split or other_domain:
            cell, entry = rows[0]
            root = listing.root
            raise perhaps_others(table, cell, root / entry.path, root.joinpath(*shared))


def _names_another_place(folder: str, names: set[str]) -> bool:
    """As `siteA/` does for `siteB.csv`. A letter alone, as in `t.csv`, names no place."""
    found = _telling_words(folder)
    claims = [words for name in names if len(name) > 1 and (words := _telling_words(name))]
    return bool(claims) and not any(words <= found or found <= words for words in claims)


def _telling_words(name: str) -> set[str]:
    return {
        word
        for word in words_of(name)
        if _PLAIN_WORDS.isdisjoint({word, word.removesuffix("s")})
        and not is_usual_folder(word)
        and split_of(word) is None
    }
