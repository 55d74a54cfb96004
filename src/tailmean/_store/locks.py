"""Locks that the system drops when their process dies."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._core.progress import warn

_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK, errno.EINVAL)


@contextmanager
def locked(file: Path, busy: str | None = None) -> Iterator[None]:
    """If another process has it, this is refused with the message `busy`, or else it waits.

    Lustre and NFS may be mounted without locks. The work then goes on without one, since a file
    that stands in for a lock would outlive a kill.
    """
    import filelock

    lock = filelock.FileLock(
        file, blocking=not busy, fallback_to_soft=False, preserve_lock_file=True
    )
    with ExitStack() as stack:
        try:
            stack.enter_context(lock)
        except filelock.Timeout:
            raise InputError(busy) from None
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            file.touch()  # Callers take the file as a mark that its folder is ours.
            if busy:
                warn(f"{file.parent} cannot be locked. Run only one command on it at a time.")
        yield
