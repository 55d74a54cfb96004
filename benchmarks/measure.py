"""Time and peak memory of a whole command, and time of a call."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    seconds: float
    gigabytes: float
    output: str


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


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


def in_turns(commands: Mapping[str, tuple[float | None, Sequence[object]]]) -> dict[str, float]:
    """`side_by_side` for long programs, given as (seconds a turn, Python's arguments).

    One runs while the others are suspended. Each prints JSON that maps names, its own among them,
    to two readings of `time.time()`. A name is charged the part of the turns between them.
    """
    children: dict[str, subprocess.Popen[bytes]] = {}
    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    seconds: dict[str, float] = {}
    for ending in (signal.SIGTERM, signal.SIGHUP):  # Else suspended children would stay for good.
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        while waiting := [name for name in commands if name not in seconds]:
            for name in waiting:
                (length, arguments), start = commands[name], time.time()
                if name in children:
                    os.killpg(children[name].pid, signal.SIGCONT)
                else:
                    command = [sys.executable, *map(str, arguments)]
                    children[name] = subprocess.Popen(
                        command, stdout=subprocess.PIPE, start_new_session=True
                    )
                child = children[name]
                try:
                    child.wait(length)
                except subprocess.TimeoutExpired:
                    os.killpg(child.pid, signal.SIGSTOP)
                turns[name].append((start, time.time()))
                if child.returncode:
                    raise SystemExit(f"This failed: {' '.join(child.args)}")
                if child.returncode == 0:
                    for span, (first, last) in json.loads(child.communicate()[0]).items():
                        seconds[span] = sum(
                            max(0, min(b, last) - max(a, first)) for a, b in turns[name]
                        )
    finally:
        for child in children.values():
            if child.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.communicate()
    return seconds
