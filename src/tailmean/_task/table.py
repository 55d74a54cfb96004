"""Every task, and which one some data poses."""

from tailmean._core.manifest import Manifest, Rows
from tailmean._task.grades import GRADES
from tailmean._task.one_class import ONE_CLASS
from tailmean._task.several_labels import SEVERAL_LABELS
from tailmean._task.task import Task

TASKS: dict[str, Task] = {task.name: task for task in (ONE_CLASS, GRADES, SEVERAL_LABELS)}


def task_of(manifest: Manifest) -> Task:
    return TASKS[manifest.task]


def task_for(labels: Rows) -> Task:
    """By the labels' shape, for arithmetic that takes grades as classes."""
    return SEVERAL_LABELS if labels.ndim > 1 else ONE_CLASS
