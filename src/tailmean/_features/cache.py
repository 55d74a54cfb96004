"""Something computed once per image (pixels, a trunk's output) and then read by row."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from tailmean._core.manifest import Rows
from tailmean._core.progress import Advance, ignore, warn
from tailmean._store.shards import Shards, cache_root, disk_fills_first, why_unwritable

_SHARD_BYTES = 16 << 20
_SHARD_ROWS = 2048
_PIECE_ROWS = 128
"""Between reports of progress: a shard of pooled features can take many minutes."""
_RESIDENT_BYTES = 512 << 20


class RowCache:
    """Rows come from memory, from disk, or, past the cache's limit, from `compute` again.

    `compute` must give a row the same value whichever rows it is asked for with.
    """

    def __init__(
        self,
        root: Path,
        key: str,
        digests: Sequence[str],
        example: torch.Tensor,
        compute: Callable[[Rows], torch.Tensor],
        device: torch.device,
    ) -> None:
        self._digests, self._compute, self._device = digests, compute, device
        self._shape, self._dtype = example.shape, example.dtype
        self.row_bytes = example.numel() * example.element_size()
        self.example = example[None].to(device)
        # On a CPU, few enough images for scoring that their activations stay in its cache.
        budget = (
            1 << 25 if device.type != "cpu" else 3 << (19 if self._dtype == torch.uint8 else 21)
        )
        self.batch = max(4, min(256, budget // self.row_bytes))
        self._shards = Shards(root, f"{key} {tuple(example.shape)}", self.row_bytes)
        self._resident: torch.Tensor | None = None
        self._place = np.full(len(digests), -1)
        self._full = False

    def missing(self, rows: Rows) -> Rows:
        self._shards.index(self._digests[row] for row in rows)
        if self._shards.damaged:
            warn(f"{self._shards.damaged} damaged cache files were removed and are being rebuilt.")
            self._shards.damaged = 0
        absent = {self._digests[r]: r for r in rows if self._digests[r] not in self._shards}
        return np.array(sorted(absent.values()), dtype=np.int64)

    def fill(self, rows: Rows, advance: Advance = ignore) -> int:
        """Compute and store the `rows` that are not on disk yet. Returns how many do not fit."""
        missing = self.missing(rows)
        if self._full or not len(missing):
            return len(missing)
        self._shards.reserve(len(missing))
        size = max(1, min(_SHARD_ROWS, _SHARD_BYTES // self.row_bytes))
        for start in range(0, len(missing), size):
            part = missing[start : start + size]
            pieces = []
            for i in range(0, len(part), _PIECE_ROWS):
                pieces.append(self._compute(part[i : i + _PIECE_ROWS]).cpu())
                advance(start + i + len(pieces[-1]), len(missing))
            values = torch.cat(pieces).contiguous().numpy()
            if not self._shards.add([self._digests[row] for row in part], values):
                self._full = True
                return len(missing) - start
        return 0

    def hold(self, rows: Rows) -> None:
        """Keep `rows` on the device if they fit."""
        if (self._place[rows] >= 0).all():
            return
        self._resident = None
        self._place[:] = -1
        budget = _RESIDENT_BYTES
        if self._device.type == "cuda":
            budget = torch.cuda.mem_get_info(self._device)[0] // 4
        if len(rows) * self.row_bytes <= budget:
            resident = torch.empty(len(rows), *self._shape, dtype=self._dtype, device=self._device)
            for start in range(0, len(rows), 256):
                resident[start : start + 256] = self[rows[start : start + 256]]
            self._resident, self._place[rows] = resident, np.arange(len(rows))

    def __getitem__(self, rows: Rows) -> torch.Tensor:
        if self._resident is not None and (self._place[rows] >= 0).all():
            return take(self._resident, self._place[rows])
        values = torch.empty(len(rows), *self._shape, dtype=self._dtype)
        raw = values.flatten(1).view(torch.uint8).numpy()
        absent = [i for i, r in enumerate(rows) if not self._shards.read(self._digests[r], raw[i])]
        if absent and not self._full:  # The cache was cleared meanwhile.
            self.fill(rows[absent])
            absent = [i for i in absent if not self._shards.read(self._digests[rows[i]], raw[i])]
        if absent:
            values[absent] = self._compute(rows[absent]).cpu()
        return to_device(values, self._device)


def warn_no_room(images: int, root: Path | None = None) -> None:
    """Say why images were not stored. `root` is the cache's folder, if not the usual one."""
    root = root or cache_root()
    effect = "computed each time: the same result, more slowly."
    if reason := why_unwritable(root):
        warn(
            f"The cache folder {root} cannot be written to ({reason}), so {images:,} images are "
            f"{effect} The variable TAILMEAN_CACHE names another folder."
        )
        return
    remedy = (
        f"Free some of the disk of {root}" if disk_fills_first(root) else "Raise TAILMEAN_CACHE_GB"
    )
    warn(
        f"The cache has no room for {images:,} images, so they are {effect} {remedy}, or run: "
        "tailmean cache --clear"
    )


def take(tensor: torch.Tensor, places: Rows) -> torch.Tensor:
    """`tensor[places]`, which on a CPU would copy a byte at a time."""
    return tensor.index_select(0, to_device(torch.from_numpy(places), tensor.device))


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy from pinned memory, which does not wait for the GPU."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
