"""Progress bars and messages, all on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from tailmean._core.notebook import show_bar

Advance = Callable[..., None]
"""Takes the work done so far, and optionally a new total and a new description."""

_LOG_SECONDS = 30
_NOTEBOOK_SECONDS = 0.25


def say(message: str) -> None:
    Console(stderr=True, force_jupyter=False).print(
        message, markup=False, highlight=False, emoji=False, soft_wrap=True
    )


def warn(message: str) -> None:
    say(f"Warning: {message}")


def ignore(*_: object, **__: object) -> None:
    """An `Advance` that shows nothing."""


@contextmanager
def progress(
    description: str, total: float | None = None, *, afterwards: float = 0
) -> Iterator[Advance]:
    """A bar with the time left, at the mean pace so far. In a log it is a line now and then.

    The time left includes the seconds that the command will take `afterwards`.
    """
    console = Console(stderr=True)
    live = console.is_terminal and not console.is_jupyter
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[left]}", style="progress.remaining"),
        console=console,
        disable=not live,
        redirect_stdout=False,
    )
    task = bar.add_task(description, total=total, left="")
    started = logged = time.monotonic()

    def advance(done: float, total: float | None = None, text: str | None = None) -> None:
        nonlocal logged
        now, state = time.monotonic(), bar.tasks[0]
        left = time_left(now - started, done, total or state.total, afterwards)
        bar.update(task, completed=done, total=total, description=text, left=left)
        if console.is_jupyter:
            if now - logged > _NOTEBOOK_SECONDS:
                logged = now
                show_bar(state.description, state.percentage / 100 if state.total else None, left)
        elif not live and now - logged > _LOG_SECONDS:
            logged = now
            amount = f"{state.percentage:.0f}%" if state.total else f"{done:.0f}"
            say(f"{state.description}: {amount}, {left}".removesuffix(", "))

    with bar if live else nullcontext():
        yield advance
    if console.is_jupyter and logged > started:
        show_bar(bar.tasks[0].description, 1, "")


def time_left(elapsed: float, done: float, total: float | None, afterwards: float = 0) -> str:
    """Empty where there is nothing to go by, or nothing left."""
    if not total or not 0 < done < total:
        return ""
    return f"{timedelta(seconds=round(elapsed * (total - done) / done + afterwards))} left"
