"""Training batches, balanced over domains and drawn from the seed and the step alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from tailmean._core.hardware import seed_torch
from tailmean._core.manifest import Rows
from tailmean._core.recipe import Sampling
from tailmean._features.cache import RowCache, take, to_device
from tailmean._task.task import Task


@dataclass(frozen=True)
class Batch:
    """Equally many images of each of `domains`, one domain after another."""

    inputs: torch.Tensor
    """[image, ...] pixels in 0..255, or a frozen trunk's outputs."""
    labels: torch.Tensor
    """[image] class indices. With several labels [image, label]: 1, 0, and -1 for unknown."""
    domains: torch.Tensor
    """[domains in this batch] positions among the sources."""
    rows: Rows
    """[image] rows of the manifest."""

    def of_domain(self, place: int) -> "Batch":
        """The images of `domains[place]` alone."""
        size = len(self.labels) // len(self.domains)
        part = slice(place * size, (place + 1) * size)
        return Batch(
            self.inputs[part], self.labels[part], self.domains[place : place + 1], self.rows[part]
        )


class Sampler:
    """Draws with replacement, so a domain smaller than a batch is no special case."""

    def __init__(
        self, task: Task, rows: Rows, labels: Rows, domains: Rows, sampling: Sampling
    ) -> None:
        self._pools = [rows[domains[rows] == d] for d in np.unique(domains[rows])]
        self._cumulative = []
        for pool in self._pools:
            own = labels[pool]
            weights = task.row_balance(own) if sampling.class_balanced else task.known(own) * 1.0
            self._cumulative.append(np.cumsum(weights))
        self.domain_count = len(self._pools)
        self._size = sampling.batch_size
        self._per_step = min(self.domain_count, sampling.domains_per_step)

    def draw(self, seed: int, step: int) -> tuple[Rows, Rows]:
        """The rows, and the positions of the domains that they are from."""
        rng = np.random.default_rng([seed, step])
        chosen = np.sort(rng.permutation(self.domain_count)[: self._per_step])
        rows = []
        for domain in chosen:
            cumulative = self._cumulative[domain]
            picks = np.searchsorted(cumulative, rng.random(self._size) * cumulative[-1])
            rows.append(self._pools[domain][picks])
        return np.concatenate(rows), chosen


@dataclass(frozen=True, kw_only=True)
class Batches:
    """The batch of any step of one trajectory. `labels` is [manifest row]."""

    sampler: Sampler
    labels: Rows
    views: Sequence[RowCache]
    """The plain images first, then each cached augmented view."""
    viewed: Rows
    """The rows that have the augmented views."""
    augment: Callable[[torch.Tensor], torch.Tensor]
    seed: int
    device: torch.device

    def at(self, step: int) -> Batch:
        return self.augmented(self.stored_at(step), step)

    def augmented(self, stored: Batch, step: int) -> Batch:
        """Also seeds torch, so that the step's augmentation and dropout repeat after a resume."""
        seed_torch(self.seed * 1_000_003 + step, self.device)
        return replace(stored, inputs=self.augment(stored.inputs))

    def stored_at(self, step: int) -> Batch:
        """With its inputs as the cache holds them."""
        rows, domains = self.sampler.draw(self.seed, step)
        if len(self.views) == 1:
            inputs = self.views[0][rows]
        else:
            view = np.random.default_rng([self.seed, step, 1]).integers(
                len(self.views), size=len(rows)
            )
            view[~np.isin(rows, self.viewed)] = 0
            parts = torch.cat([self.views[v][rows[view == v]] for v in np.unique(view)])
            back = np.argsort(np.argsort(view, kind="stable"))
            inputs = take(parts, back)
        return Batch(
            inputs=inputs,
            labels=to_device(torch.from_numpy(self.labels[rows]), self.device),
            domains=to_device(torch.from_numpy(domains), self.device),
            rows=rows,
        )
