"""Whether the folders in which a table's images were found by name go against the table."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from tailmean._core.errors import InputError
from tailmean._dataset.listing.entries import Reading
from tailmean._dataset.listing.locate import Located
from tailmean._dataset.listing.search import is_usual_folder, perhaps_others
from tailmean._dataset.listing.sheets.sheet import ColumnRequest, Sheet
from tailmean._dataset.listing.split_columns import read_splits
from tailmean._dataset.names import bare, split_of, splits_in, words_of

_PLAIN_WORDS = frozenset(
    {"label", "annotation", "metadata", "meta", "list", "table", "manifest", "index", "file"}
    | {"ground", "truth", "gt", "input", "export", "all", "info", "classes", "set", "split"}
)
"""Words that any table or folder may have in its name, also in the plural."""
Folder = tuple[str, ...]


def refuse_contradictions(
    sheet: Sheet, cells: Sequence[tuple[int, str]], located: Located, reading: Reading
) -> None:
    """Raise InputError if the table's name, domains or splits speak of other folders.

    `cells` holds each path, as it is written, with its line.
    """
    domains, splits = _domains_and_splits(sheet, reading)
    rows_in: dict[Folder, list[int]] = defaultdict(list)
    for row, ((_, cell), path) in enumerate(zip(cells, located.paths, strict=True)):
        written = cell.replace("\\", "/").removeprefix("./").split("/")
        if folder := tuple(path.split("/")[: -len(written)]):
            rows_in[folder].append(row)
    shared = tuple(os.path.commonprefix(list(rows_in)))  # noqa: RUF071
    every_domain = set(domains.values())
    is_elsewhere = _names_another_place(shared, sheet.file.stem, every_domain)

    for folder, rows in rows_in.items():
        lines = [cells[row][0] for row in rows]
        found_splits = {split for name in folder for split in splits_in(name)}
        own_splits = {splits[line] for line in lines if line in splits}
        own_splits = own_splits or splits_in(sheet.file.stem)
        other_split = bool(found_splits and own_splits) and found_splits.isdisjoint(own_splits)
        found_domains = set(map(bare, folder)) & set(map(bare, every_domain))
        own_domains = {bare(domains[line]) for line in lines if line in domains}
        other_domain = bool(found_domains and own_domains - found_domains)
        if is_elsewhere or other_split or other_domain:
            file = located.root / located.paths[rows[0]]
            raise perhaps_others(
                sheet.file, cells[rows[0]][1], file, located.root.joinpath(*shared)
            )


def _domains_and_splits(
    sheet: Sheet, reading: Reading
) -> tuple[Mapping[int, str], Mapping[int, int]]:
    """Both by line, and empty where the table does not say."""
    request = ColumnRequest(("path",), reading.columns)
    columns = {}
    for role in ("path", "label", "domain", "split"):
        if found := request.matches(role, sheet.header):
            columns[role] = found[0]
    domains, splits = {}, {}
    if "domain" in columns:
        domains = {line: row[columns["domain"]] for line, row in sheet.rows}
    with suppress(InputError):  # A verb that needs the split refuses it itself.
        splits = read_splits(sheet, columns, reading.columns, ()).by_line
    return domains, splits


def _names_another_place(folder: Folder, table: str, domains: Collection[str]) -> bool:
    """As `siteA/` does for `siteB.csv`. One folder may well hold several domains."""
    found = _telling_words("/".join(folder))
    names = [table, *domains] if len(domains) == 1 else [table]
    # A letter alone, as in `t.csv`, names no place.
    claims = [_telling_words(name) for name in names if len(name) > 1]
    claims = [words for words in claims if words]
    return bool(claims) and not any(words <= found or found <= words for words in claims)


def _telling_words(name: str) -> set[str]:
    return {
        word
        for word in words_of(name)
        if _PLAIN_WORDS.isdisjoint({word, word.removesuffix("s")})
        and not is_usual_folder(word)
        and split_of(word) is None
    }
