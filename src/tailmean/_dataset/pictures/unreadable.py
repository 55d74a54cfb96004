"""The errors of the readers of pictures."""

import os
from collections.abc import Callable

from tailmean._core.errors import InputError

SizeCheck = Callable[[int, int], None]
"""Given a width and a height before any decoding, it may raise `Unsuitable`."""


class Unsuitable(Exception):
    """A reader refuses a file, and knows why. The message gives the cause and the fix."""


class UnreadableImage(InputError):
    """A file that cannot be shown as a picture. The message names the file and the cause."""

    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        super().__init__(os.fspath(path), cause)
        self.path = os.fspath(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"Cannot read '{self.path}': {self.cause}"
