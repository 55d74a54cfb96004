"""An extension of Griffe, which would give parameters that share a line the first one's type."""

import re
from typing import Any

from griffe import Extension, Object

_SHARED = re.compile(r"(?m)^(\w+(?:, \*{0,2}\w+)+)\n((?:    .*(?:\n|\Z))+)")
"""Several names without a type, and their description."""


class OneParameterEach(Extension):
    """Each name gets an entry of its own, and so the type and the default of its signature."""

    def on_instance(self, *, obj: Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _SHARED.sub(_apart, obj.docstring.value)


def _apart(shared: re.Match[str]) -> str:
    names, description = shared.groups()
    return "".join(f"{name}\n{description.rstrip()}\n" for name in names.split(", "))
