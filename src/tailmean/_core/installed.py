"""Which of the two packages this is: the full one, or the runtime, which has no PyTorch."""

import sys
from contextlib import suppress

FULL, RUNTIME = "tailmean", "tailmean-runtime"
PIP = f"{sys.executable} -m pip"


def version_of(package: str) -> str | None:
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None
