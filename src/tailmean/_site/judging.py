"""How a random sample scores a model and judges a change to it, for one class and for several.

Each takes margins [image, class]: logits whose answers, by the task, are the model's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tailmean._core.logits import Floats
from tailmean._core.text import percent
from tailmean._scoring.intervals import paired_gain
from tailmean._scoring.label_scores import label_scores
from tailmean._site import audit, guarding
from tailmean._site.audit import CHANCE_OF_A_CLASS, CHANCE_OF_ALL, Sample, chance_of_loss
from tailmean._task.task import Task


@dataclass(frozen=True)
class Judge:
    task: Task
    classes: Sequence[str]
    sample: Sample

    gain: ClassVar[str] = "balanced_accuracy"
    """The key of the score that a change has to raise."""

    def scores(self, margins: Floats) -> dict[str, Any]:
        return audit.scores(self.task, self.classes, margins, self.sample)

    def harm(self, before: Floats, after: Floats) -> str | None:
        """What the change has made worse, if anything."""
        answers = self.task.answers(before), self.task.answers(after)
        return audit.harm(self.classes, *answers, self.sample.labels, self.sample.groups)

    def is_clearly_worse(self, before: Floats, after: Floats) -> bool:
        """In the score `gain`, by its 95% interval."""
        answers = self.task.answers(before), self.task.answers(after)
        return guarding.is_clearly_worse(*answers, self.sample)


class _OfLabels(Judge):
    gain = "auroc"

    def scores(self, margins: Floats) -> dict[str, Any]:
        sample = self.sample
        whole = audit.accuracy_of(self.task.answers(margins), sample)
        whole["accuracy_interval"] = whole.pop("interval")
        return whole | label_scores(self.classes, margins, sample.labels, sample.groups, exact=True)

    def harm(self, before: Floats, after: Floats) -> str | None:
        """Thresholds may cost some answers where the ranking clearly gains."""
        labels, groups = self.sample.labels, self.sample.groups
        least, most = self._change(before, after)
        if least > 0:
            return None
        if most < 0:
            was, is_now = (percent(self.task.criterion(each, labels)) for each in (before, after))
            return f"its mean AUROC is {is_now}%, where it was {was}%"
        then, now = (self.task.answers(each) == labels for each in (before, after))
        change, known = now.astype(float) - then, labels >= 0
        for label, name in enumerate(self.classes):
            if chance_of_loss(change[:, label], groups) <= CHANCE_OF_A_CLASS / len(self.classes):
                return (
                    f"it is right about '{name}' on {now[:, label].sum()} of "
                    f"{known[:, label].sum()} images, where it was on {then[:, label].sum()}"
                )
        if chance_of_loss(change.sum(1), groups) <= CHANCE_OF_ALL:
            return (
                f"it is right on {now.sum()} of {known.sum()} labels, where it was on {then.sum()}"
            )
        return None

    def is_clearly_worse(self, before: Floats, after: Floats) -> bool:
        return self._change(before, after)[1] < 0

    def _change(self, before: Floats, after: Floats) -> tuple[float, float]:
        """The 95% interval of that of the mean AUROC."""
        rows = ~self.sample.unanswered
        labels = self.sample.labels[rows]
        if not self.task.can_score(labels):
            return -1.0, 1.0
        then, now = (self.task.contributions(each[rows], labels) for each in (before, after))
        return paired_gain([now - then], [self.sample.groups[rows]])[1:]


def judge_of(task: Task, classes: Sequence[str], sample: Sample) -> Judge:
    return (_OfLabels if task.several else Judge)(task, classes, sample)
