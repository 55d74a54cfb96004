"""Files that are either whole or absent, and are checked when they are read."""

import hashlib
import json
import os
import stat
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from tailmean._core.errors import InputError

FORMAT = 4
"""Of run and model folders."""

TEMPORARY = ".tailmean-tmp"


class Damaged(InputError):
    """A file that tailmean wrote is missing or has changed."""

    def __init__(self, path: Path, why: str) -> None:
        super().__init__(path, why)  # As given, so that it survives the way back from a worker.
        self.finding = f"{path} is damaged or incomplete ({why})."

    def __str__(self) -> str:
        return f"{self.finding} Restore it, or train again."


@contextmanager
def replacing(
    path: Path, encoding: str | None = None, *, like: Path | None = None
) -> Iterator[IO[Any]]:
    """Write under a temporary name; sync and rename on success. Binary without `encoding`.

    From its first byte the file has the permissions of `like`, or else of the one it replaces.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}{TEMPORARY}")
    options: dict[str, Any] = {"mode": "wb"}
    if encoding:
        options = {"mode": "w", "encoding": encoding, "newline": "", "errors": "backslashreplace"}
    try:
        with open(temporary, **options, opener=partial(_create, like or path)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        error.filename = str(path) if error.filename2 else error.filename or str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)
    # The rename is durable only once the folder is synced, which Windows and some shares refuse.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def changeable(path: Path) -> Path:
    """The file to replace for a name that a user gave: the one that a link leads to.

    A rename asks only the folder for leave, so a read-only file is refused here.
    """
    real = Path(os.path.realpath(path))
    if real.is_symlink():
        raise InputError(f"--out {path} is a link that leads back to itself. Give another name.")
    if real.exists() and not (real.stat().st_mode & 0o222 and os.access(real, os.W_OK)):
        raise InputError(f"--out {path} is read-only. Make it writable, or give another name.")
    if real.is_file():
        try:
            real.open("r+b").close()
        except PermissionError as error:  # Windows replaces no file that Excel has open.
            raise InputError(f"--out {path} is open in another program. Close it there.") from error
    return real


def _create(like: Path, name: str, flags: int) -> int:
    """Open a new file with the group and the mode of `like`, or the usual ones without it."""
    try:
        old = like.stat()
    except FileNotFoundError:
        return os.open(name, flags, 0o666)
    descriptor = os.open(name, flags, 0o600)
    if os.name == "nt":  # It has neither, and gives a file the permissions of its folder.
        return descriptor
    with suppress(OSError):  # Only a group's members may give a file to it.
        os.fchown(descriptor, -1, old.st_gid)
    with suppress(OSError):  # FAT and some network file systems have no modes.
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    return descriptor


def contents(folder: Path) -> list[Path]:
    """Without what file managers leave in any folder that they show."""
    clutter = (".DS_Store", "Thumbs.db", "desktop.ini", ".directory", ".localized")
    return [p for p in folder.glob("*") if p.name not in clutter and not p.name.startswith("._")]


def write_text(path: Path, text: str, *, like: Path | None = None) -> None:
    with replacing(path, "utf-8", like=like) as file:
        file.write(text)


def write_json(path: Path, value: Any, *, like: Path | None = None) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n", like=like)


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise Damaged(path, "it is missing") from error
    except ValueError as error:
        raise Damaged(path, "it is not valid JSON") from error
    if not isinstance(value, dict):
        raise Damaged(path, "it is not a JSON object")
    return value


def read_versioned(path: Path) -> dict[str, Any]:
    """The JSON file that heads a run or model folder."""
    value = read_json(path)
    version = value.get("format")
    if not isinstance(version, int) or version < 1:
        raise Damaged(path, "it has no format version")
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this tailmean reads up to format {FORMAT}. "
            "It was written by a newer release: upgrade tailmean."
        )
    return value


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def checksum_of_json(value: Any) -> str:
    """The same before and after it is stored, though a 1 may come back as 1.0."""
    as_read = json.loads(json.dumps(value), parse_int=float)
    return checksum(json.dumps(as_read, sort_keys=True).encode())


def checksum_of_arrays(arrays: Mapping[str, Any]) -> str:
    """Of their names, shapes and values. It copies none that lies in order."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.asarray(arrays[name], order="C")
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.data)
    return digest.hexdigest()[:16]


def serialise(tensors: Mapping[str, Any]) -> bytes:
    import safetensors.torch
    import torch

    # Copies, because safetensors refuses tensors that share memory or are channels-last.
    copies = {k: torch.as_tensor(t).detach().to("cpu", copy=True) for k, t in tensors.items()}
    return safetensors.torch.save({key: t.contiguous() for key, t in copies.items()})


def serialise_arrays(arrays: Mapping[str, Any]) -> bytes:
    """The same bytes, without torch."""
    import safetensors.numpy

    return safetensors.numpy.save({k: np.asarray(a, order="C") for k, a in arrays.items()})


def deserialise_arrays(content: bytes) -> dict[str, Any]:
    import safetensors.numpy

    return safetensors.numpy.load(content)


def write_tensors(folder: Path, stem: str, tensors: Mapping[str, Any]) -> str:
    return write_checked(folder, stem, ".safetensors", serialise(tensors))


def read_tensors(path: Path) -> dict[str, Any]:
    import safetensors.torch

    return safetensors.torch.load(read_checked(path))


def write_checked(folder: Path, stem: str, suffix: str, content: bytes) -> str:
    """Save it under a name that holds their checksum, and return that name.

    A new version never replaces the one that a state file still points to.
    """
    name = f"{stem}-{checksum(content)}{suffix}"
    earlier = next(folder.glob(f"{stem}-*{suffix}"), None)
    with replacing(folder / name, like=earlier) as file:
        file.write(content)
    return name


def read_checked(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except FileNotFoundError as error:
        raise Damaged(path, "it is missing") from error
    if not path.stem.endswith(checksum(content)):
        raise Damaged(path, "its checksum differs")
    return content
