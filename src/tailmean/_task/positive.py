"""What `--positive` asks to find. Every promise, flag and guard reads it through this one value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tailmean._core.arrays import Array
from tailmean._core.logits import Floats
from tailmean._core.manifest import UNKNOWN, Rows
from tailmean._core.text import either


@dataclass(frozen=True)
class Positive:
    """The named class, and those next to it that count as it does. `Task.positive` gives one."""

    index: int
    """Of the named class."""
    names: tuple[str, ...]
    """Of all that count, from the named one on."""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def words(self) -> str:
        """For a message."""
        return either(self.names)

    @property
    def columns(self) -> slice:
        return slice(self.index, self.index + len(self.names))

    def holds_for(self, labels: Array) -> Array:
        """[row] whether that label, or that answer, is positive."""
        return (labels >= self.columns.start) & (labels < self.columns.stop)

    def is_unknown(self, labels: Rows) -> NDArray[np.bool_]:
        """[row] whether nobody has said if it is positive."""
        return labels == UNKNOWN

    def probability(self, probabilities: Array) -> Array:
        """[row] of being positive."""
        return probabilities[:, self.columns].sum(-1)

    def lead(self, logits: Floats) -> Floats:
        """[row] above 0 where the answer is positive. It grows with what is added to `columns`."""
        return logits[:, self.columns].max(1) - np.delete(logits, self.columns, 1).max(1)


def covered(positives: Sequence[Positive]) -> list[str] | None:
    """As `covers` in JSON."""
    return [name for positive in positives for name in positive.names] or None
