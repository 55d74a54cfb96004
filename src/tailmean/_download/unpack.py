"""Unpack an archive without trusting it: plain files only, and never outside the folder."""

import gzip
import tarfile
import zipfile
import zlib
from collections.abc import Container
from pathlib import Path, PurePosixPath, PureWindowsPath

from tailmean._core.errors import TailmeanError
from tailmean._download.fetch import Progress, discard

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


def unpack(
    archive: Path, folder: Path, progress: Progress, only: Container[str] | None = None
) -> set[str]:
    """Write the files of a .zip or .tar.gz, or `only` these, under `folder`; return their names."""
    label, size = f"unpacking {archive.name}", archive.stat().st_size
    written: set[str] = set()

    def wanted(name: str) -> bool:
        # Windows' rules are the stricter ones: they know drives, and both kinds of slash.
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise TailmeanError(
                f"Refusing to unpack {archive}: {name!r} would lie outside the data set's folder. "
                "This is not the published archive; delete it."
            )
        progress(label, file.tell(), size)
        name = PurePosixPath(name).as_posix()
        if only is None or name in only:
            written.add(name)
        return name in written

    try:
        with archive.open("rb") as file:
            if archive.suffix == ".zip":
                with zipfile.ZipFile(file) as zipped:
                    entries = (entry for entry in zipped.infolist() if not entry.is_dir())
                    zipped.extractall(folder, (e for e in entries if wanted(e.filename)))
            else:
                with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
                    members = (entry for entry in tar if entry.isfile() and wanted(entry.name))
                    tar.extractall(folder, members, filter="data")
                    while stream.read(1 << 20):  # gzip keeps its CRC beyond tar's end marker.
                        pass
    except _DAMAGE as error:
        raise discard(archive, str(error)) from error
    progress(label, size, size)
    return written
