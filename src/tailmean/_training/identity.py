"""What tells two objectives of one name apart: the values that their code can see."""

import dataclasses
import inspect
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from tailmean._store.atomic import checksum
from tailmean._training.objective import Objective

_PLAIN = (bool, int, float, complex, str, bytes, PurePath, np.generic, type(None))
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_ABOUT_A_CLASS = ("__module__", "__doc__", "__firstlineno__", "__slotnames__")
_DEEPEST = 8


def values_digest(given: type[Objective] | Objective) -> str:
    """Of an instance's attributes, and of its class's, with what the methods close over.

    Parameters are left out, since they start at random. So are objects of unknown kinds.
    """
    kind = given if isinstance(given, type) else type(given)
    classes = kind.__mro__[: kind.__mro__.index(Objective)]
    attributes = [{k: v for k, v in vars(c).items() if k not in _ABOUT_A_CLASS} for c in classes]
    seen = [attributes, None if given is kind else given]
    return checksum(repr(_described(seen, 0)).encode())


def _described(value: Any, depth: int) -> Any:
    if isinstance(value, _PLAIN):
        return value
    if depth > _DEEPEST or isinstance(value, nn.Parameter):
        return None
    if isinstance(value, torch.Tensor):
        return checksum(value.detach().cpu().double().numpy().tobytes())
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return checksum(value.tobytes())
    parts = sorted(_parts(value), key=lambda part: str(part[0]))
    return type(value).__name__, [(name, _described(each, depth + 1)) for name, each in parts]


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
    elif isinstance(value, partial):
        yield from enumerate((value.func, value.args, value.keywords))
    elif isinstance(value, staticmethod | classmethod):
        yield "function", value.__func__
    elif inspect.isclass(value) or inspect.isbuiltin(value):
        yield "name", value.__name__
    elif dataclasses.is_dataclass(value):
        yield from ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif isinstance(value, SimpleNamespace | Namespace):
        yield from vars(value).items()


def _seen_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Its names and constants, its defaults, and the variables around it that it reads."""
    yield "name", function.__name__
    if (function.__module__ or "").partition(".")[0] in ("torch", "numpy", "tailmean"):
        return
    codes = list(_nested(function.__code__))
    names = [name for code in codes for name in code.co_names]
    constants = [c for code in codes for c in code.co_consts if isinstance(c, int | float)]
    yield "code", (sorted(names), constants, function.__defaults__, function.__kwdefaults__)
    around = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            around[name] = cell.cell_contents
    for name, value in around.items():
        if not (isinstance(value, list) and "append" in names):  # Such a list is a log.
            yield f"variable {name}", value


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
