"""Networks as ONNX graphs without their weights, in a model's folder and in the cache."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from tailmean._store import atomic, shards


class Graph(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    onnx: bytes
    held: list[str]
    """The weights that are its initializers, which are filled in as it is opened."""
    fed: list[str]
    """Those that are among its inputs, so that their shapes may change."""


class FamilyGraphs(BaseModel):
    """Each is for one image."""

    model_config = ConfigDict(frozen=True)

    trunk: Graph
    member: Graph
    """All members have this one."""
    joint: Graph
    """From the members' logits and features to the family's."""


Graphs = dict[str, FamilyGraphs | None]
"""By a key of all that decides them. None is for networks that could not be traced."""
GRAPHS = TypeAdapter(Graphs)


def write(folder: Path, graphs: Graphs, stem: str = "graphs") -> str:
    return atomic.write_checked(folder, stem, ".json", GRAPHS.dump_json(graphs))


def read(file: Path) -> Graphs:
    try:
        return GRAPHS.validate_json(atomic.read_checked(file))
    except ValidationError as error:
        raise atomic.Damaged(file, "it holds no graphs") from error


def cached(key: str) -> FamilyGraphs | None:
    for file in (shards.cache_root() / shards.GRAPHS_FOLDER).glob(f"{key}-*.json"):
        with suppress(OSError, atomic.Damaged):
            if graphs := read(file).get(key):
                return graphs
    return None


def cache(key: str, graphs: FamilyGraphs) -> None:
    if shards.cache_limit():
        with suppress(OSError):
            write(shards.cache_root() / shards.GRAPHS_FOLDER, {key: graphs}, key)
