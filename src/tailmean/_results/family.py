"""Every method's logits for one family in one fold, from what its members saved."""

from functools import cached_property
from itertools import compress

from tailmean._core.job import Fold
from tailmean._core.logits import Outcome
from tailmean._core.recipe import Family, Recipe
from tailmean._jobs.auditions import Audition
from tailmean._jobs.member import member_jobs
from tailmean._jobs.trained import Trained
from tailmean._methods.plan import method_names
from tailmean._methods.table import METHODS, Method
from tailmean._results.predictor import Predictor
from tailmean._results.scores import Scores
from tailmean._scoring.lagging import lagging_members
from tailmean._store.run import RunFolder


class FamilyResults(Scores):
    """`members` are the outcomes of those that finished without diverging.

    A family that was `dropped` has its first member alone.
    """

    def __init__(
        self, run: RunFolder, fold: Fold, objective: str, recipe: Recipe, family: Family
    ) -> None:
        super().__init__(run, fold, objective, recipe)
        self.family = family
        self._jobs = member_jobs(fold, recipe, family, objective)
        self.dropped = not Audition(fold, objective, recipe).weight(run, family)
        if self.dropped:
            self._jobs = self._jobs[:1]
        self.members = list(self._outcomes(self._jobs).values())
        self.names = [name for name in method_names(recipe.combining) if not METHODS[name].job]

    @property
    def has_trajectories(self) -> bool:
        """A head that is fitted in one go has none, and so nothing to average."""
        return self._jobs[0].follows_trajectory

    @property
    def refuted(self) -> list[str] | None:
        """The invariances that the sources do not have, if this family tested them."""
        job = self._jobs[0]
        if isinstance(job, Trained) and self.family.augmenting.test_invariances:
            return job.refuted(self._run)
        return None

    @cached_property
    def lagging(self) -> list[Outcome]:
        """The members that enter no ensemble with a fixed formula."""
        if not (self.recipe.combining.guard_combiners and self.members):
            return []
        behind = lagging_members(self.task, self.members, self.labels, self.manifest.domains)
        return list(compress(self.members, behind))

    def _make(self, name: str) -> list[Predictor]:
        method = METHODS.get(name) or Method("a further average of each member", name, "each")
        members = self.members
        if method.takes == "all" and not method.learner:
            members = [m for m in members if not any(m is other for other in self.lagging)]
        # A head that is fitted in one go has one track, which stands for all.
        track = method.track if method.track and self.has_trajectories else "sma"
        parts = [(member, track) for member in members]
        if method.takes == "all":
            return [self._combine(parts, name)]
        each = [self._combine([part], "eoa") for part in parts]
        if method.takes == "best":
            return [max(each, key=lambda predictor: self.accuracy(predictor, "validation"))]
        return each
