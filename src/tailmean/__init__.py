"""Image classifiers that hold up in a domain they have never seen.

The names here are the public interface. Everything under a leading underscore is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailmean._api.data import cache, check, download
    from tailmean._api.demo import demo
    from tailmean._api.models import evaluate, export, load, predict
    from tailmean._api.reports import report
    from tailmean._api.runs import Run, benchmark, train
    from tailmean._api.shrink import collapse
    from tailmean._core.errors import InputError, TailmeanError
    from tailmean._dataset.images import read_image
    from tailmean._model.model import Model
    from tailmean._training.average import MovingAverage
    from tailmean._training.objective import Objective

__all__ = [
    "InputError",
    "Model",
    "MovingAverage",
    "Objective",
    "Run",
    "TailmeanError",
    "benchmark",
    "cache",
    "check",
    "collapse",
    "demo",
    "download",
    "evaluate",
    "export",
    "load",
    "predict",
    "read_image",
    "report",
    "train",
]

# Imported on first use, because torch takes seconds and `tailmean --help` must not.
_HOMES = {
    "_api.data": ("cache", "check", "download"),
    "_api.models": ("evaluate", "export", "load", "predict"),
    "_api.reports": ("report",),
    "_api.runs": ("Run", "benchmark", "train"),
    "_api.demo": ("demo",),
    "_api.shrink": ("collapse",),
    "_core.errors": ("InputError", "TailmeanError"),
    "_dataset.images": ("read_image",),
    "_model.model": ("Model",),
    "_training.average": ("MovingAverage",),
    "_training.objective": ("Objective",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return _import_module("importlib.metadata").version("tailmean")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(_import_module(f"tailmean.{home}"), name)
    raise AttributeError(f"module 'tailmean' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
