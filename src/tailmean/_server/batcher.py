"""One thread runs the networks, on whatever images have arrived meanwhile."""

import queue
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tailmean._model.runner import Answer, Prepared, Runner


class Batcher:
    """No image waits for others to come: batches form only while the networks are busy."""

    def __init__(self, runner: Runner, thread: ThreadPoolExecutor) -> None:
        self._runner = runner
        self._thread = thread
        self._waiting: queue.SimpleQueue[tuple[Prepared, Future[Answer]]] = queue.SimpleQueue()

    def submit(self, picture: Prepared) -> Future[Answer]:
        future: Future[Answer] = Future()
        self._waiting.put((picture, future))
        self._thread.submit(self._run_a_batch)
        return future

    def _run_a_batch(self) -> None:
        batch = []
        with suppress(queue.Empty):
            for _ in range(self._runner.batch_size):
                batch.append(self._waiting.get_nowait())
        if not batch:  # An earlier call took this one's image along.
            return
        pictures, futures = zip(*batch, strict=True)
        try:
            answers = self._runner.answer(pictures)
        except Exception as error:  # Each request of the batch reports it, and the server goes on.
            for future in futures:
                future.set_exception(error)
        else:
            for future, answer in zip(futures, answers, strict=True):
                future.set_result(answer)


@contextmanager
def batching(runner: Runner) -> Iterator[Batcher]:
    with ThreadPoolExecutor(1) as thread:
        yield Batcher(runner, thread)
