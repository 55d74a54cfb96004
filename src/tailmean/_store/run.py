"""A run folder: what it holds, who may write to it, and when it may be continued."""

import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tailmean._core.arguments import as_path
from tailmean._core.errors import InputError
from tailmean._core.job import FirstLook, Fold, JobId
from tailmean._core.manifest import Manifest
from tailmean._core.recipe import Recipe
from tailmean._core.scale import Scale
from tailmean._core.settings import recipe_of, settings_of, typed
from tailmean._store import atomic, migration
from tailmean._store.changes import data_changes, setting_changes
from tailmean._store.job import JobFolder
from tailmean._store.locks import locked

_LOCK = ".tailmean-lock"
_LIBRARIES = ("tailmean", "torch", "timm", "numpy", "pillow", "scikit-learn")
_OPTIONAL = ("group_names", "splits", "gaps")
_NUMBERS = ("labels", "domains", "groups")


class RunFolder:
    """The paths of one run, and what its `run.json` and `manifest.json` say."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path, "run").absolute()
        self.model = self.path / "model"
        self.results = self.path / "results.json"
        self.report = self.path / "report.html"
        self.adaptation = self.path / "adaptation.json"
        self.no_images = self.path / "no-images"
        """If this file exists, no page of the run shows a picture of the data."""
        self.domainbed = self.path / "domainbed"
        self.shared_cache = self.path / "cache"
        self.held: Mapping[int, Any] = {}
        """The images that this process has in memory. No file of the run holds them."""
        self._head = self.path / "run.json"
        self._outdated_results = self.path / ".outdated-results.json"

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "RunFolder":
        run = cls(path)
        if not run.exists:
            cause = "has no run.json" if run.path.exists() else "does not exist"
            raise InputError(f"{path} {cause}. Give the --out folder of train or benchmark.")
        run.head  # noqa: B018 (a damaged or newer run is refused here)
        return run

    @property
    def exists(self) -> bool:
        return self._head.is_file()

    @cached_property
    def head(self) -> dict[str, Any]:
        """`run.json`, as the current format has it."""
        head = atomic.read_versioned(self._head)
        missing = {"protocol", "recipe", "folds", "data", "architecture", "backbones"} - head.keys()
        if missing:
            raise atomic.Damaged(self._head, f"it lacks {', '.join(sorted(missing))}")
        return migration.run_head(head)

    @property
    def protocol(self) -> str:
        """`train`, or a benchmark's protocol."""
        return self.head["protocol"]

    @property
    def data(self) -> Path:
        """DATA as it was last given."""
        return Path(self.head["data"]["path"])

    @property
    def reading(self) -> dict[str, Any]:
        """How DATA was read."""
        return self.head["data"]["reading"]

    @property
    def recipe(self) -> Recipe:
        return recipe_of(typed(self.head["recipe"]))

    @property
    def defaults(self) -> list[str]:
        """The settings that the last command left to the preset."""
        return self.head["defaults"]

    def in_own_words(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """`fast` is `default` without its other families. Such a run goes on under both names."""
        if self.exists and given.get("preset") == "fast":
            settings = self.head["recipe"]
            if settings["preset"] == "default" and not settings["families"]:
                return {"families": (), **given, "preset": "default"}
        return dict(given)

    def kept_defaults(self, preset: str | None) -> dict[str, Any]:
        """Their values, for a command that names this preset or none. They hold for no other."""
        if not self.exists:
            return {}
        settings = self.head["recipe"]
        names: list[str | None] = [settings["preset"]]
        if "preset" in self.defaults or settings["preset"] == "default":
            names.append(None)
        if preset not in names:
            return {}
        return {key: settings[key] for key in self.defaults if key in settings}

    @property
    def folds(self) -> list[Fold]:
        return [
            Fold(**{**f, "sources": tuple(f["sources"]), "targets": tuple(f["targets"])})
            for f in self.head["folds"]
        ]

    @cached_property
    def manifest(self) -> Manifest:
        table = atomic.read_json(self.path / "manifest.json")
        task = table.pop("task", Manifest.task)
        columns: dict[str, Any] = {
            key: np.array(values, dtype=np.int64) if key in _NUMBERS else tuple(values)
            for key, values in table.items()
        }
        data = self.head["data"]
        scale = TypeAdapter(Scale).validate_python(data["scale"])
        return Manifest(
            root=Path(data["root"]),
            task=task,
            scale=scale,
            held=self.held,
            source=data["source"],
            **columns,
        )

    def job(self, job: JobId) -> JobFolder:
        return JobFolder(self.path / "jobs" / job.fold.name / job.name, job)

    def discard_first_look(self) -> None:
        """Its job is of no use once the trained model is saved."""
        shutil.rmtree(self.path / "jobs" / FirstLook.name, ignore_errors=True)

    def board(self, job: JobId, *, again: bool) -> Path:
        """Where TensorBoard finds a job's curves, or those of its retraining."""
        return (
            self.path / "tensorboard" / job.fold.name / (f"{job.name}-again" if again else job.name)
        )

    def backbone(self, key: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """An architecture and its weights as the run first saw them. It needs no hub again."""
        weights = atomic.read_tensors(self.path / self.head["backbones"][key])
        return self.head["architecture"][key], weights

    def has_backbone(self, key: str) -> bool:
        return self.exists and key in self.head["backbones"]

    @contextmanager
    def keeping_threads(self, threads: int) -> Iterator[int]:
        """Each job's threads: these, or those of a command that was stopped before its end.

        The last bits of a sum depend on them, and a resumed run is to equal an uninterrupted one.
        """
        file = self.path / ".threads"
        try:
            threads = int(file.read_text())
        except (OSError, ValueError):
            file.write_text(str(threads))
        yield threads
        file.unlink()

    def withdraw_results(self) -> None:
        """Training goes on. The file is set aside, so that the next one gets its permissions."""
        if self.results.exists():
            self.results.replace(self._outdated_results)

    def write_results(self, summary: Mapping[str, Any]) -> None:
        outdated = self._outdated_results if self._outdated_results.exists() else None
        atomic.write_json(self.results, summary, like=outdated)
        self._outdated_results.unlink(missing_ok=True)

    def require_ours(self) -> None:
        """Refuse a folder that holds anything but a run."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out {self.path} is a file. Give a new or empty folder.")
        if self.path.is_dir() and not self.exists and not (self.path / _LOCK).exists():
            others = sorted(path.name for path in atomic.contents(self.path))
            if others:
                raise InputError(
                    f"--out {self.path} holds other files ({', '.join(others[:3])}) and is not "
                    "a tailmean run. Give a new or empty folder."
                )

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the run. The system drops the lock when the process dies."""
        self.require_ours()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except (NotADirectoryError, FileNotFoundError, PermissionError) as error:
            raise InputError(f"Cannot make --out {self.path}: {error.strerror}.") from error
        busy = f"Another tailmean process is working on {self.path}. Wait for it, or stop it."
        with locked(self.path / _LOCK, busy):  # It also marks a half-made folder as ours.
            self.__dict__.pop("head", None)
            for leftover in self.path.glob(f".*{atomic.TEMPORARY}"):
                leftover.unlink()
            yield

    def require_same(
        self,
        protocol: str,
        recipe: Recipe,
        folds: Sequence[Fold],
        manifest: Manifest,
        track_methods: Collection[str],
    ) -> None:
        """Refuse to continue with anything that would change what is already trained."""
        changes = setting_changes(
            self.recipe, recipe, track_methods, may_shrink=not self.results.exists()
        )
        if protocol != self.protocol:
            changes.append(f"it is a {self.protocol} run, not a {protocol} run")
        elif protocol == "train" and folds[0].targets != self.folds[0].targets:
            changes.append(
                f"holdout was {list(self.folds[0].targets)}, now {list(folds[0].targets)}"
            )
        if fingerprint(manifest) != self.head["data"]["fingerprint"]:
            changes.append(f"the data changed: {data_changes(self.manifest, manifest)}")
        if changes:
            listed = "".join(f"\n  {change}" for change in changes)
            raise InputError(
                f"{self.path} was started differently:{listed}\n"
                "Repeat the first command to continue it, or give a new --out."
            )

    def record(
        self,
        protocol: str,
        recipe: Recipe,
        defaults: Sequence[str],
        folds: Sequence[Fold],
        data: Path,
        reading: Mapping[str, Any],
        manifest: Manifest,
        backbones: Mapping[str, tuple[dict[str, Any], Mapping[str, Any]]],
    ) -> None:
        """Start or extend the run. `backbones` holds each new key's architecture and weights."""
        old = self.head if self.exists else {}
        self.held = manifest.held
        if not old or manifest.paths != self.manifest.paths:
            atomic.write_json(self.path / "manifest.json", _columns(manifest))
        all_folds = {f.name: f for f in [*(self.folds if old else ()), *folds]}
        files = {key: atomic.write_tensors(self.path, key, b[1]) for key, b in backbones.items()}
        ordered = sorted(all_folds, key=lambda name: (len(name), name))
        head = {
            "format": atomic.FORMAT,
            "protocol": protocol,
            "recipe": settings_of(recipe),
            "defaults": list(defaults),
            "folds": [dataclasses.asdict(all_folds[name]) for name in ordered],
            "data": {
                "fingerprint": fingerprint(manifest),
                "path": str(data.absolute()),
                "root": str(manifest.root),
                "reading": dict(reading),
                "scale": dataclasses.asdict(manifest.scale),
                "source": manifest.source,
            },
            "architecture": old.get("architecture", {}) | {r: b[0] for r, b in backbones.items()},
            "backbones": old.get("backbones", {}) | files,
            "versions": old.get("versions") or {name: _version(name) for name in _LIBRARIES},
        }
        atomic.write_json(self._head, head)
        self.__dict__.pop("head", None)
        self.__dict__.pop("manifest", None)


def _version(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "unknown"


def _columns(manifest: Manifest) -> dict[str, Any]:
    """What has its default is left out."""
    columns = {f.name: getattr(manifest, f.name) for f in dataclasses.fields(manifest)}
    del columns["root"], columns["task"], columns["scale"], columns["held"], columns["source"]
    columns = {key: v for key, v in columns.items() if len(v) or key not in _OPTIONAL}
    lists = {key: v.tolist() if key in _NUMBERS else list(v) for key, v in columns.items()}
    return lists if manifest.task == Manifest.task else {"task": manifest.task, **lists}


def fingerprint(manifest: Manifest) -> str:
    """Of content, labels and order. Paths are left out, so that data may move."""
    columns = _columns(manifest)
    del columns["paths"]
    columns.pop("group_names", None)
    if len(manifest.domain_names) == 1:  # A lone domain is named after its folder.
        del columns["domain_names"]
    return hashlib.sha256(json.dumps(columns, sort_keys=True).encode()).hexdigest()
