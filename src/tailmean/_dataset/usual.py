"""The usual names of splits, patients, sites and classes.

A usual name counts as a word from the user, as the column title `label` does. Any other name proves
nothing, so what it stands for is left to `doubts`.
"""

import re
from functools import lru_cache

from tailmean._core.manifest import TEST, TRAIN, VALIDATION
from tailmean._dataset.names import bare, words_of

ROLES = ("path", "label", "domain", "group", "split")

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "crossval", "dev"), VALIDATION),
    "eval": VALIDATION,
    "publictest": VALIDATION,
    **dict.fromkeys(("test", "testing", "tst", "holdout", "heldout"), TEST),
}
_EXTERNAL = "external|ext|independent"
_WHICH = f"(?:{_EXTERNAL}|internal|int|final|hidden|blind|unseen|private|id|ood|heldout|holdout)"
_SPLIT = re.compile(
    rf"({_WHICH})?({'|'.join(_SPLITS)})(?:set|split|data|images|imgs|cohort)?{_WHICH}?\d*"
)
_GROUP = "(patient|subject|participant|donor|case|study|exam|lesion|slide|specimen|video)"
_DOMAIN = "domain|site|source|hospital|clinic|cent(er|re)|lab|env|location|cam(era)?|scanner|device"
_CLASS = "class|label|category|diagnosis|dx|species|grade|stage|level|type"


@lru_cache(4096)
def split_of(name: str) -> int | None:
    """The split that a cell or a folder's name stands for: `Testing`, `val_set` or `test2`."""
    found = _SPLIT.fullmatch(bare(name))
    if not found:
        return None
    split = _SPLITS[found[2]]
    # What clinical studies call external validation is a test.
    return TEST if split == VALIDATION and re.fullmatch(_EXTERNAL, found[1] or "") else split


def splits_in(name: str) -> set[int]:
    """The splits that a name or any of its words stands for, as in `seg_test`."""
    if (whole := split_of(name)) is not None:
        return {whole}
    return {split for split in map(split_of, words_of(name)) if split is not None}


def names_groups(name: str) -> bool:
    """As `patient`, `Case No.`, `anon_patient_id` and `ID_Patient` do, and `patient_age` not."""
    forms = rf"{_GROUP}(s|no|nr|number|code|name|hash|ref)?|.*{_GROUP}.*id|id{_GROUP}|mrn"
    return bool(re.fullmatch(forms, bare(name)))


def names_domains(name: str) -> bool:
    return bool(re.fullmatch(f"({_DOMAIN})(s|id)?", bare(name)))


def names_classes(name: str) -> bool:
    return any(re.fullmatch(f"({_CLASS})(e?s)?", word) for word in words_of(name))


def names_a_circumstance(title: str) -> bool:
    """Whether a column says of whom, by whom or where a picture was taken."""
    facts = "sex|gender|age|author|photographer|licen[cs]e|width|height|date|[xy](min|max)?"
    return names_domains(title) or any(re.fullmatch(facts, word) for word in words_of(title))


def patient_id(text: str) -> str:
    """A patient's id, or "" where it is what anonymisers write for everyone."""
    return "" if re.fullmatch(r"|anon(ymous|ymi[sz]ed)?|unknown|none", bare(text)) else text


def sounds_unlabelled(name: str) -> bool:
    """As `no_label`, `unsorted` and `-1` do."""
    words = r"(no|without|missing)(label|class)s?|(un|not|non)(labell?ed|annotated)(images|data)?"
    words += r"|to(label|belabell?ed)|unsorted"
    return bool(re.fullmatch(words, bare(name)) or re.fullmatch(r"-\d+(\.0)?", name))
