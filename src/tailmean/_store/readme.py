"""A model folder's `README.md`, which users may edit. Nothing is ever read from it."""

import hashlib
from pathlib import Path

from tailmean._core.progress import warn
from tailmean._store import atomic, receipts

NAME = "README.md"
_OUTDATED = f".outdated{atomic.TEMPORARY}"


def withdraw_unless(folder: Path, text: str) -> None:
    """Set aside one that was written with another text. An edited one is kept under a new name."""
    file = folder / NAME
    if not file.exists() or _digest(text) in (receipts.digest(file), *receipts.vouched(file)):
        return
    if not receipts.is_untouched(file):
        warn(f"{file} may have been edited, so it is kept as {receipts.back_up(file)}.")
    file.replace(folder / _OUTDATED)  # For the next one to take its permissions.


def write_if_absent(folder: Path, text: str) -> None:
    file = folder / NAME
    if not file.exists():
        receipts.vouch_for(file, _digest(text))
        atomic.write_text(file, text, like=folder / _OUTDATED)


def without_work(folder: Path) -> list[Path]:
    """The files of this module that hold no work of the user's."""
    file = folder / NAME
    receipt = folder / receipts.receipt_of(file).name
    return [receipt, file] if file.is_file() and receipts.is_untouched(file) else [receipt]


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest().encode()
