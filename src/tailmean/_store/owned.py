"""Which paths a run or a model keeps for itself."""

from fnmatch import fnmatchcase
from pathlib import Path

_OWN = {
    "run": (
        "run.json",
        "manifest.json",
        "results.json",
        "adaptation.json",
        "report.html",
        "no-images",
        ".tailmean-lock",
        "*.safetensors",
        "model",
        "jobs",
        "jobs/*",
        "cache",
        "cache/*",
    ),
    "model": ("model.json", "readme.md", "*.safetensors", "graphs-*.json"),
}
"""Patterns for the paths below a folder that is headed by `run.json` or by `model.json`."""


def owner(path: Path) -> tuple[str, Path] | None:
    """`run` or `model`, and its folder, if `path` is one that it has written or may yet write."""
    path = path.resolve()
    for folder in path.parents:
        # Some file systems are blind to case.
        inside = path.relative_to(folder).as_posix().lower()
        for kind, patterns in _OWN.items():
            named = any(fnmatchcase(inside, pattern) for pattern in patterns)
            if named and (folder / f"{kind}.json").is_file():
                return kind, folder
    return None
