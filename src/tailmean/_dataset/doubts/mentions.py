"""Which images a cell or a text speaks of."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from tailmean._dataset.listing.entries import Entry
from tailmean._dataset.listing.search import name_keys
from tailmean._dataset.listing.sheets.sheet import Sheet
from tailmean._dataset.names import name_key

_PROBED_ROWS = 200
Matches = dict[int, int]
"""For each entry that a table speaks of, the row that does."""


class Mentions:
    """The entries, by their files' names, by their folders, and by how their names start."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._parts = [name_key(entry.path).split("/") for entry in entries]
        self._named: defaultdict[str, list[int]] = defaultdict(list)
        for place, parts in enumerate(self._parts):
            for key in name_keys(parts[-1]):
                self._named[key].append(place)

    def has_name(self, name: str) -> bool:
        return name_key(name) in self._named

    @cached_property
    def _by_end(self) -> dict[str, list[int]]:
        """Every end of each path, with and without its suffix."""
        ends = defaultdict(list)
        for place, parts in enumerate(self._parts):
            for start in range(len(parts)):
                for key in name_keys(parts[-1]):
                    ends["/".join([*parts[start:-1], key])].append(place)
        return ends

    @cached_property
    def _within(self) -> dict[str, list[int]]:
        """By a folder's name or path, or by the first part of a file's name."""
        within = defaultdict(list)
        for place, parts in enumerate(self._parts):
            folders = {"/".join(parts[:end]) for end in range(2, len(parts))}
            for key in {*parts[:-1], *folders, re.split(r"[_ ]", parts[-1])[0]}:
                within[key].append(place)
        return within

    def files(self, cell: str, folder: str = "") -> list[int]:
        """Those that a cell may mean, in a file that lies in `folder`."""
        return _longest(self._by_end, cell, folder)

    def knows(self, cell: str) -> bool:
        """Whether it is the path of an image or of a folder, and so no column's title."""
        return "/" in cell and bool(self.files(cell) or _longest(self._within, cell, ""))

    def match(self, sheet: Sheet, folder: str) -> tuple[int, Matches]:
        """The column that names the images, or else their patients, and what it names."""
        probed = [cells for _, cells in sheet.rows[:: len(sheet.rows) // _PROBED_ROWS + 1]]
        for index in (self._by_end, self._within):
            hits = []
            for column in range(len(sheet.header)):
                values = {row[column] for row in probed}
                # A column of small numbers matches some files that are named by number.
                weight = 0.5 if all(cell.isdigit() for cell in values) else 1
                hits.append(weight * sum(bool(_longest(index, cell, folder)) for cell in values))
            column = max(range(len(hits)), key=hits.__getitem__)
            if hits[column] and 4 * hits[column] >= len(probed):
                break
        else:
            return 0, {}
        matches: Matches = {}
        for row, (_, cells) in enumerate(sheet.rows):
            places = _longest(index, cells[column], folder)
            if index is self._by_end and len(places) > 1:
                places = self._told_apart(cells, column)
            matches |= dict.fromkeys(places, row)
        return column, matches

    def _told_apart(self, cells: Sequence[str], column: int) -> list[int]:
        """The one file of that name in the folders that the row's other cells name."""
        others = {name_key(cell) for i, cell in enumerate(cells) if i != column}
        name = name_key(cells[column])
        nearby = [place for key in others for place in self._by_end.get(f"{key}/{name}", ())]
        fits = Counter({p: len(others.intersection(self._parts[p][:-1])) for p in nearby})
        best = fits.most_common(2)
        return [best[0][0]] if best and (len(best) == 1 or best[0][1] > best[1][1]) else []

    def in_text(self, text: str, folder: str) -> tuple[set[int], Counter[str]]:
        """The images that a text names, and how often it has each other word."""
        words = Counter(re.findall(r"[\w./\\+#()-]+", text))
        lines = set(re.findall(r"[^\n\r\t,;|\"'<>]+", text))
        alone = set(re.findall(r"^\d+(?=\r?$)", text, re.MULTILINE))
        named: set[int] = set()
        for word in {*words, *(line for line in lines if " " in line.strip())}:
            is_a_count = word.isdigit() and len(word) < 5 and word[0] != "0" and word not in alone
            if not is_a_count and word != "0" and (places := self.files(word, folder)):
                named.update(places)
                del words[word]
        return named, words


def _longest(index: dict[str, list[int]], cell: str, folder: str) -> list[int]:
    """What the cell's longest end stands for. Its start may be another machine's folders."""
    parts = [part for part in name_key(cell).replace("\\", "/").split("/") if part.strip(".")]
    if parts and folder and (found := index.get("/".join([name_key(folder), *parts]))):
        return found
    for start in range(len(parts)):
        if found := index.get("/".join(parts[start:])):
            return found
    return []
