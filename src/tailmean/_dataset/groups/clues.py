"""What a file's name, its folders and its header say about whose picture it is."""

import re
from collections.abc import Sequence

from tailmean._core.errors import InputError
from tailmean._core.text import some
from tailmean._dataset import formats
from tailmean._dataset.names import bare, name_key, split_of

_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{8,}\.\w+")
_PATIENT = re.compile(r"(patient|pat|pt|p|subject|subj|sub|case|lesion|slide|specimen)(id)?\d+")
_DATE = re.compile(r"(19|20)\d\d[\W_]?[01]\d[\W_]?[0-3]\d")
_LONG_NUMBER = re.compile(r"[1-9]\d{5}")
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


def group_folders(folder: str, label: str, domain: str | None) -> tuple[str, ...]:
    """The folders on this path that may each be a patient or an object, the outermost first.

    They are those below the class's folder or, without one, those named like a patient.
    """
    parts = folder.split("/")
    keys = [name_key(part) for part in parts]
    if domain is not None and name_key(domain) in keys:
        level = keys.index(name_key(domain))
        del parts[level], keys[level]
    if name_key(label) not in keys:
        return tuple(part for part in parts if is_named_like_a_patient(part))
    below = parts[keys.index(name_key(label)) + 1 :]
    return tuple(
        part for part in below if split_of(part) is None and not formats.is_image_folder(bare(part))
    )


def is_named_like_a_patient(name: str) -> bool:
    return bool(_PATIENT.fullmatch(bare(name)))


def is_an_identifier(name: str) -> bool:
    """Whether two sites that use this name can mean the same by it, unlike `left` or `IMG_0012`."""
    if is_named_like_a_patient(name):
        return True
    return bool(_LONG_NUMBER.search(name)) and not _DATE.search(name)
