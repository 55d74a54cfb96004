"""A model folder: `model.json`, the files of weights and of graphs that it names, and a README."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailmean._core.errors import InputError
from tailmean._store import atomic, migration, readme
from tailmean._store import graphs as stored_graphs
from tailmean._store.graphs import Graphs
from tailmean._store.run import RunFolder

_HEAD = "model.json"


def exists(folder: Path) -> bool:
    return (folder / _HEAD).is_file()


def find(path: str | os.PathLike[str]) -> Path:
    """The model folder that MODEL stands for."""
    run = RunFolder(path)
    for folder in (run.path, run.model):
        if exists(folder):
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
    digits = "[0-9a-f]" * 16
    patterns = (f"weights-{digits}.safetensors", f"graphs-{digits}.json", f".*{atomic.TEMPORARY}")
    return [file for pattern in patterns for file in folder.glob(pattern)]


def require_free(folder: Path) -> None:
    """Refuse to write a model over anything else."""
    ours = {*_leftovers(folder), *readme.without_work(folder)}
    if folder.is_file() or set(atomic.contents(folder)) - ours:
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


def write(
    folder: Path, card: Mapping[str, Any], weights: Mapping[str, Any], graphs: Graphs, text: str
) -> None:
    """`text` is the README's. `model.json` commits it all, and never stands beside another's."""
    content = atomic.serialise_arrays(weights)
    names = {"weights": atomic.write_checked(folder, "weights", ".safetensors", content)}
    if graphs:
        names["graphs"] = stored_graphs.write(folder, graphs)
    readme.withdraw_unless(folder, text)
    if not (folder / _HEAD).exists():
        readme.write_if_absent(folder, text)
    atomic.write_json(folder / _HEAD, {"format": atomic.FORMAT, **card, **names})
    readme.write_if_absent(folder, text)
    for file in _leftovers(folder):
        if file.name not in names.values():
            file.unlink()


def read(folder: Path) -> tuple[dict[str, Any], dict[str, Any], Graphs]:
    """The card, the weights and any graphs, as the current format has them."""
    card = atomic.read_versioned(folder / _HEAD)
    graphs = stored_graphs.read(_named(folder, card, "graphs")) if "graphs" in card else {}
    weights = atomic.deserialise_arrays(atomic.read_checked(_named(folder, card, "weights")))
    return *migration.model(card, weights), graphs


def _named(folder: Path, card: dict[str, Any], key: str) -> Path:
    """It takes the name out of the card."""
    name = card.pop(key, None)
    if not isinstance(name, str) or Path(name).name != name:
        raise atomic.Damaged(folder / _HEAD, f"it names no {key} file")
    return folder / name


def damaged(folder: Path, why: str) -> atomic.Damaged:
    return atomic.Damaged(folder / _HEAD, why)
