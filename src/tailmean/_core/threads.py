"""Work on many images at once, in threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
MOST_THREADS = 16


def in_threads(work: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """Pillow and ONNX Runtime work without the interpreter lock."""
    listed = list(items)
    threads = min(threads, MOST_THREADS, len(listed)) or 1
    share = -(-len(listed) // threads) or 1
    parts = [listed[i : i + share] for i in range(0, len(listed), share)]
    with ThreadPoolExecutor(threads) as pool:
        return [r for part in pool.map(lambda part: [work(i) for i in part], parts) for r in part]
