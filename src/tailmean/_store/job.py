"""One job's folder: a small state file that names the tensor files which count."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from tailmean._core.job import JobId
from tailmean._core.logits import Outcome, Track
from tailmean._core.tensors import under
from tailmean._store import atomic, migration
from tailmean._store.locks import locked


class JobFolder:
    """`status` is `new` or `running`, and finally `done`, `diverged` or `skipped`."""

    def __init__(self, path: Path, job: JobId) -> None:
        self.path, self.job = path, job
        self._started = self._noted = time.monotonic()
        self._progress = path / ".step"
        self._stamp: dict[str, str] = {}

    @contextmanager
    def working(self, code: str | None) -> Iterator[None]:
        """Hold the job. Its clock goes on from the last commit, and commits note `code`."""
        with self.lock():
            self._stamp = {"code": code} if code else {}
            self._started = time.monotonic() - self.state().get("seconds", 0)
            try:
                yield
            finally:
                self._progress.unlink(missing_ok=True)

    def note_step(self, step: int) -> None:
        """For the command's progress bar, which may be on another machine. Once a second."""
        if time.monotonic() - self._noted > 1:
            self._noted = time.monotonic()
            with suppress(OSError):
                self._progress.write_text(str(step))

    def noted_step(self) -> int:
        """0 if none has been noted, or while one is being written."""
        try:
            return int(self._progress.read_text())
        except (OSError, ValueError):
            return 0

    def seconds(self) -> float:
        return time.monotonic() - self._started

    def lock(self) -> AbstractContextManager[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        return locked(self.path / ".lock")

    def state(self) -> dict[str, Any]:
        file = self.path / "state.json"
        return migration.job_state(atomic.read_json(file)) if file.exists() else {"status": "new"}

    @property
    def finished(self) -> bool:
        return self.state()["status"] in ("done", "diverged", "skipped")

    @property
    def code(self) -> str | None:
        """The digest of the user's objective that it was started with."""
        return self.state().get("code")

    def commit(self, state: Mapping[str, Any], **files: Mapping[str, Any]) -> None:
        """Write the tensors, then the state that points to them, then drop what it replaced."""
        names = {stem: atomic.write_tensors(self.path, stem, t) for stem, t in files.items()}
        atomic.write_json(self.path / "state.json", {**state, **self._stamp, "files": names})
        self._tidy()

    def _tidy(self) -> None:
        named = self.state()["files"].values()
        for file in self.path.iterdir():
            if file.suffix in (".safetensors", atomic.TEMPORARY) and file.name not in named:
                file.unlink(missing_ok=True)

    def tensors(self, stem: str) -> dict[str, Any]:
        return atomic.read_tensors(self.path / self.state()["files"][stem])

    def repair(self) -> str | None:
        """Drop what a kill left over. Forget a job whose files have changed, and say why."""
        with suppress(OSError):  # The job goes on from its checkpoint, and not from this step.
            self._progress.unlink()
        if not (self.path / "state.json").exists():
            return None
        with self.lock():  # A worker may have outlived the command before.
            try:
                for stem in self.state()["files"]:
                    self.tensors(stem)
            except atomic.Damaged as error:
                (self.path / "state.json").unlink()
                return error.finding
            self._tidy()
        return None

    def outcome(self) -> Outcome:
        state = self.state()
        arrays = {key: tensor.numpy() for key, tensor in self.tensors("logits").items()}
        tracks = {}
        for name, step in state["selected"].items():
            own = under(name, arrays)
            tracks[name] = Track(
                step=step,
                validation_curve=own.pop("validation_curve", None),
                domain_curves=own.pop("domain_curves", None),
                unseen_curve=own.pop("unseen_curve", None),
                logits=own,
            )
        return Outcome(
            job=self.job,
            rows=under("rows", arrays),
            tracks=tracks,
            steps=state.get("steps", []),
            facts=state["facts"],
            loss=arrays.get("loss"),
            taylor=arrays.get("taylor"),
        )
