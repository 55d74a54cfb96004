"""Image classifiers that hold up in a domain they have never seen.

The names here are the public interface. Everything under a leading underscore is private.
"""

import sys

import lazy_loader as _lazy

# `__init__.pyi` lists them. Each is imported on first use, because torch takes seconds and
# `tailmean --help` must not.
_find, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
_TRAINING = ("train", "benchmark", "search", "demo", "collapse", "Classifier")


def __getattr__(name: str) -> object:
    from tailmean._core import errors, installed

    if name == "__version__":
        return installed.version_of(installed.FULL) or installed.version_of(installed.RUNTIME)
    if sys.platform == "win32" and name in _TRAINING:
        # A run's workers replace files that others have open, and watch their parent's id.
        raise errors.InputError("Training runs on Linux and macOS. On Windows, use WSL 2.")
    with errors.needing_pytorch(name):
        return _find(name)
