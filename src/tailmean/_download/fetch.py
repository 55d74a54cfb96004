"""Fetch one file over HTTP: resume it, verify it, and only then give it its name.

The transfer is ours because pooch and torchvision start a broken one again from its first byte.
"""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from tailmean._core.errors import TailmeanError

Progress = Callable[[str, int, int | None], None]
"""Called with what is being done, the bytes done so far, and their total where it is known."""

TIMEOUT_SECONDS = 60
RETRY_SECONDS = (1, 4)
_CHUNK = 1 << 20


@dataclass(frozen=True)
class RemoteFile:
    url: str
    size: int | None = None
    digest: str | None = None
    algorithm: str = "sha256"

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


class _TransferError(Exception):
    """The network or the server failed, as opposed to the disk."""


def fetch(remote: RemoteFile, folder: Path, progress: Progress) -> Path:
    """The verified file in `folder`. One that is already there is checked and not fetched."""
    path = folder / remote.name
    if path.exists():
        _verify(remote, path)
        return path
    part = folder / f"{remote.name}.part"
    pauses = list(RETRY_SECONDS)
    while True:
        try:
            _transfer(remote, part, progress)
            break
        except _TransferError as error:
            if not pauses:
                raise TailmeanError(
                    f"Could not fetch {remote.url}: {error}. The same command resumes the "
                    f"download. If the file has moved, save a copy of it as {path} first."
                ) from error
            time.sleep(pauses.pop(0))
    _verify(remote, part)
    return part.replace(path)


def _transfer(remote: RemoteFile, part: Path, progress: Progress) -> None:
    done = part.stat().st_size if part.exists() else 0
    if done == remote.size:
        return
    headers = {"User-Agent": "tailmean"} | ({"Range": f"bytes={done}-"} if done else {})
    try:
        response = urlopen(Request(remote.url, headers=headers), timeout=TIMEOUT_SECONDS)
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError):
            error.close()
            if error.code == 416 and done:
                return  # Nothing lies beyond what we have; verification decides whether it is good.
        raise _TransferError(error) from error
    with response:
        if response.status != 206:
            done = 0  # The server ignored the range and sends the whole file.
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {done}-"):
            part.unlink(missing_ok=True)
            raise _TransferError("the server sent another part than the one asked for")
        # Both checks come before writing: a proxy's login page must not replace gigabytes.
        if response.headers.get_content_type() == "text/html":
            raise _TransferError("the server sent a web page instead of the file")
        total = remote.size if response.length is None else done + response.length
        if remote.size not in (None, total):
            raise _TransferError(f"the server offers {total:,} bytes instead of {remote.size:,}")
        with part.open("ab" if done else "wb") as file:
            progress(remote.name, done, total)
            while chunk := _read(response):
                done += file.write(chunk)
                progress(remote.name, done, total)
                if total is not None and done > total:
                    break  # Verification refuses it; do not fill the disk first.
    if total is not None and done < total:
        raise _TransferError(f"the connection closed after {done:,} of {total:,} bytes")


def _read(response: HTTPResponse) -> bytes:
    try:
        return response.read1(_CHUNK)
    except (OSError, HTTPException) as error:
        raise _TransferError(error) from error


def _verify(remote: RemoteFile, path: Path) -> None:
    size = path.stat().st_size
    if remote.size not in (None, size):
        raise discard(path, f"it has {size:,} bytes instead of {remote.size:,}")
    if remote.digest is not None:
        with path.open("rb") as file:
            found = hashlib.file_digest(
                file, lambda: hashlib.new(remote.algorithm, usedforsecurity=False)
            ).hexdigest()
        if found != remote.digest:
            raise discard(path, f"its {remote.algorithm} is {found} instead of {remote.digest}")


def discard(path: Path, reason: str) -> TailmeanError:
    """Delete a bad download, which would otherwise fail every retry, and return the error."""
    path.unlink()
    return TailmeanError(
        f"The download {path.name.removesuffix('.part')} is damaged: {reason}. It was deleted; "
        "the same command fetches it again and resumes from there."
    )
