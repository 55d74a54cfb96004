"""The part of the files' names that is an id, as `ALWI` is in `ALWI_003.jpg`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from tailmean._dataset import formats
from tailmean._dataset.doubts.keys import DATE, HASH, Key, Repeats, is_long

ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{8,}\.\w+")
"""How Roboflow names each version of a picture."""
_MOMENT = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?([01]\d)[-_.]?([0-3]\d)(?:[-_ T]| \w{1,4} )?"
    r"([0-2]\d)[-_.:]?([0-5]\d)[-_.:]?([0-5]\d)(?!\d)"
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_RUN = re.compile(r"\d{8}T\d{6}|\d+|[^\W\d_]+")
_SEPARATORS = "_- ."
"""A name is cut at the first of these that it has, since the others stand within its parts."""
_MOST_PARTS = 12
_AS_NAME = Key("", (), "name")


def ids_in_names(
    names: Sequence[str], labels: Sequence[str], domains: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Each file's id or "", and examples of parts that repeat but are too few to be taken.

    Each site has its own way of naming, and is searched alone. Failing that, all are together.
    """
    cut = [_parts(name, label) for name, label in zip(names, labels, strict=True)]
    ids = [""] * len(names)
    too_few: list[dict[int, str]] = []
    for scopes in (domains, [""] * len(names)):
        families = defaultdict(list)
        for row, (separator, parts) in enumerate(cut):
            if parts:
                families[scopes[row], separator].append(row)
        for rows in families.values():
            search = _Search([cut[r][1] for r in rows], [labels[r] for r in rows])
            found = search.first_id([domains[r] for r in rows])
            if scopes is domains and not found:
                too_few.append({r: v for r, v in zip(rows, search.too_few, strict=False) if v})
            for row, value in zip(rows, found, strict=False):
                ids[row] = value
        if any(ids) or len(set(domains)) < 2:
            break
    # A site's few values are ids after all, if they are built as those of another site are.
    shapes = set(map(_shape, set(ids)))
    passed_over = []
    for values in too_few:
        distinct = list(dict.fromkeys(values.values()))
        if shapes.issuperset(map(_shape, distinct)):
            for row, value in values.items():
                ids[row] = value
        else:
            passed_over += distinct[:3]
    return ids, list(dict.fromkeys(passed_over))


def _shape(value: str) -> str:
    """`0a0` for `290RS294095`."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", value))


def pattern_for(names: Sequence[str], ids: Sequence[str]) -> str:
    """A `--group-pattern` that finds these ids, or "" if no simple one does."""
    pairs = [(name, own) for name, own in zip(names, ids, strict=True) if own]
    patterns = [
        rf"^(?:[^{s}]*[{s}]){{{skipped}}}([^{s}.]+)" if skipped else rf"^([^{s}]+)[{s}]"
        for s in _SEPARATORS
        for skipped in range(4)
    ]
    for pattern in patterns:
        if all((found := re.search(pattern, name)) and found[1] == own for name, own in pairs):
            return pattern
    return ""


def _parts(name: str, label: str) -> tuple[str, list[str]]:
    """Its separator, and its parts without the suffix, the date and the class's name."""
    if "#" in name and (formats.split_reference(name)[1], formats.held_number(name)) != (None,) * 2:
        return "", []
    if original := ROBOFLOW.fullmatch(name):
        name = re.sub(r"_(\w{3,4})$", r".\1", original[1])
    if formats.suffix_of(name) in formats.IMAGE_SUFFIXES:
        name = name.rpartition(".")[0]
    name = _UUID.sub(lambda found: found[0].replace("-", ""), name)
    name, moments = _MOMENT.subn(r"\1\2\3T\4\5\6", name)
    if not moments:
        name = DATE.sub("", name)
    if pattern := _class_name(label):
        name = pattern.sub("", name)
    name = name.strip(_SEPARATORS)
    separator = next((sign for sign in _SEPARATORS if sign in name), _SEPARATORS[0])
    parts = [part for each in name.split(separator) if (part := each.strip(_SEPARATORS))]
    return separator, parts[:_MOST_PARTS]


@lru_cache(4096)
def _class_name(label: str) -> re.Pattern[str] | None:
    words = re.findall(r"[^\W_]+", label)
    if len(label) < 2 or not re.search(r"[^\W\d_]", label):
        return None
    letter = r"[^\W\d_]"
    return re.compile(rf"(?<!{letter}){'[-_ ]?'.join(words)}(?!{letter})", re.IGNORECASE)


class _Search:
    """Among names of one kind, from left to right."""

    def __init__(self, parts: list[list[str]], labels: list[str]) -> None:
        self._parts = parts
        self._labels = labels
        self.too_few: list[str] = []
        """Each name's value in the first part that repeats and is not taken, if there is one."""

    def first_id(self, domains: Sequence[str]) -> list[str]:
        """Each name's id, or none at all."""
        for values, needs_proof in self._candidates():
            repeats = Repeats(values, self._labels, "name")
            # A count that each site starts anew repeats too, but not within a site.
            places = [
                (value, "" if is_long(value) else domain)
                for value, domain in zip(repeats.values, domains, strict=True)
                if value
            ]
            if not places or len(set(places)) > 0.95 * len(places):
                continue
            if needs_proof and not repeats.keep_their_label:
                continue
            if repeats.are_ids(_AS_NAME):
                return repeats.values
            if len(repeats) > max(2, len(set(self._labels))) and not self.too_few:
                self.too_few = repeats.values
        return []

    def _candidates(self) -> Iterator[tuple[list[str], bool]]:
        """Values to try, and whether they count only if each keeps its label.

        An id is followed by what tells its images apart, and a counter is not. A part that comes
        after another may be a view or a position, which recurs under each value of that other.
        """
        before: list[str] = []
        for place in range(max(map(len, self._parts))):
            values = [parts[place] if place < len(parts) else "" for parts in self._parts]
            distinct = set(values) - {""}
            if len(distinct) < 2:
                continue
            rests = [" ".join(parts[place + 1 :]) for parts in self._parts]
            followed = self._followed(values, rests)
            if 2 * sum(map(is_long, distinct)) > len(distinct):
                yield values, False
            elif not before:
                yield followed, False
            elif len(set(before)) > 0.9 * len(before):  # A running number came first.
                codes = [v if re.fullmatch(r"\D+\d+", v) else "" for v in values]
                yield codes, not Repeats(codes, self._labels, "name").are_many
                yield values, True
            else:
                is_nested = len(set(zip(before, values, strict=True))) <= 1.1 * len(set(values))
                yield (followed, False) if is_nested else (values, True)
                both = [f"{a}_{b}" if b else "" for a, b in zip(before, followed, strict=True)]
                if Repeats(both, self._labels, "name").are_many:
                    yield both, False
            if not before:
                yield from ((each, False) for each in self._beginnings(values, rests))
                before = values

    def _beginnings(self, values: list[str], rests: list[str]) -> Iterator[list[str]]:
        """As `P01` is of `P01a` and of `P01-3`, unless the part is a random string."""
        ends = [[] if HASH.fullmatch(v) else [m.end() for m in _RUN.finditer(v)] for v in values]
        usual = Counter(map(len, ends)).most_common(2)
        if sum(number for _, number in usual) < 0.9 * len(values):
            return
        for run in range(min(4, max(runs for runs, _ in usual) - 1)):
            cuts = [own[run] if len(own) > run else 0 for own in ends]
            heads = [value[:cut] for value, cut in zip(values, cuts, strict=True)]
            tails = [v[cut:] + rest for v, cut, rest in zip(values, cuts, rests, strict=True)]
            yield self._followed(heads, tails)

    def _followed(self, values: list[str], rests: list[str]) -> list[str]:
        """The values, if what follows them is a count or a view, and not only their class."""
        after = {pair for pair in zip(self._labels, rests, strict=True) if pair[1]}
        varies = len(after) > len({label for label, _ in after})
        followed = {value for value, rest in zip(values, rests, strict=True) if rest}
        if not varies and {rest for _, rest in after} not in ({"0"}, {"1"}):
            # Only where `17_turned` lies beside a plain `17` does one word tell images apart.
            rows = set(zip(self._labels, values, map(bool, rests), strict=True))
            followed = {v for label, v, rest in rows if rest and (label, v, False) in rows}
        return [value if value in followed else "" for value in values]
