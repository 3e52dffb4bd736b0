"""Timing whole commands and weighing their memory."""

import contextlib
import subprocess
import time
from collections.abc import Sequence
from typing import Any

import psutil

Command = Sequence[object]


def seconds(*commands: Command, status: int = 0, **options: Any) -> float:
    began = time.perf_counter()
    for command in commands:
        done = subprocess.run(list(map(str, command)), check=False, capture_output=True, **options)
        if done.returncode != status:
            raise SystemExit(f"{command} gave status {done.returncode}: {done.stderr.decode()}")
    return time.perf_counter() - began


def peak_megabytes(*commands: Command, **options: Any) -> float:
    """The resident memory of a command and all its workers together. Sampling it costs time."""
    peak = 0
    for command in commands:
        process = psutil.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(
                    peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
                )
            time.sleep(0.01)
    return peak / 1e6


def print_markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
