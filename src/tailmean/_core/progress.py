"""Progress bars and messages, all on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Advance = Callable[..., None]
"""Takes the work done so far, and optionally a new total and a new description."""

_LOG_SECONDS = 30


def say(message: str) -> None:
    Console(stderr=True).print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def ignore(*_: object, **__: object) -> None:
    """An `Advance` that shows nothing."""


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Advance]:
    """A bar with the time left. In a log file it is a line now and then."""
    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        disable=not live,
        speed_estimate_period=300,
        redirect_stdout=False,
    )
    task = bar.add_task(description, total=total)
    logged = time.monotonic()

    def advance(done: float, total: float | None = None, text: str | None = None) -> None:
        nonlocal logged
        bar.update(task, completed=done, total=total, description=text)
        if not live and time.monotonic() - logged > _LOG_SECONDS:
            logged, state = time.monotonic(), bar.tasks[0]
            amount = f"{state.percentage:.0f}%" if state.total else f"{done:.0f}"
            left = state.time_remaining
            say(f"{state.description}: {amount}" + (f", {timedelta(0, left)} left" if left else ""))

    if live:
        with bar:
            yield advance
    else:
        yield advance
