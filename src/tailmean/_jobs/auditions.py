"""Each family's first member auditions on validation. A family that earns no weight there trains
no other member and no rehearsal, and stays out of the model."""

from dataclasses import dataclass

from tailmean._core.job import Fold, Rehearsal
from tailmean._core.logits import Outcome
from tailmean._core.manifest import Rows
from tailmean._core.recipe import Family, Recipe
from tailmean._dataset.folds import rehearsals
from tailmean._dataset.split import fold_labels
from tailmean._jobs.job import Job
from tailmean._jobs.member import Member, member_jobs
from tailmean._scoring.mixing import Answers, earned_weight, validation_loss
from tailmean._store.run import RunFolder
from tailmean._task.table import task_of
from tailmean._task.task import Task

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
        own, leads = (run.job(self.first_member(f)) for f in (family, self.recipe.lead))
        prior = own.state().get("facts", {}).get("prior_weight", 1.0)
        judged = self.recipe.splitting.earn_weights and family.name != self.recipe.lead.name
        if not judged or any(folder.state()["status"] != "done" for folder in (own, leads)):
            return max(prior, _LEAST_PRIOR)
        _, labels = fold_labels(run.manifest, self.fold)
        outcome = own.outcome()
        parts = ["validation", "shifted"] if self._shift_keeps_classes(run) else ["validation"]
        task = task_of(run.manifest)
        loss, leads_loss = (_loss(task, each, labels, parts) for each in (outcome, leads.outcome()))
        return earned_weight(loss, leads_loss, len(outcome.rows["validation"]), prior)

    def _shift_keeps_classes(self, run: RunFolder) -> bool:
        """It changes colours, so not where the sources or some family's settings depend on them."""
        firsts = [self.first_member(family) for family in self.recipe.families]
        if any(isinstance(job, Member) and "colour" in job.refuted(run) for job in firsts):
            return False
        return len({family.augmenting.colour for family in self.recipe.families}) == 1

    def passed(self, run: RunFolder) -> list[Family]:
        """The families that have not been dropped."""
        return [family for family in self.recipe.families if self.weight(run, family)]


def _loss(task: Task, outcome: Outcome, labels: Rows, parts: list[str]) -> float:
    logits = outcome.tracks["sma"].logits
    answers = [Answers(logits[part], labels[outcome.rows[part]]) for part in parts]
    return validation_loss(task, answers)


def auditions_before(run: RunFolder, job: Job) -> list[Audition]:
    """Those of which its family must pass one, if it is to run. Most jobs have none."""
    recipe = job.recipe
    if not recipe.splitting.earn_weights or job.family not in recipe.families[1:]:
        return []
    if isinstance(job.fold, Rehearsal):  # Several folds of a benchmark may share it.
        most = recipe.splitting.held_out
        folds = [fold for fold in run.folds if job.fold in rehearsals(fold, most).values()]
        return [Audition(f, name, recipe) for f in folds for name in recipe.losses.objectives]
    if isinstance(job, Member) and job.index > 0:
        return [Audition(job.fold, job.objective, recipe)]
    return []


def is_wanted(run: RunFolder, job: Job) -> bool:
    auditions = auditions_before(run, job) if run.exists else []
    return not auditions or any(audition.weight(run, job.family) for audition in auditions)
