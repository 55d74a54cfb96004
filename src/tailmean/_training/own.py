"""A user's own objectives: from a class or a typed path to something that workers can be sent.

A run stores an objective's name alone, so no folder can make tailmean load code.
"""

import ast
import inspect
import runpy
import sys
import textwrap
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from tailmean._core.errors import InputError, unknown
from tailmean._store.atomic import checksum
from tailmean._training.objective import Objective
from tailmean._training.objectives import OBJECTIVES

_REGISTRY = threading.Lock()
"""cloudpickle has one list for the process, and each worker is fed by a thread of its own."""


@dataclass(frozen=True)
class OwnObjective:
    """The class, and a digest of its code, by which a run notices an edit."""

    kind: type[Objective]
    digest: str

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, since a worker may not be able to import the class's module."""
        name = self.kind.__module__
        module = sys.modules.get(name)
        with _REGISTRY:
            ours = module and name not in cloudpickle.list_registry_pickle_by_value()
            if ours:
                cloudpickle.register_pickle_by_value(module)
            try:
                return _rebuilt, (cloudpickle.dumps(self.kind), self.digest)
            finally:
                if ours:
                    cloudpickle.unregister_pickle_by_value(module)


def _rebuilt(content: bytes, digest: str) -> OwnObjective:
    return OwnObjective(cloudpickle.loads(content), digest)


def find_objectives(given: tuple[Any, ...]) -> tuple[tuple[str, ...], dict[str, OwnObjective]]:
    """The names of the objectives that the user gave, and the code of those that are not ours."""
    names: list[str] = []
    own: dict[str, OwnObjective] = {}
    for item in given:
        if isinstance(item, str) and ":" not in item and not item.endswith(".py"):
            names.append(item)
            continue
        kind, source = _from_file(item) if isinstance(item, str) else (item, _source_of(item))
        if not (isinstance(kind, type) and issubclass(kind, Objective)):
            raise InputError(f"The objective {item} is not a subclass of tailmean.Objective.")
        name = kind.__name__
        # It names folders, and some file systems ignore case.
        if name.lower() in (*OBJECTIVES, *map(str.lower, own)) or not name.isidentifier():
            raise InputError(
                f"The name '{name}' is taken or unusable. Rename the objective's class."
            )
        try:
            inspect.signature(kind.__init__).bind(None)
        except TypeError as error:
            raise InputError(f"{name}() must work without arguments: {error}.") from error
        names.append(name)
        own[name] = OwnObjective(kind, checksum(ast.dump(ast.parse(source)).encode()))
    return tuple(names), own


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
