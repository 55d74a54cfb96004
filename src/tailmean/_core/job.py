"""The units of work: a fold names the domains, and a job is one thing trained on it."""

import hashlib
from dataclasses import dataclass

import numpy as np

from tailmean._core.recipe import Family, Splitting

IN_DOMAIN = "in-domain"
"""The protocol's name, and what its results call their target."""


@dataclass(frozen=True, kw_only=True)
class Fold:
    """The domains to train on, and those that stay unseen."""

    name: str
    """Safe as a folder name, whatever the domains are called."""
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    repeat: int | None = None
    """In the in-domain protocol, which pooled split this is."""

    @property
    def label(self) -> str:
        if self.repeat is not None:
            return f"split {self.repeat + 1}"
        if len(self.targets) == 1 and len(self.sources) > 1:
            return f"without {self.targets[0]}"
        return f"from {', '.join(self.sources)}" if len(self.sources) < 4 else "all sources"


@dataclass(frozen=True, kw_only=True)
class Rehearsal(Fold):
    """Some of a fold's sources. How they do on the other sources is evidence about a new site."""

    @property
    def label(self) -> str:
        return f"rehearsal from {', '.join(self.sources)}" if len(self.sources) < 4 else self.name


@dataclass(frozen=True, kw_only=True)
class FirstLook(Fold):
    """A fold's sources, for a provisional model. It scores nothing."""

    name: str = "provisional"
    targets: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return "provisional model"


@dataclass(frozen=True, kw_only=True)
class JobId:
    """What names a job's folder, and seeds its random choices."""

    fold: Fold
    kind: str
    objective: str = "erm"
    index: int = 0
    """A member's number, a probe's trial, or the member count that the job is made for."""
    variant: str = ""
    """Tells soups and students of different settings apart."""
    prefix: str = ""
    """Its family's `job_prefix`."""

    @property
    def name(self) -> str:
        return f"{self.prefix}-{self.objective}-{self.kind}-{self.index}-{self.variant}".strip("-")

    @property
    def title(self) -> str:
        return self.kind

    @property
    def full_title(self) -> str:
        return f"{self.prefix} {self.title}".lstrip()

    @property
    def label(self) -> str:
        objective = "" if self.objective == "erm" else f" ({self.objective})"
        return f"{self.fold.label}: {self.full_title}{objective}"


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """What sets one member apart. It depends on the member's number and not on their count."""

    seed: int
    trial: int
    """Which split it trains on. The word is DomainBed's."""
    draw: int
    lr: float
    weight_decay: float
    dropout: float
    augment: tuple[str, ...]
    """Its own augmentations. Several share each batch evenly."""


def derive_seed(*parts: object) -> int:
    """DomainBed's `seed_hash`: the MD5 of the tuple's text, modulo 2^31."""
    return int(hashlib.md5(str(parts).encode(), usedforsecurity=False).hexdigest(), 16) % 2**31


def draw_hyperparameters(
    job: JobId, member: int | None, family: Family, splitting: Splitting
) -> Hyperparameters:
    """A job that is no `member` gets the first draw, and a share of every augmentation."""
    ensembling, member_augment = family.ensembling, family.augmenting.member_augment
    draw, trial = divmod(member or 0, splitting.trials)

    def stream(name: str) -> np.random.Generator:
        # A seed per name, so that a new hyperparameter changes no other.
        return np.random.default_rng(derive_seed(splitting.seed, draw, name))

    lr, weight_decay, dropout = ensembling.lr, 0.0, 0.0
    if draw and ensembling.search != "none":
        weight_decay = 10 ** stream("weight_decay").uniform(-6, -4)
        dropout = float(stream("dropout").choice([0.0, 0.1, 0.5]))
        if ensembling.search == "mild":
            lr *= 2 ** stream("lr").uniform(-1, 1)

    numbers = range(ensembling.members) if member is None else [member]
    return Hyperparameters(
        seed=derive_seed(splitting.seed, job.fold.repeat, job.kind, job.index),
        trial=trial,
        draw=draw,
        lr=lr,
        weight_decay=weight_decay if ensembling.weight_decay < 0 else ensembling.weight_decay,
        dropout=dropout if ensembling.dropout < 0 else ensembling.dropout,
        augment=tuple(member_augment[i % len(member_augment)] for i in numbers if member_augment),
    )
