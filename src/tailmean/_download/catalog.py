"""The data sets that `download` knows, and how one comes to stand under its final name."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tailmean._core.errors import InputError, TailmeanError, unknown
from tailmean._core.progress import ignore
from tailmean._dataset.names import bare
from tailmean._download import arrays, folders
from tailmean._download.addresses import BY_HAND, DRIVE
from tailmean._download.fetch import Progress
from tailmean._store.locks import locked

Build = Callable[[Path, Path, Progress], Path]
"""Given a folder for downloads, which outlives a failure, and an empty one, make the data set."""

_FETCHED: dict[str, tuple[str, Build]] = {
    "terraincognita": ("terra_incognita", folders.terra_incognita),
    "domainnet": ("domain_net", folders.domain_net),
    **{name: (f"{name}.npz", partial(arrays.build, name)) for name in arrays.NAMES},
}
NAMES = (*BY_HAND, *_FETCHED)


def download(name: str, out: Path, progress: Progress = ignore) -> Path:
    """Fetch a data set into `out` and return its folder or `.npz` file.

    `progress` is called with a label, the bytes done, and their total where it is known.
    """
    key = bare(str(name))  # "CIFAR-10" and "domain_net" will do.
    if key not in NAMES:
        raise unknown("data set", name, NAMES)
    if key in BY_HAND:
        raise _instructions(key, out)
    final_name, build = _FETCHED[key]
    # Beside the result, so that the last step is a rename within one file system.
    final, work = out / final_name, out / f".{key}.download"
    try:
        _require_free(final)
        (work / "archives").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write into {out}: {error.strerror}. Give --out a folder that you can write to."
        ) from error
    try:
        busy = f"Another process is downloading {key} into {out}. Wait for it, or stop it."
        with locked(work / "lock", busy):
            _make(build, work, final, progress)
    except OSError as error:
        raise TailmeanError(
            f"Could not store {key} in {out}: {error}. Once that is put right, the same command "
            "resumes the download."
        ) from error
    shutil.rmtree(work, ignore_errors=True)
    return final


def _make(build: Build, work: Path, final: Path, progress: Progress) -> None:
    scratch = work / "scratch"
    shutil.rmtree(scratch, ignore_errors=True)  # A killed process leaves half-written files here.
    scratch.mkdir()
    try:
        made = build(work / "archives", scratch, progress)
        _require_free(final)  # Again: hours may have passed.
        made.rename(final)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _require_free(final: Path) -> None:
    if final.exists() or final.is_symlink():
        raise InputError(
            f"{final} already exists, and is left as it is. Use it, or to fetch a new copy, "
            "move it away or choose another --out."
        )


def _instructions(key: str, out: Path) -> InputError:
    known, page, archive, unpacked, folder = BY_HAND[key]
    return InputError(
        f"{known.name} has no stable public address, so it must be fetched with a browser.\n"
        f"1. Get the archive that DomainBed uses: {DRIVE}{archive}\n"
        f"   (the data set's page: {page})\n"
        f"2. Unpack it, and move its folder '{unpacked}' to {out / folder}\n"
        f"The layout is {out / folder / '<domain>' / '<class>' / '<image>'}, with the domains "
        f"{', '.join(known.domains)}: {known.images:,} images in {known.classes} classes."
    )
