"""The command line: exit statuses, and messages in place of tracebacks."""

import atexit
import errno
import gc
import io
import os
import sys

from tailmean._cli.commands import app
from tailmean._core.allocator import keep_freed_memory
from tailmean._core.errors import InputError, TailmeanError
from tailmean._core.progress import say

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BAD_PATH = (errno.EACCES, errno.EROFS, errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR)


def main() -> None:
    keep_freed_memory()
    # Importing torch and timm makes many objects that stay. The collector would go over them again
    # and again as they are made, and once more at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if os.name == "nt" and isinstance(sys.stdout, io.TextIOWrapper):
        # A table that is sent to a file would get the locale's letters, and two ends to a line.
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A name may be in any script, and a terminal not.
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tailmean")
    except TailmeanError as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        if error.errno in _DISK_FULL:
            say(
                f"Error: The disk is full ({error.strerror}: {error.filename}). Nothing is lost: "
                "free some space, perhaps with `tailmean cache --clear`, and repeat the command."
            )
            sys.exit(1)
        if error.errno in _BAD_PATH:
            say(f"Error: Cannot use {error.filename}: {error.strerror}. Give another path.")
            sys.exit(2)
        raise
