"""Stops a statement of a notebook before it trains or writes, where its source did not show that it would."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from qship.loading.notebooks.effects import TRAINS, WORK, WRITES
from qship.storage.reads import absolute, is_installed

_stops: list[list[str]] = []


class Stopped(BaseException):
    """The user's `except Exception` must not catch it."""


@contextmanager
def guarded() -> Iterator[None]:
    _install_hook()
    earlier, reasons = sys.getprofile(), list[str]()
    _stops.append(reasons)
    sys.setprofile(_on_call)
    try:
        yield
    finally:
        sys.setprofile(earlier)
        _stops.pop()
        if reasons:  # A bare `except` may have caught the first stop.
            raise Stopped(reasons[0])


def _stop(reason: str) -> None:
    _stops[-1].append(reason)
    raise Stopped(reason)


def _on_call(frame: FrameType, event: str, argument: Any) -> None:
    """torch and other native libraries write without an audit event."""
    if event == "call" and (name := frame.f_code.co_name) in WORK:
        library = frame.f_globals.get("__name__", "").partition(".")[0]
        if library in ("torch", "safetensors", "stable_baselines3"):
            _stop(WORK[name])
    elif event == "c_call" and (name := getattr(argument, "__name__", "")) in ("run_backward", "imwrite"):
        _stop(WORK.get(name, TRAINS))


@cache
def _install_hook() -> None:
    tempfile.gettempdir()  # Its first call writes a file.
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _stops:
        return
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and _is_the_users(arguments[0]):
        _stop(WRITES)
    if event in ("os.remove", "os.truncate", "shutil.rmtree") and _is_the_users(arguments[0]):
        _stop(WRITES)
    if event == "os.rename" and any(map(_is_the_users, arguments[:2])):
        _stop(WRITES)
    if event in ("os.system", "subprocess.Popen") and not is_installed(_caller()):
        _stop("starts a program")


def _is_the_users(file: Any) -> bool:
    """Libraries write caches in hidden folders, and new temporary files."""
    if isinstance(file, int) or is_installed(name := absolute(os.fsdecode(file))):
        return False
    path, here = Path(name), Path.cwd()
    folders = (path.relative_to(here) if path.is_relative_to(here) else path).parts[:-1]
    if name == os.devnull or any(part.startswith(".") or part == "__pycache__" for part in folders):
        return False
    return path.is_relative_to(here) or not path.is_relative_to(tempfile.gettempdir()) or path.is_file()


def _caller() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("subprocess", "os"):
        frame = frame.f_back
    return frame.f_code.co_filename
