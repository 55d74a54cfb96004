"""Digests of ids that no table made beforehand can look up, and that differ between models."""

import hashlib

import numpy as np

from tailmean._core.manifest import Rows

_ROUNDS = 1000
"""Of hashing, which each guess at an id has to pay for too."""


def salt_of(files: Rows) -> Rows:
    """From the digests of the images that are learned, so that equal runs give equal models."""
    return np.frombuffer(hashlib.sha256(np.unique(files).tobytes()).digest()[:16], "<i8")


def salted(digest: int, salt: Rows) -> int:
    return as_number(hashlib.pbkdf2_hmac("sha256", str(digest).encode(), salt.tobytes(), _ROUNDS))


def as_number(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little", signed=True)
