"""The baseline for drift that `adapt` and `calibrate` leave in a model."""

from pathlib import Path

from tailmean._dataset.listing.entries import SAMPLED, Reading
from tailmean._dataset.listing.frames import Frame
from tailmean._dataset.reader import Dataset
from tailmean._model.baseline import as_memory
from tailmean._model.ensemble import Ensemble
from tailmean._model.runner import Runner
from tailmean._scoring.drift import Baseline
from tailmean._site.origin import site_images
from tailmean._site.seen import with_whole_site


def keeping_baseline(
    ensemble: Ensemble,
    baseline: Baseline,
    runner: Runner,
    data: Path | Frame,
    dataset: Dataset,
    reading: Reading,
) -> Ensemble:
    """`baseline` is of the labelled images. A file of labels also lists the rest of their site."""
    if SAMPLED not in dataset.reasons:
        inputs, origin = site_images(data, reading)
        baseline = with_whole_site(baseline, runner, list(inputs), origin.groups)
    return ensemble.knowing(as_memory(baseline))
