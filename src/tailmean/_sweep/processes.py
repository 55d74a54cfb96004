"""One worker process per device, each with one job at a time."""

import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import torch
from loky import BrokenProcessPool, ProcessPoolExecutor

from tailmean._core.job import Job
from tailmean._sweep.worker import Fill, Place, work

Submit = Callable[[Job | Fill], Future[None]]


@contextmanager
def on_devices(place: Place, devices: Sequence[torch.device]) -> Iterator[Submit]:
    # loky, unlike multiprocessing, does not run the caller's script again in each worker.
    # With the time-out, workers whose parent was killed go away by themselves.
    executors = [ProcessPoolExecutor(1, timeout=60) for _ in devices]
    threads = max(1, torch.get_num_threads() // len(devices))
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for index in range(len(devices)):
        free.put(index)

    def on_a_free_device(item: Job | Fill) -> None:
        index = free.get()
        try:
            for last_try in (False, True):
                try:
                    return (
                        executors[index]
                        .submit(work, place, item, str(devices[index]), threads)
                        .result()
                    )
                except BrokenProcessPool:  # The worker died. Its job resumes in a new one.
                    executors[index] = ProcessPoolExecutor(1, timeout=60)
                    if last_try:
                        raise
        finally:
            free.put(index)

    dispatcher = ThreadPoolExecutor(len(devices))
    try:
        yield lambda item: dispatcher.submit(on_a_free_device, item)
    finally:
        dispatcher.shutdown(wait=False, cancel_futures=True)
        for executor in executors:
            executor.shutdown(kill_workers=True)
