"""Locks that the system drops when their process dies."""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.progress import warn

_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK, errno.EINVAL)


@contextmanager
def locked(file: Path, busy: str | None = None) -> Iterator[None]:
    """If another process has it, this is refused with the message `busy`, or else it waits.

    Lustre and NFS may be mounted without locks. The work then goes on without one.
    """
    with file.open("a") as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise InputError(busy) from None
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            if busy:
                warn(f"{file.parent} cannot be locked. Run only one command on it at a time.")
        yield
