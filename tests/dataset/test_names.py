from pathlib import Path

import pytest

from tailmean._core.errors import InputError
from tailmean._dataset.classes import settle_names
from tailmean._dataset.listing.entries import Entry, Listing
from tailmean._dataset.names import match_classes, name_key


def unified(domains, aliases=None):
    entries = [
        Entry(name, (name,), str(i)) for i, names in enumerate(domains) for name in names.split()
    ]
    listing = settle_names(Listing(Path(), entries=entries), aliases or {})
    return {entry.path: entry.label for entry in listing.entries}, listing.problems


def test_spellings_share_a_key_and_different_names_do_not():
    assert name_key("\ufeff Cafe\u0301\u00a0 Noir") == name_key("café noir")
    assert name_key("STRASSE") == name_key("straße")
    assert len({name_key(name) for name in ("007", "7", "cafe", "café", "a b", "ab")}) == 6


BOTH = "airplane bird cat deer dog horse ship truck"
CIFAR, STL = f"{BOTH} automobile frog", f"{BOTH} car monkey"


def test_automobile_is_car_only_in_cifar_beside_stl():
    assert unified([CIFAR, STL])[0]["automobile"] == "car"
    assert unified(["automobile cat", "car cat"])[0]["automobile"] == "automobile"


@pytest.mark.parametrize("aliases", [{"car": "automobile"}, {"Automobile": "cat"}])
def test_a_declared_alias_comes_before_the_built_in_one(aliases):
    assert unified([CIFAR, STL], aliases)[0]["automobile"] != "car"


def test_aliases_chain_and_may_rename():
    shown, _ = unified(["pup Hound", "cat"], {"pup": "hound", "HOUND": "Dog"})
    assert shown == {"pup": "Dog", "Hound": "Dog", "cat": "cat"}


@pytest.mark.parametrize(
    ("aliases", "message"),
    [
        ({"dgo": "cat"}, "'dgo'.*Valid choices: cat, dog"),
        ({"dog": "cat", "cat": "dog"}, "circle"),
        ({"dog": " "}, "empty"),
    ],
)
def test_a_faulty_alias_is_refused(aliases, message):
    with pytest.raises(InputError, match=message):
        unified(["cat dog"], aliases)


def test_two_cases_in_one_domain_are_a_warning():
    _, (problem,) = unified(["A a b"])
    assert problem.severity == "warning"


@pytest.mark.parametrize(
    ("names", "known", "aliases", "expected"),
    [
        (["Dog ", "frog", "cat"], ["cat", "dog"], None, [1, -1, 0]),
        (["hound"], ["cat", "dog"], {"hound": "dog", "unused": "cat"}, [1]),
        (["dog", "hound"], ["cat", "hound"], {"hound": "dog"}, [1, 1]),
        (["hound"], ["hound", "dog"], {"hound": "dog"}, [1]),
        (["automobile"], ["cat", "car"], {}, [-1]),
        (["automobile"], STL.split(), {}, [8]),
        (["car"], CIFAR.split(), {}, [8]),
        (["automobile", "car"], ["cat", "car"], {}, [-1, 1]),
        (["automobile"], ["car", "automobile"], {}, [1]),
    ],
)
def test_names_are_matched_to_a_models_classes(names, known, aliases, expected):
    assert match_classes(names, known, aliases) == expected
