"""Guard the single files that verbs write. No verb destroys a user's work, or its own input."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._core.progress import warn
from tailmean._store import atomic

PAGE_MARK = b'<meta name="generator" content="tailmean">'


def writable(out: Any, what: str, mark: bytes, *inputs: Any) -> Path:
    """An earlier output, whose start matches the pattern `mark`, may be replaced while it is as it
    was written. No other file may."""
    path = as_path(out, "out")
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Give a file name.")
    existing = next(folder for folder in path.absolute().parents if folder.exists())
    if not existing.is_dir():
        raise InputError(f"Cannot write --out {path}: {existing} is a file.")
    if not path.exists():
        return path
    if not path.is_file():
        raise InputError(f"--out {path} is not an ordinary file. Give a file name.")
    if any(as_path(each, "data").resolve() == path.resolve() for each in inputs):
        raise InputError(f"--out {path} is also this command's input. Give another name.")
    with path.open("rb") as file:
        start = file.read(4096)
    if start and _receipt(path).is_file() and _receipt(path).read_bytes() != _digest(path):
        raise InputError(
            f"--out {path} has been edited since tailmean wrote it, and is left as it is. "
            "Give another name, or remove it."
        )
    if start and not re.search(mark, start):
        raise InputError(
            f"--out {path} exists and does not hold {what} of ours. Remove it, or choose another."
        )
    return path


@contextmanager
def writing(out: Path, encoding: str | None = "utf-8") -> Iterator[IO[Any]]:
    """A file that `writable` has passed, with a hidden receipt that will show any edit."""
    before = _digest(out) if out.is_file() and out.stat().st_size else None
    with atomic.replacing(out, encoding) as file:
        yield file
        # It was copied here, written by a release without receipts, or edited a moment ago.
        known = _receipt(out).is_file() and _receipt(out).read_bytes()
        if before and out.is_file() and known != _digest(out):
            names = (out.with_name(f"{out.name}.{n}.bak") for n in count(1))
            kept = shutil.copy2(out, next(name for name in names if not name.exists()))
            warn(f"{out} may have been edited, so it is kept as {kept}.")
    with atomic.replacing(_receipt(out)) as receipt:
        receipt.write(_digest(out))


def _receipt(out: Path) -> Path:
    return out.with_name(f".{out.name[:200]}.tailmean")


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
