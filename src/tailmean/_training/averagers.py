"""The table of averagers, and those that watch one trajectory."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from tailmean._core.recipe import Family, Recipe
from tailmean._training.average import ExponentialAverage, MovingAverage
from tailmean._training.swad import Swad


class Averager(NamedTuple):
    """An average beside the simple one. Asked for in `methods`, it is a track and a row."""

    meaning: str
    make: Callable[[nn.Module, Recipe], MovingAverage]


AVERAGERS = {
    "ema": Averager(
        "one model with an exponential average",
        lambda net, recipe: ExponentialAverage(net, recipe.watching.ema_decay),
    ),
    "swad": Averager(
        "one model averaged over the valley of its validation loss", lambda net, _: Swad(net)
    ),
}


def averagers(net: nn.Module, family: Family, recipe: Recipe) -> dict[str, MovingAverage]:
    """Each track but `online`, by name."""
    every = family.averaging.average_every
    averages = {"sma": MovingAverage(net, family.t0, every)}
    for start in recipe.watching.ablate_start:
        averages[f"start={start}"] = MovingAverage(net, start, every)
    for interval in recipe.watching.ablate_every:
        averages[f"every={interval}"] = MovingAverage(net, family.t0, interval)
    for name, averager in AVERAGERS.items():
        if recipe.combining.asks_for(name):
            averages[name] = averager.make(net, recipe)
    return averages
