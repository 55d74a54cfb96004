"""A hidden receipt beside each file that a verb writes, which shows whether it was edited since."""

import hashlib
import shutil
from itertools import count
from pathlib import Path

from tailmean._store import atomic


def digest(file: Path) -> bytes:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest().encode()


def vouch_for(file: Path, *digests: bytes) -> None:
    """Record the digests under which `file` holds no work of the user's."""
    with atomic.replacing(receipt_of(file), like=file) as receipt:
        receipt.write(b"\n".join(digests))


def exists(file: Path) -> bool:
    return receipt_of(file).is_file()


def vouched(file: Path) -> list[bytes]:
    """The digests of what tailmean last wrote there."""
    return receipt_of(file).read_bytes().split() if exists(file) else []


def is_untouched(file: Path) -> bool:
    """Whether it is known to be as tailmean wrote it."""
    return exists(file) and digest(file) in vouched(file)


def back_up(file: Path) -> Path:
    """Copy it to a name that is free, and return that."""
    names = (file.with_name(f"{file.name}.{number}.bak") for number in count(1))
    kept = next(name for name in names if not name.exists())
    with file.open("rb") as old, atomic.replacing(kept, like=file) as copy:
        shutil.copyfileobj(old, copy)
    return kept


def receipt_of(file: Path) -> Path:
    file = file.resolve()  # One receipt, under whichever name the file is reached.
    return file.with_name(f".{file.name[:200]}.tailmean")
