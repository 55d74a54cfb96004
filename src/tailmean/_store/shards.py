"""The cache on disk: shards of equally sized records, each found by its image's digest.

A shard is a 4-byte count, 32 bytes of digest per record, the records, and a CRC-32 of all that.
"""

import hashlib
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._store import atomic

GRAPHS_FOLDER = "graphs"
"""The folder of `graphs.py`, whose few small files count against no limit."""
_DEFAULT_GB = 20.0
_SPARE_BYTES = 1 << 30  # The cache leaves this much of the disk to the run itself.
_DIGEST = 32


def cache_root() -> Path:
    return as_path(
        os.environ.get("TAILMEAN_CACHE") or user_cache_path("tailmean"), "cache"
    ).absolute()


def cache_limit() -> int:
    text = os.environ.get("TAILMEAN_CACHE_GB") or str(_DEFAULT_GB)
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 1e9)
    raise InputError(f"TAILMEAN_CACHE_GB must be a number of gigabytes, not '{text}'.")


def _files(root: Path) -> list[tuple[float, int, Path]]:
    """(last use, bytes, path) of what the cache wrote, and of nothing else in the folder."""
    found = []
    for path in [*root.glob("rows-*/*.shard"), *root.glob(f"rows-*/.*{atomic.TEMPORARY}")]:
        with suppress(FileNotFoundError):
            stat = path.stat()
            found.append((stat.st_mtime, stat.st_size, path))
    return sorted(found)


def usage(root: Path) -> int:
    return sum(size for _, size, _ in _files(root))


def why_unwritable(root: Path) -> str | None:
    """The system's reason, if the cache cannot write its files."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        for folder in (root, *root.glob("rows-*")):
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return error.strerror
    return None


def disk_fills_first(root: Path) -> bool:
    """Whether the disk leaves less room than the cache's limit does."""
    return _free_bytes(root) < cache_limit() - usage(root)


def _free_bytes(root: Path) -> int:
    return max(0, shutil.disk_usage(root).free - _SPARE_BYTES)


def clear(root: Path) -> None:
    for _, _, path in _files(root):
        path.unlink(missing_ok=True)
    for path in root.glob(f"{GRAPHS_FOLDER}/{'[0-9a-f]' * 16}-*.json"):
        path.unlink(missing_ok=True)
    for folder in (*root.glob("rows-*"), root / GRAPHS_FOLDER):
        with suppress(OSError):
            folder.rmdir()


class Shards:
    """The records of one `key`. Any number of processes may add to it at once."""

    def __init__(self, root: Path, key: str, record_bytes: int) -> None:
        self._root = root
        self._size = record_bytes
        self._folder = root / f"rows-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
        self._places: dict[str, tuple[Path, int]] = {}
        self._verified: set[Path] = set()
        self._room = 0
        self.damaged = 0

    def __contains__(self, digest: str) -> bool:
        return digest in self._places

    def listed(self) -> set[str]:
        """The digests that the shards name, unchecked. It spares `index` a search for others."""
        digests: set[str] = set()
        for path in self._folder.glob("*.shard"):
            with suppress(OSError), path.open("rb") as file:
                file.seek(4)
                count = path.stat().st_size // (_DIGEST + self._size)
                digests.update(_split(file.read(count * _DIGEST)))
        return digests

    def index(self, digests: Iterable[str]) -> None:
        """Find these digests. Their shards are checked, and removed if they are damaged."""
        wanted = {digest for digest in digests if digest not in self._places}
        if not wanted:
            return
        for path in sorted(set(self._folder.glob("*.shard")) - self._verified):
            # Another process may remove a shard, and another user's may be closed to this one.
            with suppress(OSError), path.open("rb") as file:
                count = int.from_bytes(file.read(4), "little")
                whole = path.stat().st_size == 8 + count * (_DIGEST + self._size)
                names = _split(file.read(count * _DIGEST)) if whole else []
                if whole and wanted.isdisjoint(names):
                    continue
                file.seek(0)
                content = memoryview(file.read())
                file.close()
                if whole and zlib.crc32(content[:-4]).to_bytes(4, "little") == content[-4:]:
                    self._register(path, names)
                    with suppress(OSError):
                        os.utime(path)
                else:
                    path.unlink()
                    self.damaged += 1

    def reserve(self, records: int) -> None:
        """Make room by dropping the shards unused for longest, but none used in the last hour."""
        files = _files(self._root)
        self._room = cache_limit() - sum(size for _, size, _ in files)
        for used, size, path in files:
            if self._room >= records * (self._size + _DIGEST + 8) or time.time() - used < 3600:
                break
            with suppress(OSError):
                path.unlink(missing_ok=True)
                self._room += size

    def add(self, digests: Sequence[str], records: NDArray[Any]) -> bool:
        """Store the records, unless the limit or the disk leaves no room for them."""
        names = "".join(digests).encode("ascii")
        content = len(digests).to_bytes(4, "little") + names + records.tobytes()
        path = self._folder / f"{atomic.checksum(names)}.shard"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            if len(content) + 4 > min(self._room, _free_bytes(self._root)):
                return False
            with atomic.replacing(path) as file:
                file.write(content)
                file.write(zlib.crc32(content).to_bytes(4, "little"))
        except OSError:
            return False
        self._room -= len(content) + 4
        self._register(path, digests)
        return True

    def read(self, digest: str, into: NDArray[np.uint8]) -> bool:
        """Copy one record. False if it is not there, or was cleared meanwhile."""
        if digest not in self._places:
            return False
        path, offset = self._places[digest]
        try:
            with path.open("rb", buffering=0) as file:
                file.seek(offset)
                return file.readinto(into.data) == self._size
        except OSError:
            self._places.pop(digest)
            self._verified.discard(path)
            return False

    def _register(self, path: Path, digests: Sequence[str]) -> None:
        start = 4 + len(digests) * _DIGEST
        self._places.update({d: (path, start + i * self._size) for i, d in enumerate(digests)})
        self._verified.add(path)


def _split(names: bytes) -> list[str]:
    text = names.decode("latin-1")
    return [text[i : i + _DIGEST] for i in range(0, len(text), _DIGEST)]
