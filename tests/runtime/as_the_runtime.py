"""The command, where only some packages can be imported. The first argument lists their modules."""

import sys
import sysconfig
from importlib.machinery import PathFinder

ALLOWED = {"tailmean", *sys.argv.pop(1).split(",")}
INSTALLED = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")


class OnlyAllowed(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        found = super().find_spec(name, path, target)
        if found is None or path is not None or name in ALLOWED:
            return found
        where = found.origin or next(iter(found.submodule_search_locations))
        return None if where.startswith(INSTALLED) else found


sys.meta_path[sys.meta_path.index(PathFinder)] = OnlyAllowed

from tailmean._cli import main  # noqa: E402

main()
