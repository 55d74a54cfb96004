"""Which images the user has set apart for testing, beyond split folders and split columns."""

from dataclasses import replace

from tailmean._core.manifest import TEST, TRAIN, VALIDATION, Problem
from tailmean._core.text import some
from tailmean._dataset.listing.entries import Listing, Reading
from tailmean._dataset.names import splits_in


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
    unmarked = {domain: splits_in(domain) for domain in domains - marked}
    validating = sorted(domain for domain, splits in unmarked.items() if splits == {VALIDATION})
    if validating and any(TRAIN in splits_in(domain) for domain in domains):
        message = (
            f"Named like a validation split, but read as a domain to train on: {some(validating)}. "
            "Name the folders train and val, or put the split in a table's column 'split'. "
            "'--column split=' trains on every image."
        )
        refusal = Problem("split_name", validating[0], message, "error")
        listing = replace(listing, problems=[*listing.problems, refusal])
    tests = {name for name, splits in unmarked.items() if TEST in splits and TRAIN not in splits}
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
