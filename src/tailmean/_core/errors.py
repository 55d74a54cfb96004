"""The errors that tailmean raises on purpose."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tailmean._core.installed import FULL, PIP, RUNTIME, version_of

# Both packages own the same files, so to remove one afterwards would break the other.
_WAY_TO_FULL = f"Run: {PIP} uninstall {RUNTIME} and then, in tailmean's checkout: {PIP} install ."


class TailmeanError(Exception):
    """A failure with a known cause. The command line prints it and exits with status 1."""


class InputError(TailmeanError, ValueError):
    """The user's input is at fault. The message names the cause and the fix; exit status 2."""


class DeviceError(TailmeanError):
    """A GPU is full or has failed. The same work may succeed on another."""


class DeviceFull(DeviceError):
    """A device ran out of memory, which leaves its process fit for other work."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one."""
    valid = list(choices)
    nearest = difflib.get_close_matches(str(name), valid, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Valid choices: {', '.join(valid)}.")


def missing_extra(feature: str, extra: str) -> InputError:
    if not version_of(FULL):  # pip would look for that name in an index, where we are not.
        return InputError(f"{feature} needs the full package and its {extra} extra. {_WAY_TO_FULL}")
    return InputError(f'{feature} needs the {extra} extra. Run: {PIP} install "{FULL}[{extra}]"')


@contextmanager
def needing_pytorch(feature: str, advice: str = _WAY_TO_FULL) -> Iterator[None]:
    """Around the imports that only the full package can satisfy."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not error.name or error.name.startswith("tailmean"):
            raise
        raise InputError(
            f"{feature} needs the full package, with PyTorch (there is no module '{error.name}' "
            f"here). {advice}"
        ) from error
