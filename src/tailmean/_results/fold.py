"""Every method's logits in one fold, for the whole ensemble: its families' weighted sum."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from tailmean._core.job import Fold
from tailmean._core.logits import PARTS
from tailmean._core.manifest import Rows
from tailmean._core.recipe import MAIN, Recipe
from tailmean._jobs.evidence import Evidence, evidence_jobs, weigh
from tailmean._jobs.member import member_jobs
from tailmean._jobs.trained import Trained
from tailmean._methods.table import METHODS
from tailmean._results.family import FamilyResults, Predictor, Share
from tailmean._scoring.mixing import factors
from tailmean._store.run import RunFolder


class FoldResults(FamilyResults):
    """`members` are the main family's. `families` holds each one's results, if it has several."""

    def __init__(self, run: RunFolder, fold: Fold, objective: str, recipe: Recipe) -> None:
        super().__init__(run, fold, objective, recipe)
        self._run = run
        of_members = tuple(m for m in recipe.wanted.methods if not METHODS[m].job)
        recipes = recipe.but(methods=of_members, combiner="eoa").per_family()
        found = [FamilyResults(run, fold, objective, r) for r in recipes if len(recipes) > 1]
        for family in found[1:]:
            self.unfinished += family.unfinished
            self.diverged |= family.diverged
        trials = [job for jobs in evidence_jobs(fold, recipe).values() for job in jobs]
        self.unfinished += [job for job in trials if not run.job(job).finished]
        self.families = {each.recipe.family.name: each for each in found if each.members}

    @cached_property
    def evidence(self) -> Evidence:
        found = weigh(self._run, self.fold, self.recipe)
        kept = {name: found.weights[name] for name in self.families or [MAIN]}
        return replace(found, weights={name: w / sum(kept.values()) for name, w in kept.items()})

    @property
    def refuted(self) -> list[str] | None:
        """The invariances that the sources do not have, if any family tested them."""
        for recipe in self.recipe.per_family():
            job = member_jobs(self.fold, recipe, self.objective)[0]
            if isinstance(job, Trained) and recipe.family.augmenting.test_invariances:
                return job.refuted(self._run)
        return None

    def disagreement(self, part: str, target: str | None = None) -> float:
        """The share of images on which the families' ensembles of averages are not unanimous."""
        each = {name: family.predictors("eoa")[0] for name, family in self.families.items()}
        rows, places = _common(each, part)
        answers = np.stack([p.logits[part][places[name]].argmax(1) for name, p in each.items()])
        return float(np.ptp(answers, axis=0)[self.scored(rows, target)].astype(bool).mean())

    def _make(self, name: str) -> list[Predictor]:
        """A method with a job of its own, or of one best network, stays in the main family."""
        method = METHODS.get(name)
        if len(self.families) < 2 or (method and (method.job or method.takes == "best")):
            return super()._make(name)
        each = {family: results.predictors(name) for family, results in self.families.items()}
        count = min(len(each[f]) for f, r in self.families.items() if f == MAIN or r.varied)
        mixtures = []
        for i, main in enumerate(each[MAIN][:count]):
            # Members whose splits differ have no validation image in common.
            alike = {f: [p for p in ps if _splits(p) & _splits(main)] for f, ps in each.items()}
            turn = i // self.recipe.ensembling.trials
            partners = {f: ps[turn % len(ps)] for f, ps in alike.items() if ps}
            mixtures.append(self._mix(partners | {MAIN: main}))
        return mixtures

    def _mix(self, each: Mapping[str, Predictor]) -> Predictor:
        weights = [self.evidence.weights[name] for name in each]
        scaled = factors(weights, [p.logits["validation"] for p in each.values()])
        shares = [*map(Share, each, weights, scaled, each.values())]
        rows, logits = {}, {}
        for part in PARTS:
            rows[part], places = _common(each, part)
            terms = [s.factor * s.predictor.logits[part][places[s.name]] for s in shares]
            logits[part] = np.sum(terms, axis=0)
        main, parts = each[MAIN], [part for p in each.values() for part in p.parts]
        return Predictor(
            parts=parts, combiner_name=main.combiner_name, combiner=main.combiner, rows=rows,
            logits=logits, mixed=shares,
        )  # fmt: skip


def _splits(predictor: Predictor) -> set[int]:
    return {outcome.facts["trial"] for outcome, _ in predictor.parts}


def _common(each: Mapping[str, Predictor], part: str) -> tuple[Rows, dict[str, Rows]]:
    """The rows that all have judged on the same split, and where each has them."""
    keys = {}
    for name, predictor in each.items():
        sizes = {o.facts["trial"]: len(o.rows[part]) for o, _ in predictor.parts}
        splits = np.repeat(sorted(sizes), [sizes[trial] for trial in sorted(sizes)])
        keys[name] = predictor.rows[part] + (0 if part == "unseen" else splits << 32)
    common = reduce(np.intersect1d, keys.values())
    places = {n: np.intersect1d(k, common, return_indices=True)[1] for n, k in keys.items()}
    return common % 2**32, places


def fold_results(run: RunFolder) -> list[FoldResults]:
    recipe = run.recipe
    return [FoldResults(run, f, o, recipe) for o in recipe.losses.objectives for f in run.folds]
