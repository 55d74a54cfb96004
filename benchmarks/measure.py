"""Time and peak memory of a whole command, and time of a call."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    seconds: float
    gigabytes: float
    output: str


def python(*arguments: object, env: Mapping[str, str] | None = None) -> Usage:
    """Run Python in a fresh process, which also starts with the allocator's defaults."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env={**os.environ, **(env or {})}
    ) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(command)}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Usage(time.perf_counter() - start, usage.ru_maxrss * unit / 1e9, output)


def tailmean(*arguments: object, cache: object) -> Usage:
    return python("-m", "tailmean", *arguments, env={"TAILMEAN_CACHE": str(cache)})


def side_by_side(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each call's median seconds. They take turns, so that a busy moment hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: sorted(seconds[1:])[rounds // 2] for name, seconds in times.items()}
