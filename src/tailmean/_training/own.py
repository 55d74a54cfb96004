"""A user's own objectives: from a class or a typed path to something that workers can be sent.

A run stores an objective's name alone, so no folder can make tailmean load code.
"""

import ast
import copy
import inspect
import runpy
import sys
import textwrap
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import cloudpickle

from tailmean._core.errors import InputError, unknown
from tailmean._core.settings import ARGUMENTS
from tailmean._store.atomic import checksum
from tailmean._training.identity import values_digest
from tailmean._training.objective import Objective
from tailmean._training.objectives import OBJECTIVES

_REGISTRY = threading.Lock()
"""cloudpickle has one list for the process, and each worker is fed by a thread of its own."""


@dataclass(frozen=True)
class OwnObjective:
    """A class or an instance, with digests by which a run notices another of the same name."""

    given: type[Objective] | Objective
    digest: str
    """That of its code, a hyphen, and that of the values which the code can see."""

    @property
    def kind(self) -> type[Objective]:
        return self.given if isinstance(self.given, type) else type(self.given)

    def make(self, arguments: Mapping[str, Any]) -> Objective:
        """A member's own instance. A class gets those of the `arguments` that it takes."""
        if not isinstance(self.given, type):
            return copy.deepcopy(self.given)
        return self.given(**self.taken(arguments))

    def taken(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return arguments_of(self.given, arguments) if isinstance(self.given, type) else {}

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, since a worker may not be able to import the class's module."""
        name = self.kind.__module__
        module = sys.modules.get(name)
        with _REGISTRY:
            ours = module and name not in cloudpickle.list_registry_pickle_by_value()
            if ours:
                cloudpickle.register_pickle_by_value(module)
            try:
                return _rebuilt, (cloudpickle.dumps(self.given), self.digest)
            finally:
                if ours:
                    cloudpickle.unregister_pickle_by_value(module)


def arguments_of(kind: type[Objective], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that its constructor takes."""
    names = inspect.signature(kind.__init__).parameters
    return {name: value for name, value in arguments.items() if name in names}


def _rebuilt(content: bytes, digest: str) -> OwnObjective:
    return OwnObjective(cloudpickle.loads(content), digest)


def find_objectives(given: tuple[Any, ...]) -> tuple[tuple[str, ...], dict[str, OwnObjective]]:
    """The names of the objectives that the user gave, and the code of those that are not ours.

    A second one of the same class's name is numbered, as in `MyLoss_2`.
    """
    names: list[str] = []
    own: dict[str, OwnObjective] = {}
    for item in given:
        if isinstance(item, str) and ":" not in item and not item.endswith(".py"):
            names.append(item)
            continue
        found, source = _from_file(item) if isinstance(item, str) else (item, None)
        kind = found if isinstance(found, type) else type(found)
        if not issubclass(kind, Objective):
            raise InputError(f"The objective {item} is not a subclass of tailmean.Objective.")
        if not kind.__name__.isidentifier():
            raise InputError(
                f"The name '{kind.__name__}' is unusable. Rename the objective's class."
            )
        # It names folders, and some file systems ignore case.
        taken = {*map(str.lower, own), *(name for name in given if isinstance(name, str)), "erm"}
        numbered = (f"{kind.__name__}_{number}" for number in count(2))
        name = next(n for n in chain([kind.__name__], numbered) if n.lower() not in taken)
        if name in OBJECTIVES:
            raise InputError(f"The name '{name}' is taken. Rename the objective's class.")
        names.append(name)
        code = checksum(ast.dump(ast.parse(source or _source_of(kind))).encode())
        own[name] = OwnObjective(found, f"{code}-{values_digest(found)}")
    return tuple(names), own


def check_arguments(own: Mapping[str, OwnObjective], arguments: Mapping[str, Any]) -> None:
    """Each class must get all that it needs, and each argument must be some class's."""
    unused = arguments.keys() - ARGUMENTS.keys()
    for name, each in own.items():
        unused -= each.taken(arguments).keys()
        if not isinstance(each.given, type):
            continue
        try:
            inspect.signature(each.given.__init__).bind(None, **each.taken(arguments))
        except TypeError as error:
            raise InputError(
                f"{name}() cannot be made: {error}. Pass an instance, or add --set "
                "arguments.NAME=VALUE."
            ) from error
    if unused:
        raise InputError(f"No class among the objectives takes the argument '{min(unused)}'.")


def _from_file(text: str) -> tuple[Any, bytes]:
    file, _, name = text.rpartition(":")
    path = Path(file).expanduser()
    if not name.isidentifier() or not file:
        raise InputError(
            f"Give an objective as FILE:CLASS, such as my_loss.py:MyLoss, not '{text}'."
        )
    if not path.is_file():
        raise InputError(f"The file {path} of the objective {name} does not exist.")
    try:
        found = runpy.run_path(str(path), run_name="tailmean_objective")
    except Exception as error:  # The user's code may raise anything.
        raise InputError(f"Running {path} failed with {type(error).__name__}: {error}") from error
    if name not in found:
        raise unknown(
            f"class in {path}:", name, (k for k, v in found.items() if inspect.isclass(v))
        )
    return found[name], path.read_bytes()


def _source_of(kind: Any) -> str:
    """Empty where Python keeps none, as at its prompt."""
    with suppress(OSError, TypeError):
        return textwrap.dedent(inspect.getsource(kind))
    return ""
