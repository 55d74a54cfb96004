"""What a file's name, its folders and its header say about whose picture it is."""

import re
from collections.abc import Sequence

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.names import bare, name_key, split_of

_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{8,}\.\w+")
_PERSON = re.compile(r"(patient|subject)\w*\d\w*|(pat|pt|p|subj|sub|case)(id)?\d+")
_PART = re.compile(r"(lesion|slide|specimen)(id)?\d+")
_DATE = re.compile(r"(19|20)\d\d[\W_]?[01]\d[\W_]?[0-3]\d")
_ID_NUMBER = re.compile(r"[1-9]\d{5}|\d{3}$|^\d+$")
_NOBODY = re.compile(r"|0+|anon(ymous|ymi[sz]ed)?|unknown|none|null|na|noid|removed|patient(id)?")


def names_by_pattern(pattern: str, paths: Sequence[str]) -> list[str]:
    """The first bracket of `--group-pattern` in each file's name, or "" where it is not found."""
    search = re.compile(pattern).search
    files = [path.rpartition("/")[2] for path in paths]
    names = []
    for match in map(search, files):
        found = match and match[1]
        names.append(found or "")
    if files and not any(names):
        raise InputError(
            f"--group-pattern '{pattern}' finds a group in none of the files' names, such as "
            f"{some(files[:3])}. It is searched for in the name alone, without its folders."
        )
    return names


def roboflow_original(path: str) -> str:
    """`x_jpg` for `x_jpg.rf.HASH.jpg`, which is how Roboflow names each version of a picture."""
    match = _ROBOFLOW.fullmatch(path.rpartition("/")[2])
    return match[1] if match else ""


def patient_id(text: str) -> str:
    """A DICOM PatientID, or "" where it is what anonymisers write for everyone."""
    return "" if _NOBODY.fullmatch(bare(text)) else text


def evident_name(path: str, patient: str) -> str:
    """The group of an image without a label, from its PatientID or its path. It may be empty."""
    folders = _from_the_person(list(filter(is_named_like_a_patient, path.split("/")[:-1])))
    return patient_id(patient) or next(iter(folders), "") or roboflow_original(path)


def group_folders(folder: str, label: str, domain: str | None) -> tuple[str, ...]:
    """The folders on this path that may each be a patient or an object, the outermost first.

    They are those below the class's folder or, without one, those named like a patient. Any
    above a patient's own, such as `40X`, are left out. With neither, they are the whole path.
    """
    parts = folder.split("/")
    keys = [name_key(part) for part in parts]
    if domain is not None and name_key(domain) in keys:
        level = keys.index(name_key(domain))
        del parts[level], keys[level]
    if name_key(label) not in keys:
        named = [part for part in parts if is_named_like_a_patient(part)]
        return _from_the_person(named) or tuple(folder.split("/"))
    below = parts[keys.index(name_key(label)) + 1 :]
    return _from_the_person([part for part in below if may_be_a_group(part)])


def _from_the_person(folders: Sequence[str]) -> tuple[str, ...]:
    levels = (level for level, name in enumerate(folders) if _PERSON.fullmatch(bare(name)))
    return tuple(folders[next(levels, 0) :])


def may_be_a_group(folder: str) -> bool:
    return split_of(folder) is None and not formats.is_image_folder(bare(folder))


def is_named_like_a_patient(name: str) -> bool:
    return bool(_PERSON.fullmatch(bare(name)) or _PART.fullmatch(bare(name)))


def is_an_identifier(name: str) -> bool:
    """Whether two sites that use this name can mean the same by it, unlike `left` or `view 2`."""
    if is_named_like_a_patient(name):
        return True
    return bool(_ID_NUMBER.search(name)) and not _DATE.search(name)
