"""Each row's group: from the column that is named so, or from those that evidently hold ids."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from tailmean._core.manifest import Problem
from tailmean._core.text import count, some
from tailmean._dataset.listing.columns import flag, free_columns
from tailmean._dataset.listing.labels import SPREADSHEET_ERRORS, is_missing
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import bare, name_key

_ID = r"((instance)?uid|uuid|id|identifier|no|nr|num|number|code|barcode|key|index|idx|hash|ref)"
_ID_TITLES = (
    rf"(patient(en)?|participant|donor|volunteer|subject|subj)(s|name|{_ID})?|pid|mrn|groups",
    rf"(pat|pt|person|individual|animal|mouse|user|writer|group){_ID}",
    rf"(case|study|exam|visit|encounter|accession){_ID}|case|accession",
    rf"(lesion|slide|wsi|specimen|biopsy|video)(name|{_ID})?",
    rf"(series|sample|nodule|tumou?r|eye|clip|seq|sequence|plant|object){_ID}",
)
"""Titles, as `bare` gives them. Who was pictured comes first, then the occasion, then the part."""
_PERSON = 0
"""The rank of the first of those titles."""
_FEW_WORDS = 5
"""Up to this many plain words are taken for kinds of something, and more for names."""
_FLAGS = ({"y", "n"}, {"t", "f"}, {"0", "1"})
_PLACEHOLDERS = frozenset({"", "none", "unknown", "missing", "anonymous", "anonymized", "na"})
"""As `bare` gives them, so that `-` and `?` are among them."""


@dataclass
class Groups:
    """The groups of a table, and what the user is to be told about them."""

    by_line: dict[int, str] = field(default_factory=dict)
    """Of the rows that have one."""
    columns: list[int] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def names_groups(title: str) -> bool:
    """Whether a column of this title evidently holds the ids of patients, lesions or the like."""
    return _rank(title) is not None


def read_groups(sheet: Sheet, columns: Mapping[str, int], named: Mapping[str, str]) -> Groups:
    """`columns` holds the roles that are known, and `named` what the user said with --column."""
    groups = Groups()
    domains = _keys(sheet, columns.get("domain"))
    if "group" in columns:
        groups.columns = [columns["group"]]
        names = _names(sheet, columns["group"], domains, groups.problems)
    else:
        names = [""] * len(sheet.rows)
    if "group" not in named:
        names = _with_evident_columns(names, sheet, columns, domains, groups)
    lines = (line for line, _ in sheet.rows)
    groups.by_line = {line: name for line, name in zip(lines, names, strict=True) if name}
    return groups


def _rank(title: str) -> int | None:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower())
    phrases = [bare(title)]
    for first, second in pairwise(words):
        # `age_group_id` is a kind of patient, and `no_lesion` no number.
        if re.fullmatch(_ID, second) and first != "group":
            phrases.append(first + second)
        elif first == "id":
            phrases.append(second + first)
    phrases += [word for word in words if word.endswith("id")]
    for rank, titles in enumerate(_ID_TITLES):
        if any(re.fullmatch(titles, phrase) for phrase in phrases):
            return rank
    return None


def _keys(sheet: Sheet, column: int | None) -> list[str]:
    if column is None:
        return [""] * len(sheet.rows)
    return [name_key(cell) for cell in sheet.column(column)]


def _with_evident_columns(
    names: list[str],
    sheet: Sheet,
    columns: Mapping[str, int],
    domains: Sequence[str],
    groups: Groups,
) -> list[str]:
    """Each row's group. The columns that are used, and the notes, are added to `groups`."""
    evident = [i for i in free_columns(sheet, columns.values()) if names_groups(sheet.header[i])]
    ranks = {column: _rank(sheet.header[column]) or 0 for column in evident}
    evident.sort(key=lambda column: (ranks[column], -len(set(sheet.column(column)))))
    classes = _keys(sheet, columns.get("label"))
    unused: dict[int, str] = {}
    for column in evident:
        title = sheet.header[column]
        notes: list[Problem] = []
        ids = _real_ids(_names(sheet, column, domains, notes), domains)
        joined = join_groups(names, ids, title) if groups.columns else ids
        has_person = any(ranks.get(used) == _PERSON for used in groups.columns)
        is_first_person = ranks[column] == _PERSON and not has_person
        # A patient may well hold several values of the column `group`.
        crosses = _collapses(names, joined) and (not is_first_person or _collapses(ids, joined))
        is_finer = not has_person and len(set(ids)) > len(set(names))
        if not any(ids):
            unused[column] = "it tells no two images of a domain apart"
        elif "label" in columns and _follows_classes(ids, classes):
            unused[column] = "each class has only one of its values"
        elif _are_plain_words(ids, title):
            unused[column] = "it holds a few plain words, and no ids"
        elif crosses and not (is_first_person or is_finer):
            unused[column] = f"its values recur across those of '{sheet.header[groups.columns[0]]}'"
        else:
            if crosses:
                unused |= dict.fromkeys(
                    groups.columns, f"its values recur across those of '{title}'"
                )
                groups.columns.clear()
            names = ids if crosses else joined
            groups.columns.append(column)
            groups.problems += notes
    for column, reason in unused.items():
        title = sheet.header[column]
        message = (
            f"The column '{title}' is not taken as the group, since {reason}. To use it all the "
            f"same, add {flag('group', title)}."
        )
        groups.problems.append(Problem("unused_column", sheet.file.name, message, "note"))
    if any(column in ranks for column in groups.columns):
        titles = " or ".join(f"'{sheet.header[column]}'" for column in groups.columns)
        total = count(len({name_key(name) for name in names if name}), "group")
        message = (
            f"Rows with the same {titles} stay together, in {total}. '--column group=' turns "
            "that off."
        )
        groups.problems.append(Problem("group_column", sheet.file.name, message, "note"))
    return names


def _names(sheet: Sheet, column: int, domains: Sequence[str], problems: list[Problem]) -> list[str]:
    """One column's group for each row, or an empty name."""
    cells = sheet.column(column)
    if _only_on_first_rows(cells):
        filled = _filled_down(cells, domains)
        if number := cells.count("") - filled.count(""):
            message = (
                f"'{sheet.header[column]}' seems to be typed only on each group's first row, so "
                f"the value above is taken for {count(number, 'empty cell')}, as "
                f"{some(filled[:1])} is until the next. Write NA where a row has no group."
            )
            problems.append(Problem("group_filled", sheet.file.name, message, "note"))
        cells = filled
    # pandas writes 3 as 3.0 beside an empty cell, and a spreadsheet 003 as 3.
    spellings: dict[str, str] = {}
    names = []
    for cell in cells:
        if is_missing(cell) or cell == "NA" or cell in SPREADSHEET_ERRORS:
            names.append("")
        elif whole := re.fullmatch(r"(\d+)([.,]00?)?", cell):
            names.append(spellings.setdefault(whole[1].lstrip("0"), whole[1]))
        else:
            names.append(cell)
    return names


def _only_on_first_rows(cells: Sequence[str]) -> bool:
    """As people type a group, and as a workbook's merged cells are saved to CSV."""
    typed = [cell for cell in cells if cell]
    if len(typed) < 2 or not cells[0] or "NA" in typed:
        return False
    if any(above and above == below for above, below in pairwise(cells)):
        return False
    gaps = [len(list(run)) for is_typed, run in groupby(cells, bool) if not is_typed]
    repeats = len(typed) - len(set(typed))
    # Otherwise the empty cells are a few unknown ids, or a part of the table that has none.
    return sum(gaps) > repeats and 2 * max(gaps) <= len(cells)


def _filled_down(cells: Sequence[str], domains: Sequence[str]) -> list[str]:
    filled = list(cells)
    for row in range(1, len(filled)):
        if not filled[row] and domains[row] == domains[row - 1]:
            filled[row] = filled[row - 1]
    return filled


def _real_ids(ids: Sequence[str], domains: Sequence[str]) -> list[str]:
    """Without placeholders. An id that a whole domain shares would leave it no validation image."""
    in_domain = defaultdict(list)
    for name, domain in zip(ids, domains, strict=True):
        in_domain[domain].append(name)
    shared = {domain for domain, names in in_domain.items() if len(set(names)) == 1 < len(names)}
    real = {name for name, domain in zip(ids, domains, strict=True) if domain not in shared}
    real = {name for name in real if bare(name) not in _PLACEHOLDERS}
    return [name if name in real else "" for name in ids]


def _are_plain_words(ids: Sequence[str], title: str) -> bool:
    """As yes and no are under `biopsy`. A title such as `patient_name` says that they are ids."""
    if re.search(rf"({_ID}|name)$", bare(title)):
        return False
    words = {name.lower() for name in ids if name}
    are_words = all(re.fullmatch(r"\D{2,}", word) for word in words)
    return words in _FLAGS or (are_words and len(words) <= _FEW_WORDS)


def _follows_classes(ids: Sequence[str], classes: Sequence[str]) -> bool:
    """As `lesion` does where it holds the kind of lesion, or `case` where it is case or control."""
    pairs = set(zip(classes, ids, strict=True))
    return len(pairs) == len(set(classes)) < len(ids)


def join_groups(names: Sequence[str], ids: Sequence[str], title: str) -> list[str]:
    """Each row's group, where rows with the same name or the same id are together.

    `title` says what the ids are.
    """
    merged_into: dict[str, str] = {}

    def final(name: str) -> str:
        passed = []
        while name_key(name) in merged_into:
            passed.append(name_key(name))
            name = merged_into[passed[-1]]
        merged_into.update(dict.fromkeys(passed, name))
        return name

    name_of_id: dict[str, str] = {}
    for name, key in zip(names, map(name_key, ids), strict=True):
        if name and key:
            first, this = final(name_of_id.setdefault(key, name)), final(name)
            if name_key(first) != name_key(this):
                merged_into[name_key(this)] = first
    joined = []
    for name, own_id in zip(names, ids, strict=True):
        if own_id and not name:
            # With its title, since lesion 3 is not patient 3.
            joined.append(final(name_of_id.get(name_key(own_id), f"{title} {own_id}")))
        else:
            joined.append(final(name))
    return joined


def _collapses(before: Sequence[str], after: Sequence[str]) -> bool:
    """Whether a join left under half of the groups, as a count within each patient does."""
    left = {name_key(new) for old, new in zip(before, after, strict=True) if old}
    had = {name_key(old) for old in before if old}
    return 2 * len(left) < len(had) or len(left) == 1 < len(had)
