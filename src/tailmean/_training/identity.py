"""What tells two objectives of one name apart: the values that their code can see."""

import copyreg
import dis
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from tailmean._store.atomic import checksum
from tailmean._training.objective import Objective

_PLAIN = (bool, int, float, complex, str, bytes, PurePath, np.generic, type(None))
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_ABOUT_A_CLASS = ("__module__", "__doc__", "__firstlineno__", "__slotnames__")
_LIBRARIES = ("torch", "numpy", "tailmean", "copyreg", "pandas")
_DEEPEST = 40


def values_digest(given: type[Objective] | Objective) -> str:
    """Of an instance's arguments and attributes, and of its class's attributes, with what the
    methods close over. Parameters are left out, since they may start at random."""
    kind = given if isinstance(given, type) else type(given)
    classes = kind.__mro__[: kind.__mro__.index(Objective)]
    attributes = [{k: v for k, v in vars(c).items() if k not in _ABOUT_A_CLASS} for c in classes]
    seen = [attributes, None if given is kind else given]
    return checksum(repr(_described(seen, 0, {})).encode())


def _described(value: Any, depth: int, known: dict[int, tuple[Any, Any]]) -> Any:
    """`known` holds each object with its description, so that none is walked twice."""
    if isinstance(value, _PLAIN):
        return value
    if depth > _DEEPEST or isinstance(value, nn.Parameter):
        return None
    if isinstance(value, torch.Tensor):
        return checksum(value.detach().cpu().double().numpy().tobytes())
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return checksum(value.tobytes())
    if id(value) not in known:
        known[id(value)] = value, None  # What it is where it refers to itself.
        parts = sorted(_parts(value), key=lambda part: str(part[0]))
        described = [(name, _described(each, depth + 1, known)) for name, each in parts]
        known[id(value)] = value, checksum(repr((type(value).__name__, described)).encode())
    return known[id(value)][1]


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        yield from ((str(key), each) for key, each in value.items())
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
    elif isinstance(value, set | frozenset):
        yield from ((repr(each), None) for each in value if isinstance(each, _PLAIN))
    elif isinstance(value, nn.Module):
        own = {name: each for name, each in vars(value).items() if name not in _OF_EVERY_MODULE}
        yield from (*own.items(), *value.named_buffers(recurse=False), *value.named_children())
    elif isinstance(value, FunctionType):
        yield from _seen_by(value)
    elif isinstance(value, staticmethod | classmethod):
        yield "function", value.__func__
    elif inspect.isclass(value) or inspect.isbuiltin(value) or isinstance(value, ModuleType):
        yield "name", value.__name__
    else:
        with suppress(Exception):  # An open file or a lock has no state that pickle would keep.
            reduce = copyreg.dispatch_table.get(type(value))
            state = reduce(value) if reduce else value.__reduce_ex__(4)
            yield "state", state


def _seen_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Its names, constants and operators, its defaults, and the variables that it reads."""
    yield "name", function.__name__
    if (function.__module__ or "").partition(".")[0] in _LIBRARIES:
        return
    codes = list(_nested(function.__code__))
    steps = [step for code in codes for step in dis.get_instructions(code)]
    names = sorted(name for code in codes for name in code.co_names)
    constants = [s.argval for s in steps if s.opname in ("LOAD_CONST", "LOAD_SMALL_INT")]
    operators = [s.argrepr or s.opname for s in steps if s.opname.endswith(("_OP", "_NEGATIVE"))]
    constants = [each for each in constants if not isinstance(each, CodeType)]
    yield "code", (names, constants, operators, function.__defaults__, function.__kwdefaults__)

    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    around = {name: value for name, value in function.__globals__.items() if name in read}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            around[name] = cell.cell_contents
    logs = [step.argval for step, following in pairwise(steps) if following.argval == "append"]
    for name, value in around.items():
        if not (isinstance(value, list) and name in logs):  # Training itself changes a log.
            yield f"variable {name}", value


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
