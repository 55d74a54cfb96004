#!/usr/bin/env python3
"""Set up a virtual environment in .venv if need be, and run something in it.

python run.py demo        any tailmean command
python run.py test        the tests; further words go to pytest
python run.py lint        ruff, mypy and import-linter
python run.py docs        the manual as a site in build/site, with its links checked
"""

from __future__ import annotations

import hashlib
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / "bin"
SIDE_BY_SIDE = [
    "--numprocesses=auto",
    "--maxprocesses=8",
    "--dist=loadfile",
    "--no-loadscope-reorder",
]
LINTERS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])


def set_up(extras: str) -> None:
    project = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    done = ENVIRONMENT / f"installed-{project}{extras}"
    if done.exists():
        return
    print("Installing tailmean and PyTorch into .venv. This takes a few minutes.", file=sys.stderr)
    if not any(ENVIRONMENT.glob("installed-*")):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
    if call(["python", "-m", "pip", "install", "--quiet", "--editable", f".{extras}"], ROOT):
        sys.exit("The installation failed. pip says why above.")
    done.touch()


def call(words: list[str], folder: Path | None = None) -> int:
    with subprocess.Popen([PROGRAMS / words[0], *words[1:]], cwd=folder) as child:
        while True:
            try:
                return child.wait()
            except KeyboardInterrupt:  # The child got it too, and says how to go on.
                continue


def main() -> int:
    if sys.version_info < (3, 11, 4):
        sys.exit("tailmean needs Python 3.11.4 or newer.")
    if os.name == "nt":
        sys.exit("tailmean runs on Linux and macOS. On Windows, use WSL 2.")
    if (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        sys.exit(
            "PyTorch is no longer built for Intel Macs. On Apple silicon, use an arm64 Python."
        )
    task, *rest = sys.argv[1:] or ["--help"]
    set_up("[dev]" if task in ("test", "lint", "docs") else "")
    if task == "test":
        return call(["python", "-m", "pytest", *SIDE_BY_SIDE, *rest], ROOT)
    if task == "lint":
        return int(any([call(words, ROOT) for words in LINTERS]))  # noqa: C419 (run them all)
    if task == "docs":
        return call(["mkdocs", "build"], ROOT)
    return call(["tailmean", task, *rest])


if __name__ == "__main__":
    sys.exit(main())
