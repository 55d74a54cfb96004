"""Which tasks wait, run and are done. Several threads may use one schedule."""

import threading
from collections.abc import Sequence

from tailmean._executors.tasks import Task


class Schedule:
    """Tasks are handed out in the given order, each once those that it waits for have ended."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._waiting = list(tasks)
        self._running: list[Task] = []
        self._ended: set[Task] = set()
        self._kept_here: set[Task] = set()
        self._closed = False
        self._changed = threading.Condition()

    def take_here(self) -> Task | None:
        """The next task for this process. It waits for one, and is None once all have ended."""
        with self._changed:
            while not self._closed and (self._waiting or self._running):
                if task := self._take(set()):
                    return task
                self._changed.wait()
        return None

    def take_for_worker(self) -> Task | None:
        """The next task, if one is ready now."""
        with self._changed:
            return self._take(self._kept_here)

    def _take(self, barred: set[Task]) -> Task | None:
        for task in self._waiting:
            if task not in barred and self._ended.issuperset(task.after):
                self._waiting.remove(task)
                self._running.append(task)
                return task
        return None

    def end(self, task: Task) -> None:
        with self._changed:
            self._running.remove(task)
            self._ended.add(task)
            self._changed.notify_all()

    def keep_here(self, task: Task) -> None:
        """Take a task back from a worker. It goes to none again."""
        with self._changed:
            self._running.remove(task)
            self._waiting.insert(0, task)
            self._kept_here.add(task)
            self._changed.notify_all()

    def close(self) -> None:
        """Hand out no more, and let nobody wait."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def state(self) -> tuple[list[Task], list[Task]]:
        """The tasks that have ended, and those that run."""
        with self._changed:
            return list(self._ended), list(self._running)

    @property
    def over(self) -> bool:
        with self._changed:
            return not self._waiting and not self._running
