"""How sentences speak of a task's main score, and of its score for one class."""

from typing import NamedTuple

from tailmean._task.task import Task


class Wording(NamedTuple):
    """Each is a format for the `score` in percent, and for the `images` behind it."""

    of_model: str
    of_class: str
    of_test: str
    """With the main score's `interval`, and the `second` score."""
    part: str
    """What one column of the logits is called."""


_BY_HEADLINE = {
    "accuracy": Wording(
        of_model="is right on {score}% of {images}",
        of_class="{score}% of its {images} are found",
        of_test="{score}% accuracy ({interval}), {second}% balanced",
        part="class",
    ),
    "auroc": Wording(
        of_model="has a mean AUROC of {score}% on {images}",
        of_class="with {images}, it has an AUROC of {score}%",
        of_test="a mean AUROC of {score}% ({interval}), and a mean average precision of {second}%",
        part="label",
    ),
}


def wording(task: Task) -> Wording:
    return _BY_HEADLINE[task.headline]
