"""One worker process per core or per device, each with one job at a time."""

import os
import queue
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from loky import BrokenProcessPool, ProcessPoolExecutor

from tailmean._core.errors import DeviceError, DeviceFull
from tailmean._core.lifeline import follow_parent
from tailmean._core.progress import warn
from tailmean._executors.worker import SharedFolders, Work, Workers, work

_IDLE_SECONDS = 60
"""After these a worker goes away, and so frees a device that was dropped."""


def _process() -> ProcessPoolExecutor:
    # loky, unlike multiprocessing, does not run the caller's script again in each worker.
    return ProcessPoolExecutor(
        1,
        timeout=_IDLE_SECONDS,
        initializer=follow_parent,
        initargs=(os.getpid(),),
        env={
            "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # It would take a worker's data for a leak.
            "OPENBLAS_NUM_THREADS": "1",  # SciPy's is loaded after a job has set its limit.
        },
    )


class _Worker:
    """One device's process, which is replaced when it is no longer fit for work."""

    def __init__(self, folders: SharedFolders, device: torch.device, threads: int) -> None:
        self._folders, self._device, self._threads = folders, str(device), threads
        self._process = _process()
        self._closed = False
        self._lock = threading.Lock()

    def try_once(self, item: Work) -> Any:
        future = self._process.submit(work, self._folders, item, self._device, self._threads)
        # loky watches a process that it started after an idle spell only from the next call on,
        # and would wait for ever if it died.
        self._process.submit(int)
        return future.result()

    def do(self, item: Work, *, last_try: bool = False) -> Any:
        try:
            return self.try_once(item)
        except BrokenProcessPool:  # The worker died. Its job resumes in a new one.
            self._replace()
            if last_try:
                raise
            return self.do(item, last_try=True)
        except DeviceError as error:
            if not isinstance(error, DeviceFull):  # CUDA stays broken in the process that saw it.
                self._replace()
            raise

    def _replace(self) -> None:
        with self._lock:
            if not self._closed:
                self._process.shutdown(kill_workers=True)
                self._process = _process()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._process.shutdown(kill_workers=True)


class _DevicePool:
    """Which devices, by index, are free, and which are still in use at all."""

    def __init__(self, count: int) -> None:
        self._free, self._kept = list(range(count)), set(range(count))
        self._changed = threading.Condition()

    def take(self, tried: Collection[int]) -> int | None:
        """Waits for a device that has not been tried. None when there is no such device."""
        with self._changed:
            while untried := self._kept.difference(tried):
                for index in self._free:
                    if index in untried:
                        self._free.remove(index)
                        return index
                self._changed.wait()
        return None

    def give_back(self, index: int) -> None:
        with self._changed:
            self._free.append(index)
            self._changed.notify_all()

    def drop(self, failed: Collection[int], succeeded: int) -> list[int]:
        """Returns those newly dropped. Only a kept device replaces others, so one always stays."""
        with self._changed:
            dropped = self._kept.intersection(failed) if succeeded in self._kept else set()
            self._kept -= dropped
            self._changed.notify_all()
        return sorted(dropped)


@contextmanager
def on_devices(
    folders: SharedFolders, devices: Sequence[torch.device], threads: int = 1
) -> Iterator[Workers]:
    """What one device fails at goes to another."""
    workers = [_Worker(folders, device, threads) for device in devices]
    pool = _DevicePool(len(devices))

    def on_a_free_device(item: Work) -> Any:
        # An error does not say whether the device or the item is at fault. Another device does.
        errors: dict[int, DeviceError] = {}
        while (index := pool.take(errors)) is not None:
            try:
                result = workers[index].do(item)
            except DeviceError as error:
                errors[index] = error
            else:
                for other in pool.drop(errors, index):
                    cause = str(errors[other]).partition(". ")[0]
                    warn(f"Going on without {devices[other]}: {cause}.")
                return result
            finally:
                pool.give_back(index)
        raise max(errors.values(), key=lambda error: isinstance(error, DeviceFull))

    with _dispatching(workers, on_a_free_device, devices[0].type) as all_of_them:
        yield all_of_them


@contextmanager
def on_cores(folders: SharedFolders, count: int, threads: int) -> Iterator[Workers]:
    """Helpers for a process that trains too. One that fails is ended, which frees its memory.

    The caller must then have one piece of work fewer out at a time.
    """
    workers = [_Worker(folders, torch.device("cpu"), threads) for _ in range(count)]
    free: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        free.put(worker)

    def on_a_free_helper(item: Work) -> Any:
        worker = free.get_nowait()
        try:
            result = worker.try_once(item)
        except BaseException:
            worker.close()
            raise
        free.put(worker)
        return result

    with _dispatching(workers, on_a_free_helper, "cpu") as helpers:
        yield helpers


@contextmanager
def _dispatching(
    workers: Sequence[_Worker], do: Callable[[Work], Any], device_type: str
) -> Iterator[Workers]:
    dispatcher = ThreadPoolExecutor(len(workers))

    def submit(work: Work) -> Future[Any]:
        return dispatcher.submit(do, work)

    try:
        yield Workers(submit=submit, device_type=device_type, count=len(workers))
    finally:
        dispatcher.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()
