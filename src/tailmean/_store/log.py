"""A file of lines that only grows, and that a kill costs no more than the line being written."""

import gzip
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from tailmean._core.errors import InputError

_KEY = b'"tailmean_log"'
"""The first of every line."""
_LONGEST_LINE = 16 << 20


def lines(file: Path) -> Iterator[bytes]:
    """Also of one that was packed as it was rotated."""
    try:
        with (gzip.open if file.suffix.lower() == ".gz" else open)(file, "rb") as opened:
            yield from iter(partial(opened.readline, _LONGEST_LINE), b"")
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {file}: {cause}.") from error


def is_log(file: Path) -> bool:
    """An empty file is one too, and so is one whose only line was cut short."""
    head = list(islice(lines(file), 10))
    if len(head) <= 1 and (b"{" + _KEY).startswith(b"".join(head).rstrip(b"\0")):
        return True
    return any(line.lstrip(b"\xef\xbb\xbf").startswith(b"{") and _KEY in line for line in head)


class Appender:
    """Any thread may use it. It opens the file for each write, so the file may be rotated."""

    def __init__(self, file: Path) -> None:
        """Refuses a file that it cannot append to, or that holds something else."""
        self.file = file
        self._lock = threading.Lock()
        self._left: os.stat_result | None = None
        """The file as the last write left it."""
        try:
            if file.exists() and not file.is_file():
                raise InputError(f"--log {file} is not an ordinary file. Give a file name.")
            if file.exists() and not is_log(file):
                raise InputError(
                    f"--log {file} exists and is no log of tailmean's, so it is left as it is. "
                    "Give another name."
                )
            file.parent.mkdir(parents=True, exist_ok=True)
            with open(file, "a+b", opener=_for_owner_only):
                pass
        except OSError as error:
            raise InputError(f"Cannot append to --log {file}: {error.strerror}.") from error

    def append(self, make: Callable[[bool], bytes]) -> None:
        """Returns once the lines are on the disk, or raises `OSError`.

        `make` gives them. It is told whether they are the first from here that this file holds.
        """
        with self._lock, open(self.file, "a+b", opener=_for_owner_only) as file:
            now, left = os.fstat(file.fileno()), self._left
            is_first = left is None or left.st_ino != now.st_ino or left.st_size > now.st_size
            file.seek(max(now.st_size - 1, 0))
            was_torn = file.read(1) not in (b"", b"\n")
            file.write((b"\n" if was_torn else b"") + make(is_first))
            file.flush()
            os.fsync(file.fileno())
            self._left = os.fstat(file.fileno())


def _for_owner_only(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)
