"""The temperature of one class for each image."""

from tailmean._core.logits import Floats
from tailmean._core.manifest import Rows
from tailmean._task.one_class import ONE_CLASS


def fit_temperature(logits: Floats, labels: Rows) -> float:
    return ONE_CLASS.calibrate(logits, labels).temperature
