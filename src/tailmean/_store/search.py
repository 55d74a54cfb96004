"""A search's folder: a run for each draw, and all their records in DomainBed's format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tailmean._core.errors import InputError
from tailmean._store import atomic
from tailmean._store.locks import locked

_LOCK = ".tailmean-search"


class SearchFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.records = path / "runs"
        """Where `report` looks for DomainBed's runs."""

    def run(self, trial: int, draw: int, *, pairs: bool = False) -> Path:
        """The benchmark that leaves out each domain, or each pair of them."""
        name = f"draw-{draw}-pairs" if pairs else f"draw-{draw}"
        return self.path / f"trial-{trial}" / name

    @contextmanager
    def writing(self) -> Iterator[None]:
        is_ours = (self.path / _LOCK).exists()
        if self.path.is_file() or (atomic.contents(self.path) and not is_ours):
            raise InputError(f"--out {self.path} is not a search. Give a new or empty folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"Another tailmean process is working on {self.path}. Wait for it, or stop it."
        with locked(self.path / _LOCK, busy):
            yield
