"""A model folder: `model.json` and the one weights file that it names."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailmean._core.errors import InputError
from tailmean._store import atomic, migration
from tailmean._store.run import RunFolder

_HEAD = "model.json"


def find(path: str | os.PathLike[str]) -> Path:
    """The model folder that MODEL stands for."""
    run = RunFolder(path)
    for folder in (run.path, run.model):
        if (folder / _HEAD).is_file():
            if folder == run.model and run.exists:
                run.head  # noqa: B018 (a newer run is refused here)
            return folder
    if not run.path.exists():
        raise InputError(f"{path} does not exist. Give a run folder or its model/ folder.")
    if run.exists and run.protocol != "train":
        raise InputError(f"{path} is a benchmark, which saves no model. Use tailmean train.")
    if run.exists:
        raise InputError(f"{path} has no {_HEAD} yet. Repeat its train command to finish it.")
    raise InputError(f"{path} has no {_HEAD}. Give a run folder or its model/ folder.")


def _leftovers(folder: Path) -> list[Path]:
    """What a write that was cut short, or an earlier one, may have left."""
    weights = f"weights-{'[0-9a-f]' * 16}.safetensors"
    return [*folder.glob(weights), *folder.glob(f".*{atomic.TEMPORARY}")]


def require_free(folder: Path) -> None:
    """Refuse to write a model over anything else."""
    if folder.is_file() or set(atomic.contents(folder)) - set(_leftovers(folder)):
        raise InputError(f"--out {folder} already holds files. Give a new or empty folder.")


@contextmanager
def workshop(folder: Path | None) -> Iterator[Path]:
    """For the checkpoints of a model that is being made. Beside its `folder` they outlast an error
    or a kill, and the same command finds them again."""
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="tailmean-") as temporary:
            yield Path(temporary)
        return
    folder = folder.resolve()
    beside = folder.parent / f".{folder.name}.training"
    yield beside
    shutil.rmtree(beside, ignore_errors=True)


def write(folder: Path, card: Mapping[str, Any], weights: Mapping[str, Any]) -> None:
    name = atomic.write_tensors(folder, "weights", weights)
    atomic.write_json(folder / _HEAD, {"format": atomic.FORMAT, **card, "weights": name})
    for file in _leftovers(folder):
        if file.name != name:
            file.unlink()


def read(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The card and the weights, as the current format has them."""
    card = atomic.read_versioned(folder / _HEAD)
    name = card.pop("weights", None)
    if not isinstance(name, str) or Path(name).name != name:
        raise atomic.Damaged(folder / _HEAD, "it names no weights file")
    return migration.model(card, atomic.read_tensors(folder / name))


def damaged(folder: Path, why: str) -> atomic.Damaged:
    return atomic.Damaged(folder / _HEAD, why)
