"""Whether the values of a column, a folder level or a part of the names repeat as ids do."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal

from tailmean._dataset.names import series_of, words_of
from tailmean._dataset.usual import names_a_circumstance, names_groups

DATE = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d(?:[-_./年]\d\d?[-_./月]\d\d?日?|(?:0[1-9]|1[0-2])[0-3]\d)"
    r"|\d\d?[-_./]\d\d?[-_./](?:19|20)\d\d)(?!\d)"
)
SECOND = re.compile(r"\d{8}T\d{6}")
HASH = re.compile(r"(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{8,}", re.IGNORECASE)
_AMOUNT = re.compile(r"[-+<>]?\d+([.,]\d+|[-–x×:]\d\d?\d?\+?|\+|%)|-\d+|(19|20)\d\d([-/]\d\d)?")

Form = Literal["code", "number", "word", "amount"]
Source = Literal["stated", "column", "folder", "name"]
"""A `stated` key is one that the data itself calls an id, as `patient_id` or DICOM does."""
_FEWEST = {"code": 6, "number": 8, "word": 10, "amount": 8}
_FEWEST_IN_ONE_CLASS_EACH = 4
"""Fewer values are sides, cameras or kinds, and would leave no fair validation set."""
_OF_A_CLASS = {"stated": 0.9, "column": 0.5, "folder": 0.5, "name": 1 / 3}
"""A value that stands for more of one class is that class's code, or one of its few kinds."""


def form_of(value: str) -> Form:
    """Dates and measurements are amounts. A second names one picture."""
    if SECOND.fullmatch(value):
        return "code"
    if _AMOUNT.fullmatch(value) or re.fullmatch(rf"({DATE.pattern})([ T][\d:.+Z-]+)?", value):
        return "amount"
    if value.isdigit():
        return "number" if len(value) < 5 else "code"
    is_initials = value.isascii() and value.isalpha() and value.isupper() and 2 < len(value) < 7
    return "code" if is_initials or re.search(r"\d", value) else "word"


def is_long(value: str) -> bool:
    """Whether it is too long to be a count, so that two sites would not both arrive at it."""
    if DATE.search(value) or SECOND.fullmatch(value):
        return False
    return bool(
        re.search(r"[1-9]\d{5}", value) or re.search(r"(?i)(?=\d*[a-f])[0-9a-f]{12}", value)
    )


@dataclass(frozen=True)
class Key:
    """One value for each entry, or "" where it has none."""

    what: str
    """For messages, as in "the column 'cow'"."""
    values: Sequence[str]
    source: Source
    flag: str = ""
    """The flag that declares it as the group, if there is one."""
    title: str = ""
    in_table_order: Sequence[str] = ()
    """A column's cells. They have no title and no such order where they are of no table."""


class Repeats:
    """How some values repeat, beside each one's label. Values that name nobody are blanked."""

    def __init__(self, values: Sequence[str], labels: Sequence[str], source: Source) -> None:
        sizes = Counter(filter(None, values))
        forms = {value: form_of(value) for value in sizes}
        tally = Counter(forms.values())
        self.form: Form = max(tally, key=tally.__getitem__, default="amount")
        if self.form == "amount" and source == "folder":  # A day's pictures belong together.
            self.form = "number"
        unlike = {"amount"} if source == "name" else set()
        if self.form != "word" and (source == "name" or tally["word"] <= 3):
            unlike.add("word")  # `unknown` among ids, or `IMG` among patients' initials.
        total = sizes.total()
        self.sizes = {
            value: size
            for value, size in sizes.items()
            if forms[value] not in unlike and (2 * size <= total or len(sizes) < _FEWEST["code"])
        }
        self.values = [value if value in self.sizes else "" for value in values]
        self.rows = sum(self.sizes.values())
        self.in_repeats = sum(size for size in self.sizes.values() if size > 1)
        self._labels = labels
        self._source = source

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def are_many(self) -> bool:
        """Ids make many small groups, where kinds make a few large ones."""
        return len(self) >= 10 and len(self) ** 2 >= (3 if self.form == "word" else 1) * self.rows

    @cached_property
    def _cells(self) -> Counter[tuple[str, str]]:
        return Counter(pair for pair in zip(self.values, self._labels, strict=True) if all(pair))

    @cached_property
    def restate_the_class(self) -> bool:
        """Whether most images have a value that says little else than their class does."""
        classes = Counter(self._labels)
        if self._source == "name":  # A class's other files may be named in another way.
            classes = Counter(label for _, label in self._cells.elements())
        share = _OF_A_CLASS[self._source]
        restating = sum(
            size
            for (value, label), size in self._cells.items()
            if size > share * classes[label] and 10 * size > 9 * self.sizes[value]
        )
        return 2 * restating > self.rows

    @cached_property
    def keep_their_label(self) -> bool:
        """Whether images of one value share their label far more often than chance would have."""
        classes: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for (value, label), size in self._cells.items():
            classes[label] += size
            sizes[value] += size
        pairs = sum(size * (size - 1) for size in sizes.values())
        if len(classes) < 2 or not pairs:
            return False
        chance = sum((size / classes.total()) ** 2 for size in classes.values())
        agreeing = sum(size * (size - 1) for size in self._cells.values()) / pairs
        surprise = (sizes.total() - len(sizes)) * -math.log(chance)
        return agreeing - chance >= 0.6 * (1 - chance) and surprise >= 2.5

    def are_ids(self, key: Key) -> bool:
        if len(self) < 2 or self.restate_the_class:
            return False
        if key.source == "stated":  # Under `lesion` or `case`, a few words are kinds.
            return self.form != "word" or len(self) > 5 or not key.title or _ends_in_id(key.title)
        if not self.in_repeats:
            return False
        if key.source != "column" and names_groups(series_of(self.sizes) or ""):
            return True
        if key.source == "folder":  # Someone has put these images together.
            fewest = _FEWEST["code"] if self.form == "word" else _FEWEST["code"] - 1
        elif self.form == "word" and not (self.are_many or _ends_in_id(key.title)):
            return False
        else:
            fewest = _FEWEST[self.form]
        if self.keep_their_label and (self.form in ("code", "number") or key.source == "folder"):
            fewest = _FEWEST_IN_ONE_CLASS_EACH
        if len(self) < fewest:
            return False
        return key.source != "column" or self._are_more_than_a_fact(key)

    def _are_more_than_a_fact(self, key: Key) -> bool:
        """A column as readily holds an age, a width or a country, which repeat by chance."""
        if self.keep_their_label or self.form == "amount":
            return self.keep_their_label
        is_fact = self.form == "word" or names_a_circumstance(key.title) or self._are_measured()
        if self.are_many and (_ends_in_id(key.title) or not is_fact):
            return True
        cells = [cell for cell in key.in_table_order if cell in self.sizes]
        stretches = sum(1 for _ in groupby(cells))
        stand_together = stretches <= 1.1 * len(set(cells)) and len(cells) - stretches >= 5
        return stand_together and len(self) >= _FEWEST["number"]

    def _are_measured(self) -> bool:
        """Measurements are as often one apart as equal, and unlike a count they leave gaps."""
        sizes = Counter({int(v): size for v, size in self.sizes.items() if v.isdecimal()})
        if self.form != "number" or not sizes or min(sizes) < 2 or max(sizes) > 999:
            return False
        equal = sum(size * (size - 1) for size in sizes.values())
        one_apart = sum(size * sizes[value + 1] for value, size in sizes.items())
        has_gaps = len(sizes) <= max(sizes) - min(sizes)
        return max(sizes) < 100 or (has_gaps and 2 * one_apart > equal)


def _ends_in_id(title: str) -> bool:
    return bool({"id", "nr", "no", "number", "name"}.intersection(words_of(title)[-1:]))


def without_whole_domains(
    values: Sequence[str], labels: Sequence[str], domains: Sequence[str]
) -> list[str]:
    """Blank in each domain that has one value for each class, and so could validate nothing."""
    in_cell = defaultdict(set)
    for value, label, domain in zip(values, labels, domains, strict=True):
        in_cell[domain, label].add(value)
    divided = {domain for (domain, _), own in in_cell.items() if len(own) > 1 or "" in own}
    sizes = Counter(domains)
    pairs = zip(values, domains, strict=True)
    return [value if domain in divided or sizes[domain] < 5 else "" for value, domain in pairs]


def within_domains(
    values: Sequence[str], labels: Sequence[str], domains: Sequence[str]
) -> list[str]:
    """As `north/7`, where each domain seems to count up anew.

    Equal values in two domains are one group if they are long, if only a few recur, or if they
    keep their one label.
    """
    seen: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for value, label, domain in zip(values, labels, domains, strict=True):
        if value:
            seen[value].add((domain, label))
    at = {value: {domain for domain, _ in places} for value, places in seen.items()}
    shared = {value for value in seen if len(at[value]) > 1 and not is_long(value)}
    own = Counter(domain for each in at.values() for domain in each)
    recurring = Counter(domain for value in shared for domain in at[value])
    are_few = all(5 * number <= own[domain] for domain, number in recurring.items())
    steady = sum(len({label for _, label in seen[value]}) == 1 for value in shared)
    if are_few or (any(labels) and steady >= 0.9 * len(shared)):
        shared = {value for value in shared if form_of(value) in ("word", "amount")}
    return [f"{d}/{v}" if v in shared else v for v, d in zip(values, domains, strict=True)]
