"""Image classifiers that hold up in a domain they have never seen.

The names here are the public interface. Everything under a leading underscore is private.
"""

import sys

import lazy_loader as _lazy

# `__init__.pyi` lists them. Each is imported on first use, because torch takes seconds and
# `tailmean --help` must not.
_find, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("tailmean")
    if sys.platform == "win32" and name in __all__ and not name.endswith("Error"):
        # Its rules for replacing and locking open files are untested, and runs depend on them.
        raise _find("InputError")("tailmean runs on Linux and macOS. On Windows, use WSL 2.")
    return _find(name)
