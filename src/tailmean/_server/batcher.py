"""One thread runs the networks, on whatever images have arrived meanwhile."""

import queue
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from tailmean._model.ensemble import Outputs
from tailmean._model.model import Model


class Batcher:
    """No image waits for others to come: batches form only while the networks are busy."""

    def __init__(self, model: Model, runner: ThreadPoolExecutor) -> None:
        self._model, self._runner = model, runner
        self._waiting: queue.SimpleQueue[tuple[NDArray[np.uint8], Future[Outputs]]] = (
            queue.SimpleQueue()
        )

    def submit(self, pixels: NDArray[np.uint8]) -> Future[Outputs]:
        answer: Future[Outputs] = Future()
        self._waiting.put((pixels, answer))
        self._runner.submit(self._run_a_batch)
        return answer

    def _run_a_batch(self) -> None:
        batch = []
        with suppress(queue.Empty):
            for _ in range(self._model._batch):
                batch.append(self._waiting.get_nowait())
        if not batch:  # An earlier call took this one's image along.
            return
        pictures, answers = zip(*batch, strict=True)
        try:
            found = list(map(Outputs, *self._model._run(np.stack(pictures))))
        except Exception as error:  # Each request of the batch reports it, and the server goes on.
            for answer in answers:
                answer.set_exception(error)
        else:
            for answer, outputs in zip(answers, found, strict=True):
                answer.set_result(outputs)


@contextmanager
def batching(model: Model) -> Iterator[Batcher]:
    with ThreadPoolExecutor(1) as runner:
        yield Batcher(model, runner)
