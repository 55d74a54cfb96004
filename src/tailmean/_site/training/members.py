"""`adapt --method train`: a model's members after they have gone on training at a site.

The trunks stay, and so do the pictures' shape and scale.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from tailmean._core.errors import TailmeanError
from tailmean._core.hardware import memory_advice
from tailmean._core.logits import Floats
from tailmean._core.manifest import Manifest, Rows
from tailmean._core.progress import progress
from tailmean._model.ensemble import Ensemble
from tailmean._model.networks import Networks, family_weights
from tailmean._model.outputs import Outputs
from tailmean._nets.build import Backbone
from tailmean._nets.network import Branch
from tailmean._scoring.adaptation import parts_of
from tailmean._site.training.mixture import Mixture
from tailmean._site.training.table import SITE
from tailmean._site.training.tuning import Tuner, steps_for
from tailmean._store import atomic
from tailmean._store.run import fingerprint
from tailmean._training.tracks import Diverged

_PARTS = 3


@dataclass(frozen=True)
class _Job:
    """A copy of a family's member of that `index` trains on these `rows` of the table."""

    family: int
    kind: str
    index: int
    rows: Rows


class SiteTraining:
    """`seen` is what the model makes of the table's rows of the site.

    `backbones` are those of its run, by family, under which the cache knows the sources.
    """

    @memory_advice()
    def __init__(
        self,
        ensemble: Ensemble,
        table: Manifest,
        seen: Outputs,
        backbones: Mapping[str, Backbone],
        folder: Path,
        device: str,
    ) -> None:
        self._old, self._table = ensemble, table
        self._site = table.rows_of(SITE)
        # Other labels, or another model, start anew.
        folder /= atomic.checksum(f"{ensemble.fingerprint} {fingerprint(table)}".encode())
        self._mixture = Mixture(ensemble, seen, table.labels[self._site], table.groups[self._site])
        self._tuners: dict[int, Tuner] = {}
        for i in self._mixture.tuned:
            family, trunk = ensemble.card.families[i], ensemble.networks.families[i].trunk
            backbone = backbones.get(family.name) or Backbone.around(family.architecture, trunk)
            self._tuners[i] = Tuner(family.name, backbone, table, folder, torch.device(device))

    def ensemble(self) -> Ensemble:
        """With the new networks, and without what was fitted to the old ones."""
        old, mixture, rows = self._old, self._mixture, np.arange(len(self._table))
        jobs = [
            _Job(family, "member", index, rows)
            for family in self._tuners
            for index in range(len(old.card.families[family].members))
        ]
        nets, weights = self._run(jobs, "Training"), []
        for i in mixture.kept:
            saved = old.networks.families[i]
            members = [net for job, net in zip(jobs, nets, strict=True) if job.family == i]
            states = [member.state_dict() for member in members or saved.member]
            weights.append(family_weights(saved.trunk.state_dict(), states, {}))
        parts = replace(old.parts, adaptation=mixture.correction(), lesson=None, taught=None)
        return Ensemble(mixture.card, Networks(mixture.card, weights), parts)

    def held_out(self) -> Floats | None:
        """The logits of the site's rows, each by one member a family that was tuned without its
        group. None with one group."""
        table, site = self._table, self._site
        parts = parts_of(table.labels[site], table.groups[site], _PARTS)
        if not parts.any():
            return None
        jobs = [
            _Job(family, "rehearsal", part, np.delete(np.arange(len(table)), site[parts == part]))
            for family in self._tuners
            for part in range(parts.max() + 1)
        ]
        own = {i: np.zeros((len(site), len(table.classes))) for i in self._tuners}
        for job, net in zip(jobs, self._run(jobs, "Cross-validating"), strict=True):
            out = parts == job.index
            own[job.family][out] = self._tuners[job.family].logits(net, site[out])
        return self._mixture.held_out(own)

    @memory_advice()
    def _run(self, jobs: Sequence[_Job], text: str) -> list[Branch]:
        steps = steps_for(len(self._site))
        nets: list[Branch] = []
        with progress(text, steps * len(jobs)) as advance:

            def on_step(step: int) -> None:
                advance(steps * len(nets) + step)

            for job in jobs:
                members = self._old.networks.families[job.family].member
                member, tuner = members[job.index % len(members)], self._tuners[job.family]
                try:
                    nets.append(tuner.tuned(member, job.kind, job.index, job.rows, on_step))
                except Diverged as error:
                    raise TailmeanError(
                        f"A member diverged at the site: {error}. Use --method ridge."
                    ) from error
        return nets
