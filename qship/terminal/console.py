"""Results go to standard output and progress to standard error. Text is never read as markup."""

import io
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

STYLES = {"pass": "green", "FAIL": "bold red", "unavailable": "yellow"}
# Seconds before progress is first shown, and between its updates.
ON_A_TERMINAL, IN_A_LOG = (2.0, 0.25), (5.0, 15.0)
_stages: list[threading.Event] = []


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    # A log or a pipe has no width, so nothing in it should be wrapped or cut.
    width = None if is_terminal else 10_000
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, left: Sequence[int] = (0,)) -> None:
    """Columns are right-aligned, except those whose index is in `left`."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(Text(title), justify="left" if index in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell, STYLES.get(cell, "")) for cell in row))
    console().print(table)


def progress_bar() -> "Progress":
    """The bar is drawn only on a terminal, and leaves nothing behind."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Say what is going on, once it has taken a few seconds. The function given counts work that is done."""
    stream, began, finished, done = sys.stderr, time.monotonic(), threading.Event(), 0
    is_terminal = stream.isatty()
    delay, interval = ON_A_TERMINAL if is_terminal else IN_A_LOG

    def advance(count: int) -> None:
        nonlocal done
        done += count

    def show() -> None:
        if finished.wait(delay):
            return
        while not finished.is_set():
            count = f"{min(done / total, 0.99):.0%}, " if total else f"{done:,}, " if done else ""
            line = f"{description} ({count}{time.monotonic() - began:.0f} s)"
            if _stages[-1] is finished:  # Only the innermost stage speaks.
                print(f"\r{line}\x1b[K" if is_terminal else f"{line}\n", end="", file=stream, flush=True)
            finished.wait(interval)
        if is_terminal:
            print("\r\x1b[K", end="", file=stream, flush=True)

    _stages.append(finished)
    (thread := threading.Thread(target=show, daemon=True)).start()
    try:
        yield advance
    finally:
        finished.set()
        thread.join()
        _stages.remove(finished)


@contextmanager
def silenced_output() -> Iterator[None]:
    """Drop all that a library prints, from native code too."""
    sys.stdout.flush()
    saved, void = {stream: os.dup(stream) for stream in (1, 2)}, os.open(os.devnull, os.O_WRONLY)
    try:
        for stream in saved:
            os.dup2(void, stream)
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        for stream, copy in saved.items():
            os.dup2(copy, stream)
            os.close(copy)
        os.close(void)
