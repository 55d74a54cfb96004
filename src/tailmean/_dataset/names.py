"""When two spellings, or two names, mean one class."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tailmean._core.errors import InputError, unknown
from tailmean._core.manifest import Problem
from tailmean._core.text import some
from tailmean._dataset.known import customary_matches

_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\ufeff"))


def tidy(name: str) -> str:
    """A name as it is shown: accents composed, with no stray or invisible spaces."""
    # Bytes of a file name that are not UTF-8 are spelt out: no page or font could hold them.
    name = name if name.isascii() else name.encode(errors="backslashreplace").decode()
    name = re.sub(r"\x1b\[[\d;]*m", "", name)  # Colours, from a terminal's output.
    return unicodedata.normalize("NFC", " ".join(name.translate(_INVISIBLE).split()))


def bare(name: str) -> str:
    """Its letters and digits, in lower case: how the name of a column or a level is compared."""
    return re.sub(r"[\W_]", "", name_key(unicodedata.normalize("NFKC", name)))


def words_of(name: str) -> list[str]:
    """`isTest`, `is_test` and `Is test` all give `is` and `test`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def series_of(names: Iterable[str]) -> str | None:
    """`fold` for `fold_0` and `fold_1`: what several names are, apart from their numbers."""
    keys = set(map(bare, names))
    stems = {re.sub(r"\d", "", key) for key in keys}
    return stems.pop() if len(keys) > 1 and len(stems) == 1 else None


def name_key(name: str) -> str:
    """The key under which two spellings are one name: `tidy`, and blind to case."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", tidy(name)).casefold())


def match_classes(
    names: Sequence[str], known: Sequence[str], aliases: Mapping[str, str] | None = None
) -> list[int]:
    """The index in `known` of each name, or -1.

    An alias works whichever side has the name that it stands for, and one that applies to
    neither side is ignored.
    """
    meaning = {key: name_key(name) for key, name in _resolve(aliases or {}).items()}
    known_keys = [name_key(name) for name in known]
    index = {meaning[key]: i for i, key in enumerate(known_keys) if key in meaning}
    index |= {key: i for i, key in enumerate(known_keys)}
    keys = [meaning.get(key, key) for key in map(name_key, names)]
    index |= {key: index[other] for key, other in customary_matches(keys, index).items()}
    return [index.get(key, -1) for key in keys]


def unify_domains(uses: Mapping[str, int]) -> tuple[dict[str, str], list[Problem]]:
    """The name to show for each spelling of a domain, given how often each is used."""
    shown: dict[str, str] = {}
    problems = []
    for spellings in _by_key(uses).values():
        name = _commonest({spelling: uses[spelling] for spelling in spellings})
        shown |= dict.fromkeys(spellings, name)
        if len(spellings) > 1:
            message = f"{some(spellings)} are read as one domain, '{name}'."
            problems.append(Problem("reading", name, message, "note"))
    return shown, problems


def unify_classes(
    pairs: Iterable[tuple[str, str]], aliases: Mapping[str, str]
) -> tuple[dict[str, str], list[Problem]]:
    """The name to show for each spelling of a class, given the (domain, spelling) pairs."""
    domains: defaultdict[str, set[str]] = defaultdict(set)
    for domain, spelling in pairs:
        domains[spelling].add(domain)
    by_key = _by_key(domains)
    names = {key: _commonest({s: len(domains[s]) for s in same}) for key, same in by_key.items()}

    problems = []
    for key, same in by_key.items():
        if len(same) == 1:
            continue
        message = f"{some(same)} are read as one class, '{names[key]}'."
        # Within one domain, 'A' and 'a' may well be two classes.
        cased = {(domain, tidy(s)) for s in same for domain in domains[s]}
        doubtful = len(cased) > len({domain for domain, _ in cased})
        if doubtful:
            message += " If they are different classes, make the names differ by more than case."
        problems.append(
            Problem("class_name", names[key], message, "warning" if doubtful else "note")
        )

    meaning = _resolve(aliases)
    targets = {name_key(name) for name in aliases.values()}
    for name in aliases:
        if name_key(name) not in names and name_key(name) not in targets:
            raise unknown("class in an alias:", name, sorted(names.values()))

    shown: dict[str, str] = {}
    renamed = {name_key(name): tidy(name) for name in sorted(meaning.values())} | names
    for key, same in by_key.items():
        name = renamed[name_key(meaning.get(key, key))]
        shown |= dict.fromkeys(same, name)
        if name != names[key]:
            message = f"The class '{names[key]}' is read as '{name}'."
            problems.append(Problem("reading", names[key], message, "note"))
    return shown, problems


def _by_key(spellings: Iterable[str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for spelling in sorted(spellings):
        grouped.setdefault(name_key(spelling), []).append(spelling)
    return grouped


def _commonest(uses: Mapping[str, int]) -> str:
    tally: Counter[str] = Counter()
    for spelling, number in uses.items():
        tally[tidy(spelling)] += number
    # Lower case sorts last, so it wins a tie.
    return max(tally, key=lambda name: (tally[name], name))


def _resolve(aliases: Mapping[str, str]) -> dict[str, str]:
    """From the key of each alias to the name at the end of its chain."""
    steps = {name_key(name): target for name, target in aliases.items()}
    resolved = {}
    for key, target in steps.items():
        chain = [key]
        while (step := name_key(target)) in steps and step != chain[-1]:
            if step in chain:
                raise InputError(f"The aliases of {some(chain)} form a circle. Remove one.")
            chain.append(step)
            target = steps[step]
        if not name_key(target):
            raise InputError(f"The alias of '{key}' is empty. Give the name that it stands for.")
        resolved[key] = target
    return resolved
