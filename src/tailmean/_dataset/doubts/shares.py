"""A split under names that are not known, told by how it divides the classes."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby, product

from tailmean._core.manifest import TEST, TRAIN
from tailmean._dataset.doubts.keys import Key, form_of
from tailmean._dataset.doubts.question import Case
from tailmean._dataset.listing.entries import Listing, flag
from tailmean._dataset.listing.labels import truth_of
from tailmean._dataset.listing.layouts import file_names
from tailmean._dataset.names import bare, words_of
from tailmean._dataset.usual import names_a_circumstance, split_of

_FEWEST_IMAGES = 24
_TRAINING_SHARES = (0.6, 0.95)


def starts_as_a_test(names: Collection[str], listing: Listing) -> str:
    """The evidence, if one of two or three names is built on a usual one, as `Testdaten` is."""
    if not 1 < len(names) <= 3 or listing.is_split or "split" in listing.stated:
        return ""
    for name in sorted(names):
        starts = (bare(name)[:end] for end in range(4, len(bare(name))))
        if TEST in map(split_of, starts) and split_of(name) is None:
            return f"'{name}' starts as the name of a test set does"
    return ""


def as_a_split(values: Sequence[str], listing: Listing, *, slack: float = 0) -> str:
    """The evidence, if the values cut every class into the same unequal shares, to one image.

    A program has done that: sites and facts seldom come so close. Where there is another sign,
    `slack` allows so many standard deviations of a random draw more.
    """
    if listing.is_split:
        return ""
    pairs = zip(values, listing.entries, strict=True)
    cells = Counter((value, entry.label) for value, entry in pairs if entry.labels)
    parts = Counter(value for value, _ in cells.elements())
    classes = Counter(label for _, label in cells.elements())
    total = cells.total()
    if not 1 < len(parts) <= 3 or "" in parts or len(classes) < 2 or total < _FEWEST_IMAGES:
        return ""
    shares = {value: size / total for value, size in parts.most_common()}
    if not _TRAINING_SHARES[0] <= max(shares.values()) <= _TRAINING_SHARES[1]:
        return ""
    for (value, share), (label, size) in product(shares.items(), classes.items()):
        allowed = 1 + slack * math.sqrt(size * share * (1 - share))
        if not cells[value, label] or abs(cells[value, label] - share * size) >= allowed:
            return ""
    listed = ", ".join(f"'{value}' {share:.0%}" for value, share in shares.items())
    return f"every class as a split does: {listed}"


def column_as_a_split(title: str, values: Sequence[str], listing: Listing) -> str:
    """As `as_a_split`, for a column of words that are not yes and no."""
    distinct = set(values)
    are_names = all(form_of(value) == "word" and truth_of(value) is None for value in distinct)
    if not are_names or names_a_circumstance(title):
        return ""
    # Two tables that were joined end to end leave blocks.
    in_blocks = bool(listing.table) and sum(1 for _ in groupby(values)) == len(distinct)
    has_sign = in_blocks or starts_as_a_test(distinct, listing)
    return as_a_split(values, listing, slack=math.inf if has_sign else 0)


def question_shares(case: Case, columns: Sequence[Key]) -> None:
    for key in columns:
        if shares := column_as_a_split(key.title, key.values, case.listing):
            evidence = (
                f"The column '{key.title}' cuts {shares}. If it is your split, write train, "
                "validation or test in it."
            )
            readings = {"every image may be trained on": flag("split", "")}
            if case.listing.has_class_folders:
                evidence += " If it holds the labels, name its table instead of the folder."
            elif "domain" not in case.reading.columns:
                readings["it is the site"] = flag("domain", key.title)
            raise case.question(evidence, readings)
    _question_names(case)


def _question_names(case: Case) -> None:
    """Stop where every file is named for its split, as `train_0.png` and `test_0.png` are."""
    if case.listing.is_split:
        return
    examples: dict[int | None, str] = {}
    for entry, name in zip(case.listing.entries, file_names(case.listing), strict=True):
        words = set(words_of(name)).difference(words_of(entry.label))
        if not (splits := set(map(split_of, words)) - {None}):
            return
        examples = dict.fromkeys(splits, name) | examples
    if {TRAIN, TEST} <= examples.keys():
        evidence = (
            f"The files are named for a split, as '{examples[TRAIN]}' and '{examples[TEST]}' are. "
            "To keep it, sort them into train/ and test/, or give them a column 'split' in a table."
        )
        raise case.question(evidence, {"every image may be trained on": flag("split", "")})
