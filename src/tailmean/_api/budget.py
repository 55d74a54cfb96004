"""`--time`: the most effort that fits, as defaults which a new run then keeps like any others."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tailmean._api.data_defaults import data_defaults
from tailmean._core.durations import as_flag
from tailmean._core.effort import LEAST, ON_A_GPU, STAGES, Effort, Rung, ladder
from tailmean._core.errors import InputError
from tailmean._core.job import Fold
from tailmean._core.manifest import Manifest
from tailmean._core.presets import FOLLOWING_THE_DATA
from tailmean._core.recipe import Recipe
from tailmean._core.settings import Settings, key_of, resolve
from tailmean._core.sizing import MOST_IMAGES, UsualPictures
from tailmean._core.text import duration
from tailmean._dataset.folds import obstacle_of
from tailmean._dataset.limit import FEWEST_OF_A_CLASS
from tailmean._dataset.split import limit_within, source_classes
from tailmean._nets.encoders.converted import USUAL_SIZE

_NEARLY_ALL = 0.85
_SPARE = 1.15
"""The least time that is named must still do when the next command times this machine anew."""


@dataclass(frozen=True)
class Planner:
    """For one new run. It changes none of the settings that the user has `given`."""

    given: Settings
    manifest: Manifest
    folds: Sequence[Fold]
    pictures: UsualPictures

    def defaults(self, effort: Effort) -> Settings:
        preset = resolve(self.given)
        chosen = self._limit(effort) | self._families(effort, preset)
        recipe = resolve(self.given, chosen)
        chosen |= data_defaults(
            recipe, self.given, self.manifest, self.folds, self.pictures, with_detail=effort.detail
        )
        return chosen | self._shares(effort, resolve(self.given, chosen))

    def _limit(self, effort: Effort) -> Settings:
        if effort.images >= MOST_IMAGES:
            return {}
        classes = max(len(source_classes(self.manifest, fold)) for fold in self.folds)
        limit = limit_within(self.manifest, self.folds, round(effort.images))
        return {"source_images": limit and max(limit, FEWEST_OF_A_CLASS * classes)}

    def _families(self, effort: Effort, preset: Recipe) -> Settings:
        """One that the user has described stays."""
        described = {key.rpartition(".")[0] for key in self.given}
        if self.given.get("descriptions"):
            described |= {each.name for each in preset.families if each.probing.from_names}
        names = [
            f.name for f in preset.families[1:] if effort.other_families or f.name in described
        ]
        if effort.whole_networks:
            names.append("whole")
        return {"families": tuple(names)}

    def _shares(self, effort: Effort, recipe: Recipe) -> Settings:
        shares: Settings = {} if effort.rehearsals else {"held_out": 0}
        for family in recipe.families:
            own = {
                "members": max(1, round(effort.members * family.ensembling.members)),
                "steps": math.ceil(effort.steps * family.training.steps),
            }
            asked = {key_of(family.name, name) for name in ("augment", "member_augment")}
            if not effort.views and asked.isdisjoint(self.given):
                own["views"] = 0
            shares |= {key_of(family.name, name): value for name, value in own.items()}
        # Nothing is known of the sizes that the user's own backbone takes.
        if effort.side < 1 and recipe.lead.encoder.pretrained and "backbone" not in self.given:
            shares["image_size"] = round(effort.side * USUAL_SIZE)
        return shares

    def is_possible(self, effort: Effort) -> bool:
        """Too few images may leave a fold nothing to validate on."""
        splitting = resolve(self.given, self._limit(effort)).splitting
        return not any(obstacle_of(fold, self.manifest, splitting) for fold in self.folds)


def defaults_within(
    planner: Planner, seconds: float, ends_at: Callable[[Settings], float], *, has_gpu: bool
) -> Settings:
    """`ends_at` says after how many seconds the command would end, with those defaults."""

    def end_of(rung: Rung) -> float:
        return ends_at(planner.defaults(rung.effort))

    def count_fitting(rungs: Sequence[Rung], known: int) -> int:
        """It starts in the middle, so a short budget fetches and times few families in vain."""
        return bisect_left(rungs, True, known, key=lambda rung: end_of(rung) > seconds)

    given = planner.given
    # With a backbone of their own, users may have no other at hand.
    may_add = has_gpu and resolve(given).preset in FOLLOWING_THE_DATA and "backbone" not in given
    rungs = ladder(LEAST, [*STAGES, ON_A_GPU] if may_add else STAGES)
    rungs = rungs[bisect_left(rungs, True, key=lambda rung: planner.is_possible(rung.effort)) :]
    fitting = count_fitting(rungs, 0)
    if not fitting:
        raise InputError(
            f"{duration(seconds)} is too little for this data on this machine. The least that "
            f"would do is --time {as_flag(_SPARE * end_of(rungs[0]))}."
        )
    # A stage that is too dear is passed over, where that would leave much of the time unused.
    while fitting < len(rungs) and end_of(rungs[fitting - 1]) < _NEARLY_ALL * seconds:
        rungs = ladder(rungs[fitting - 1].effort, rungs[fitting].later)
        fitting = count_fitting(rungs, 1)
    return planner.defaults(rungs[fitting - 1].effort)
