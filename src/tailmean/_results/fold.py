"""Every method's logits in one fold, for the whole ensemble: its families' weighted sum."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from tailmean._core.job import Fold
from tailmean._core.logits import PARTS
from tailmean._core.manifest import Rows
from tailmean._core.recipe import Recipe
from tailmean._jobs.auditions import Audition
from tailmean._jobs.evidence import Evidence, rehearsals_of, weigh
from tailmean._methods.plan import method_jobs, method_names
from tailmean._methods.table import METHODS
from tailmean._results.family import FamilyResults
from tailmean._results.predictor import Predictor, Share
from tailmean._results.scores import Scores
from tailmean._store.run import RunFolder


class FoldResults(Scores):
    """`families` are those with a finished member, and the mixture is of those not dropped.

    `lead` holds the results of the recipe's lead family, with or without members.
    """

    def __init__(self, run: RunFolder, fold: Fold, objective: str, recipe: Recipe) -> None:
        super().__init__(run, fold, objective, recipe)
        each = {f.name: FamilyResults(run, fold, objective, recipe, f) for f in recipe.families}
        for family in each.values():
            self.unfinished += family.unfinished
            self.diverged |= family.diverged
        self.families = [family for family in each.values() if family.members]
        self._mixed = [family for family in self.families if not family.dropped]
        self.lead = each[recipe.lead.name]

        jobs = method_jobs(fold, recipe, objective)
        done = self._outcomes(jobs.values())
        self._of_own_job = {method: done[job] for method, job in jobs.items() if job in done}
        self.names = [
            name
            for name in method_names(recipe.combining)
            if name not in jobs or name in self._of_own_job
        ]
        passed = [results.family for results in each.values() if not results.dropped]
        for rehearsal in rehearsals_of(passed, fold, recipe).values():
            self.unfinished += [job for job in rehearsal if not run.job(job).finished]

    @property
    def complete(self) -> bool:
        return bool(self.lead.members) and not self.unfinished

    @property
    def mixed(self) -> bool:
        """Whether the run has several families, so that each is worth showing by itself."""
        return len(self.recipe.families) > 1

    @property
    def _audition(self) -> Audition:
        return Audition(self.fold, self.objective, self.recipe)

    @cached_property
    def evidence(self) -> Evidence:
        found = weigh(self._run, self._audition)
        kept = {each.family.name: found.weights[each.family.name] for each in self.families}
        return replace(found, weights={name: w / sum(kept.values()) for name, w in kept.items()})

    @property
    def refuted(self) -> list[str] | None:
        """The invariances that the sources do not have, if any family tested them."""
        return next((each.refuted for each in self.families if each.refuted is not None), None)

    def disagreement(self, part: str, target: str | None = None) -> float:
        """The share of answers on which the families' ensembles of averages are not unanimous."""
        each = {results.family.name: results.predictors("eoa")[0] for results in self.families}
        rows, places = _common(each, part)
        answers = [self.calibration(p).answers(p.logits[part][places[n]]) for n, p in each.items()]
        differ = np.ptp(answers, axis=0) > 0
        return float(differ[self.scored(rows, target)].mean())

    def _make(self, name: str) -> list[Predictor]:
        if name in self._of_own_job:
            return [self._unmixed(self._from_own_job(name))]
        one_network = name in METHODS and METHODS[name].takes == "best"
        if one_network or len(self._mixed) == 1:
            return [self._unmixed(predictor) for predictor in self.lead.predictors(name)]
        trained = [each for each in self._mixed if each.has_trajectories or each is self.lead]
        count = min(len(each.predictors(name)) for each in trained)
        return [self._mix(self._partners(name, number)) for number in range(count)]

    def _from_own_job(self, name: str) -> Predictor:
        outcome, track = self._of_own_job[name], METHODS[name].track
        if track:
            return self._combine([(outcome, track)], "eoa")
        return self._combine([(outcome, each) for each in outcome.tracks], name)

    def _unmixed(self, predictor: Predictor) -> Predictor:
        return replace(predictor, shares=[Share(self.lead.family.name, 1.0, 1.0, predictor)])

    def _partners(self, method: str, number: int) -> dict[str, Predictor]:
        """The lead's predictor of that number, and one of each other family to go with it."""
        first = self.lead.predictors(method)[number]
        partners = {self.lead.family.name: first}
        turn = number // self.recipe.splitting.trials
        for other in self._mixed:
            # Members whose splits differ have no validation image in common.
            alike = [p for p in other.predictors(method) if p.trials & first.trials]
            if other is not self.lead and alike:
                partners[other.family.name] = alike[turn % len(alike)]
        return partners

    def _mix(self, each: Mapping[str, Predictor]) -> Predictor:
        weights = [self.evidence.weights[name] for name in each]
        validation = {name: predictor.logits["validation"] for name, predictor in each.items()}
        scaled = self._audition.factors(self._run, self.evidence.weights, validation)
        shares = list(map(Share, each, weights, scaled, each.values()))
        rows, logits = {}, {}
        for part in PARTS:
            rows[part], places = _common(each, part)
            terms = [s.factor * s.predictor.logits[part][places[s.name]] for s in shares]
            logits[part] = np.sum(terms, axis=0)
        parts = [part for predictor in each.values() for part in predictor.parts]
        return replace(shares[0].predictor, parts=parts, rows=rows, logits=logits, shares=shares)


def _common(each: Mapping[str, Predictor], part: str) -> tuple[Rows, dict[str, Rows]]:
    """The rows that all have judged on the same split, and where each has them."""
    keys = {}
    for name, predictor in each.items():
        keys[name] = predictor.rows[part]
        if part != "unseen":  # A row comes once for each trial, which the key's high bits hold.
            sizes = {o.facts["trial"]: len(o.rows[part]) for o, _ in predictor.parts}
            trials = np.repeat(sorted(sizes), [sizes[trial] for trial in sorted(sizes)])
            keys[name] = keys[name] + (trials << 32)
    common = reduce(np.intersect1d, keys.values())
    places = {n: np.intersect1d(k, common, return_indices=True)[1] for n, k in keys.items()}
    return common % 2**32, places


def fold_results(run: RunFolder) -> list[FoldResults]:
    recipe = run.recipe
    return [FoldResults(run, f, o, recipe) for o in recipe.losses.objectives for f in run.folds]
