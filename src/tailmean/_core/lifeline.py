"""What a worker process does first. It imports nothing heavy, so it holds from the start."""

import os
import signal
import threading
import time


def follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even by `kill -9`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)  # Commits are atomic, so the job resumes from its last one.

    threading.Thread(target=watch, daemon=True).start()
