"""Each family's first member auditions on validation. A family that earns no weight there trains
no other member and no rehearsal, and stays out of the model."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from tailmean._core.job import Fold, Rehearsal
from tailmean._core.logits import Floats
from tailmean._core.recipe import Family, Recipe
from tailmean._dataset.folds import rehearsals
from tailmean._dataset.split import fold_labels
from tailmean._jobs.job import Job
from tailmean._jobs.member import Member, member_jobs
from tailmean._scoring.merit import Answers, Merit, merit_of, weight_by_gap, weight_by_skill
from tailmean._store.run import RunFolder
from tailmean._task.table import task_of

_LEAST_PRIOR = 0.1
"""A family that is not judged stays in the model, whatever its class names are worth."""


@dataclass(frozen=True)
class Audition:
    """Of all a recipe's families, in one fold and under one objective."""

    fold: Fold
    objective: str
    recipe: Recipe

    def first_member(self, family: Family) -> Job:
        return member_jobs(self.fold, self.recipe, family, self.objective)[0]

    def weight(self, run: RunFolder, family: Family) -> float:
        """Beside the lead's 1. Until both have a first member, it is the family's prior weight."""
        lead, splitting = self.recipe.lead, self.recipe.splitting
        own, leads = (run.job(self.first_member(f)) for f in (family, lead))
        prior = own.state().get("facts", {}).get("prior_weight", 1.0)
        judged = splitting.earn_weights and family.name != lead.name
        if not judged or any(folder.state()["status"] != "done" for folder in (own, leads)):
            return max(prior, _LEAST_PRIOR)
        rows = own.outcome().rows["validation"]
        merits = self._merit(run, family), self._merit(run, lead)
        if splitting.weigh_by_skill:
            # A group's images are worth more than one, and less than as many strangers.
            independent = math.sqrt(len(rows) * len(np.unique(run.manifest.groups[rows])))
            earned = prior * weight_by_skill(*merits, independent)
        else:
            earned = prior * weight_by_gap(*merits, len(rows))
        return float(earned) if earned >= family.ensembling.least_weight else 0.0

    def scale(self, run: RunFolder, family: Family, validation: Floats) -> float:
        """What brings a family's logits, such as `validation`, to the scale that all share.

        That is the one at which its first member is calibrated, so a family that knows little is
        quiet. Their spread alone would make its noise as loud as another's knowledge.
        """
        has_merit = run.job(self.first_member(family)).state()["status"] == "done"
        if self.recipe.splitting.weigh_by_skill and has_merit:
            return self._merit(run, family).sharpness
        return 1 / task_of(run.manifest).spread(validation)

    def factors(
        self, run: RunFolder, weights: Mapping[str, float], validation: Mapping[str, Floats]
    ) -> list[float]:
        """What multiplies the logits of each family in `validation`, which starts with the lead."""
        if len(validation) == 1:
            return [1.0]
        families = {family.name: family for family in self.recipe.families}
        scales = {name: self.scale(run, families[name], each) for name, each in validation.items()}
        total = sum(weights[name] for name in scales)
        if not self.recipe.splitting.weigh_by_skill:  # Those sums have the lead's own scale.
            total *= next(iter(scales.values()))
        return [weights[name] * scale / total for name, scale in scales.items()]

    def _merit(self, run: RunFolder, family: Family) -> Merit:
        outcome = run.job(self.first_member(family)).outcome()
        logits = outcome.tracks["sma"].logits
        parts = ["validation"]
        if "shifted" in logits and self._shift_keeps_classes(run):
            parts.append("shifted")
        _, labels = fold_labels(run.manifest, self.fold)
        answers = [Answers(logits[part], labels[outcome.rows[part]]) for part in parts]
        return merit_of(task_of(run.manifest), answers)

    def _shift_keeps_classes(self, run: RunFolder) -> bool:
        """It changes colours, so not where the sources or some family's settings depend on them."""
        firsts = [self.first_member(family) for family in self.recipe.families]
        if any(isinstance(job, Member) and "colour" in job.refuted(run) for job in firsts):
            return False
        return len({family.augmenting.colour for family in self.recipe.families}) == 1

    def passed(self, run: RunFolder) -> list[Family]:
        """The families that have not been dropped."""
        return [family for family in self.recipe.families if self.weight(run, family)]


def auditions_before(job: Job, folds: Collection[Fold]) -> list[Audition]:
    """Those in `folds` of which its family must pass one, if it is to run. Most jobs have none."""
    recipe = job.recipe
    if not recipe.splitting.earn_weights or job.family not in recipe.families[1:]:
        return []
    if isinstance(job.fold, Rehearsal):  # Several folds of a benchmark may share it.
        most = recipe.splitting.held_out
        served = [fold for fold in folds if job.fold in rehearsals(fold, most).values()]
        return [Audition(f, name, recipe) for f in served for name in recipe.losses.objectives]
    if isinstance(job, Member) and job.index > 0:
        return [Audition(job.fold, job.objective, recipe)]
    return []


def is_wanted(run: RunFolder, job: Job) -> bool:
    auditions = auditions_before(job, run.folds) if run.exists else []
    return not auditions or any(audition.weight(run, job.family) for audition in auditions)
