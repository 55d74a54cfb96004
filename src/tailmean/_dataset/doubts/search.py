"""The one search for what a reading leaves unexplained.

Where care costs only a little pessimism, as a group does, it is taken and reported. Where a guess
would change the classes or the sites, or which images are trained on and tested, the search stops.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.text import count
from tailmean._dataset.doubts.beside import Beside
from tailmean._dataset.doubts.grouping import column_key, find_groups, take_keys
from tailmean._dataset.doubts.keys import Key
from tailmean._dataset.doubts.levels import question_levels
from tailmean._dataset.doubts.question import Case, Question
from tailmean._dataset.doubts.shares import question_shares
from tailmean._dataset.listing.entries import Entry, Listing, Reading
from tailmean._dataset.listing.frames import Data, Frame
from tailmean._dataset.listing.layouts import list_data
from tailmean._dataset.listing.predictions_file import column_of, is_predictions
from tailmean._dataset.listing.walk import existing
from tailmean._dataset.names import bare, name_key
from tailmean._dataset.usual import patient_id

_NEGATIVE = re.compile(r"-\d+(\.0)?")


def labelled_table(
    data: Data, reading: Reading, aliases: Mapping[str, str], grades: Sequence[str] = ()
) -> Listing:
    """Raises InputError where the data has no reading, and `Question` where it has several."""
    if reading.expected:  # A column may have the name of an alias.
        reading = replace(reading, expected=[*reading.expected, *aliases])
    case = replace(_case(data, reading, labelled=True), aliases=aliases, grades=grades)
    listing = case.listing
    if listing.doubt:
        raise case.question(*listing.doubt)
    if not any(entry.labels for entry in listing.entries):
        return listing
    if listing.has_class_folders and "domain" not in listing.stated:
        question_levels(case)
    if not listing.has_class_folders and "label" not in listing.stated:
        _question_negative_label(case)
    if listing.table and is_predictions(listing.table):
        # Its few answers must not change the groups that its whole site has.
        site = unlabelled_table(data, reading.without("split"))
        listing.set_groups(entry.group for entry in site.entries)
    else:
        _search(case, labelled=True)
    return listing


def unlabelled_table(data: Data, reading: Reading, classes: Sequence[str] = ()) -> Listing:
    """Every image, with its group and its split. No doubt about its label stops this.

    `classes` are a model's. A folder or a name that is one of them is then no patient.
    """
    case = _case(data, reading, labelled=False)
    listing = case.listing
    if (table := listing.table) and is_predictions(table):
        if any(entry.group for entry in listing.entries):
            return listing  # They were searched for when it was written.
        if (guesses := column_of(table, "label")) is not None:
            classes = [*classes, *set(table.column(guesses))]
    if not any(entry.labels for entry in listing.entries):
        by_key = {bare(name): name for name in classes if bare(name)}
        listing.entries = [_as_sorted(entry, by_key) for entry in listing.entries]
    _search(case, labelled=False)
    return listing


def draft_table(data: Data, reading: Reading, error: InputError) -> Listing:
    """For a person to correct: the reading that is in doubt, or else the images without labels.

    It has the groups that can be found, since nothing is added to a table that was written.
    """
    if not isinstance(error, Question):
        return unlabelled_table(data, reading.without("split"))
    _search(error.case, labelled=False)
    return error.case.listing


def with_patients(listing: Listing, entries: list[Entry], patients: Sequence[str]) -> Listing:
    """The listing of these entries, once their files have given DICOM's PatientID or ""."""
    listing = replace(listing, entries=entries, problems=list(listing.problems))
    if any(patients) and "group" not in listing.stated:
        key = Key("DICOM's PatientID", list(map(cache(patient_id), patients)), "stated")
        take_keys(Case(listing, Reading(), None), [key], may_stop=False)
    return listing


def join_patients(groups: Sequence[str], patients: Sequence[str]) -> list[str]:
    """As `with_patients`, for images of which only the groups are known."""
    entries = [Entry("", group=group) for group in groups]
    return [entry.group for entry in with_patients(Listing(Path()), entries, patients).entries]


def _case(data: Data, reading: Reading, *, labelled: bool) -> Case:
    listing = list_data(data, reading, labelled=labelled)
    return Case(listing, reading, None if isinstance(data, Frame) else existing(data))


def _search(case: Case, *, labelled: bool) -> None:
    listing = case.listing
    keys = [column_key(title, cells) for title, cells in listing.spare.items()]
    if listing.has_class_folders or not (labelled or listing.table):
        keys += Beside(case, labelled=labelled).keys
    if labelled and "split" not in listing.stated:
        question_shares(case, keys)
    if "group" not in listing.stated:
        find_groups(case, keys, labelled=labelled)


def _as_sorted(entry: Entry, classes: Mapping[str, str]) -> Entry:
    """With the class that a folder or the start of its name gives, and the site above that."""
    *folders, name = entry.path.split("/")
    by_folder = [classes[key] for key in map(bare, folders) if key in classes]
    label = by_folder[-1] if by_folder else classes.get(bare(re.split(r"\d", name)[0]))
    # A folder's top level was its domain so far. Numbered ones are as likely to be patients.
    is_site = by_folder and bare(entry.domain) not in classes and not re.search(r"\d", entry.domain)
    domain = entry.domain if entry.line or is_site else ""
    return entry._replace(labels=(label,) if label else (), domain=domain)


def _question_negative_label(case: Case) -> None:
    """Hugging Face and pandas write -1 for a missing label, and others use it for a class."""
    listing = case.listing
    classes = {entry.label for entry in listing.entries if entry.labels}
    negative = [name for name in classes if _NEGATIVE.fullmatch(name)]
    if len(negative) != 1 or len(classes) < 3 or negative[0] in map(name_key, case.aliases):
        return
    (name,) = negative
    if float(name) in {float(each) for each in case.grades if _NEGATIVE.fullmatch(each)}:
        return
    if case.reading.skip_unreadable:
        listing.entries = [e._replace(labels=()) if e.label == name else e for e in listing.entries]
        listing.declared = {pair for pair in listing.declared if pair[1] != name}
        return
    number = sum(entry.label == name for entry in listing.entries)
    raise case.question(
        f"The label of {count(number)} is {name}, which many programs write for a missing label.",
        {"they have no label": "--skip-unreadable", "it is a class": f"--alias {name}={name}"},
    )
