"""Which images the user has set apart for testing, beyond split folders and split columns."""

from dataclasses import replace

from tailmean._core.manifest import TEST, TRAIN, Problem
from tailmean._core.text import some
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.names import split_of, splits_in


def settle_marks(listing: Listing, reading: Reading) -> Listing:
    """With each domain that is named like a test set marked as test, unless the user says more."""
    if reading.switches_off("split"):
        return replace(
            listing,
            entries=[entry._replace(split=TRAIN) for entry in listing.entries],
            problems=[problem for problem in listing.problems if problem.kind != "split_folders"],
        )
    domains = {entry.domain for entry in listing.entries}
    # A lone domain is named after the data, which the user chose to train on.
    if "split" in reading.columns or len(domains) < 2:
        return listing
    marked = {entry.domain for entry in listing.entries if entry.split != TRAIN}
    beside_training = any(TRAIN in splits_in(domain) for domain in domains)
    tests = {domain for domain in domains - marked if _is_a_test_set(domain, beside_training)}
    if not tests:
        return listing
    message = (
        f"Taken for test data by its name, and so never trained on: {some(sorted(tests))}. "
        "'--column split=' turns that off."
    )
    return replace(
        listing,
        entries=[
            entry._replace(split=TEST) if entry.domain in tests else entry
            for entry in listing.entries
        ],
        problems=[*listing.problems, Problem("test_domain", min(tests), message, "note")],
    )


def _is_a_test_set(domain: str, beside_training: bool) -> bool:
    """`seg_test` is one. `test bench` is a place, unless another domain is called `train ...`."""
    words = splits_in(domain)
    if TRAIN in words:
        return False
    return split_of(domain) == TEST or words[-1:] == [TEST] or (beside_training and TEST in words)
