"""Unpack an archive without trusting it: plain files only, and never outside the folder."""

import gzip
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from tailmean._core.errors import TailmeanError
from tailmean._download.fetch import Progress, discard

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)
Members = Generator[tuple[str, IO[bytes]], None, None]


def unpack(
    archive: Path,
    folder: Path,
    progress: Progress,
    places: Callable[[str], Sequence[str]] = lambda name: [name],
) -> set[str]:
    """Write each file of a .zip or .tar.gz to its `places` under `folder`; return those written."""
    label, size = f"unpacking {archive.name}", archive.stat().st_size
    members = _zip_members if archive.suffix == ".zip" else _tar_members
    written: set[str] = set()
    try:
        with archive.open("rb") as file, closing(members(file)) as entries:
            for name, content in entries:
                wanted = places(_relative(name, archive))
                paths = [folder / _relative(place, archive) for place in wanted]
                for path in paths:
                    path.parent.mkdir(parents=True, exist_ok=True)
                if paths:
                    with paths[0].open("wb") as copy:
                        shutil.copyfileobj(content, copy)
                for path in paths[1:]:
                    shutil.copyfile(paths[0], path)
                written.update(wanted)
                progress(label, file.tell(), size)
    except _DAMAGE as error:
        raise discard(archive, str(error)) from error
    progress(label, size, size)
    return written


def _relative(name: str, archive: Path) -> str:
    # Windows' rules are the stricter ones: they know drives, and both kinds of slash.
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts or not path.parts:
        raise TailmeanError(
            f"Refusing to unpack {archive}: {name!r} would lie outside the data set's folder. "
            "This is not the published archive; delete it."
        )
    return PurePosixPath(name).as_posix()


def _zip_members(file: IO[bytes]) -> Members:
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            if not entry.is_dir() and not stat.S_ISLNK(entry.external_attr >> 16):
                with archive.open(entry) as content:
                    yield entry.filename, content


def _tar_members(file: IO[bytes]) -> Members:
    with gzip.GzipFile(fileobj=file) as stream:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for entry in archive:
                if entry.isfile() and (content := archive.extractfile(entry)):
                    yield entry.name, content
        # tarfile stops at its own end marker, short of the CRC that gzip keeps after it.
        while stream.read(1 << 20):
            pass
