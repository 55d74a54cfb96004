"""Every task, and which one some data poses."""

from tailmean._core.manifest import Manifest
from tailmean._task.grades import GRADES
from tailmean._task.one_class import ONE_CLASS
from tailmean._task.task import Task

TASKS: dict[str, Task] = {task.name: task for task in (ONE_CLASS, GRADES)}


def task_of(manifest: Manifest) -> Task:
    return TASKS[manifest.task]
