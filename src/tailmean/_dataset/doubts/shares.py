"""A split under names that are not known, told by how it divides the classes."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, product

from tailmean._core.manifest import TRAIN
from tailmean._dataset.doubts.keys import Key, form_of
from tailmean._dataset.doubts.question import Case
from tailmean._dataset.listing.entries import Listing, flag
from tailmean._dataset.listing.labels import truth_of
from tailmean._dataset.usual import names_a_circumstance

_FEWEST_IMAGES = 24
_TRAINING_SHARES = (0.6, 0.95)


def as_a_split(values: Sequence[str], listing: Listing, *, in_blocks: bool = False) -> str:
    """The evidence, if the values cut every class into the same unequal shares, to one image.

    A program has done that: sites and facts seldom come so close. Values that stand `in_blocks`,
    as where two tables were joined end to end, need only each have every class.
    """
    if any(entry.split != TRAIN for entry in listing.entries):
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
    errors = (cells[value, c] - shares[value] * classes[c] for value, c in product(parts, classes))
    if len(cells) < len(parts) * len(classes) or not (in_blocks or max(map(abs, errors)) < 1):
        return ""
    listed = ", ".join(f"'{value}' {share:.0%}" for value, share in shares.items())
    return f"every class as a split does: {listed}"


def column_as_a_split(title: str, values: Sequence[str], listing: Listing) -> str:
    """As `as_a_split`, for a column of words that are not yes and no."""
    distinct = set(values)
    are_names = all(form_of(value) == "word" and truth_of(value) is None for value in distinct)
    if not are_names or names_a_circumstance(title):
        return ""
    in_blocks = bool(listing.table) and sum(1 for _ in groupby(values)) == len(distinct)
    return as_a_split(values, listing, in_blocks=in_blocks)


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
