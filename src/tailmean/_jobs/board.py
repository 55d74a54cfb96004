"""A trajectory's curves as TensorBoard's files, while it runs, where that is installed."""

import importlib.util
import time
from pathlib import Path
from typing import Any, Self

from tailmean._training.loop import Trajectory

_SECONDS = 10
"""Between two looks at the loss, each of which makes a GPU wait."""


class Board:
    def __init__(self, folder: Path, trajectory: Trajectory) -> None:
        self._trajectory = trajectory
        self._written = trajectory.step
        self._looked = time.monotonic()
        self._writer: Any = None
        if importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            # What a stopped run wrote after its last checkpoint is written again.
            self._writer = SummaryWriter(str(folder), purge_step=trajectory.step + 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def now_and_then(self) -> None:
        if self._writer and time.monotonic() - self._looked > _SECONDS:
            self._write_losses()

    def checkpoint(self) -> None:
        if not self._writer:
            return
        for track, accuracy in self._trajectory.tracks.latest_validation().items():
            self._writer.add_scalar(f"validation/{track}", accuracy, self._trajectory.step)
        self._write_losses()

    def _write_losses(self) -> None:
        for step, loss in self._trajectory.loss_curve().tolist():
            if step > self._written:
                self._written = int(step)
                self._writer.add_scalar("loss", loss, self._written)
        self._writer.flush()
        self._looked = time.monotonic()
