"""The units of work: a fold names the domains, and a job is one thing trained on it."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tailmean._core.recipe import Recipe

IN_DOMAIN = "in-domain"
"""The protocol's name, and what its results call their target."""

Kind = Literal["probe", "member", "hcnn", "ent", "soup", "distilled"]


@dataclass(frozen=True, kw_only=True)
class Fold:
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
class Job:
    fold: Fold
    kind: Kind
    objective: str = "erm"
    index: int = 0
    """A member's number, a probe's trial, or the member count that the job is made for."""
    variant: str = ""
    """Tells soups and students of different settings apart."""

    @property
    def name(self) -> str:
        return f"{self.objective}-{self.kind}-{self.index}-{self.variant}".rstrip("-")

    @property
    def label(self) -> str:
        what = f"member {self.index + 1}" if self.kind == "member" else self.kind
        objective = "" if self.objective == "erm" else f" ({self.objective})"
        return f"{self.fold.label}: {what}{objective}"


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """What sets one member apart. It depends on the member's number and not on their count."""

    seed: int
    trial: int
    draw: int
    lr: float
    weight_decay: float
    dropout: float
    augment: tuple[str, ...]
    """Its own augmentations. Several share each batch evenly."""


def derive_seed(*parts: object) -> int:
    """DomainBed's `seed_hash`: the MD5 of the tuple's text, modulo 2^31."""
    return int(hashlib.md5(str(parts).encode(), usedforsecurity=False).hexdigest(), 16) % 2**31


def hyperparameters(recipe: Recipe, job: Job) -> Hyperparameters:
    member = job.kind == "member"
    draw, trial = divmod(job.index, recipe.ensembling.trials) if member else (0, 0)

    def stream(name: str) -> np.random.Generator:
        # A seed per name, so that a new hyperparameter changes no other.
        return np.random.default_rng(derive_seed(recipe.ensembling.seed, draw, name))

    lr, weight_decay, dropout = recipe.ensembling.lr, 0.0, 0.0
    if draw and recipe.ensembling.search != "none":
        weight_decay = 10 ** stream("weight_decay").uniform(-6, -4)
        dropout = float(stream("dropout").choice([0.0, 0.1, 0.5]))
        if recipe.ensembling.search == "mild":
            lr *= 2 ** stream("lr").uniform(-1, 1)

    own = recipe.family.augmenting.member_augment
    numbers = [job.index] if member else range(recipe.ensembling.members)
    return Hyperparameters(
        seed=derive_seed(recipe.ensembling.seed, job.fold.repeat, job.kind, job.index),
        trial=trial,
        draw=draw,
        lr=lr,
        weight_decay=weight_decay
        if recipe.ensembling.weight_decay < 0
        else recipe.ensembling.weight_decay,
        dropout=dropout if recipe.ensembling.dropout < 0 else recipe.ensembling.dropout,
        augment=tuple(own[i % len(own)] for i in numbers) if own else (),
    )
