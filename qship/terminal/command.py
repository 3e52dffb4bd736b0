"""How every command parses its flags, reports errors and picks its exit status."""

import argparse
import io
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from qship.errors import QshipError, first_line, naming_shortages

INTERRUPTED = 130
UNITS = {"": 1, "K": 1000, "M": 1000**2, "G": 1000**3, "KI": 1024, "MI": 1024**2, "GI": 1024**3}
_MODULES = {"export": "export", "verify": "verify", "train": "train", "web": "web_demo"}
_called_as = "qship"


def command_line(command: str, *words: object) -> str:
    """Spell a command for a hint, as `qship ...` or `python -m ...`, whichever the user typed."""
    start = ["qship", command]
    if _called_as.startswith("python -m"):
        is_short = command in _MODULES and not _called_as.startswith("python -m qship")
        start = ["python", "-m", *([_MODULES[command]] if is_short else start)]
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([*start, *map(str, words)])


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str], *, intermixed: bool = False) -> int:
    """Parse `argv` and call the `handler` default with the result. `--debug` may stand anywhere."""
    global _called_as
    _called_as, debug = parser.prog, "--debug" in argv
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # argparse can take flags between positional arguments only where there are no subcommands.
    parse = parser.parse_intermixed_args if intermixed else parser.parse_args
    args = parse(_with_signs_attached([word for word in argv if word != "--debug"]))
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    try:
        with naming_shortages(), ExitStack() as ending:
            ending.callback(sys.stdout.flush)  # Results come before an error, where both go into one log.
            return args.handler(args) or 0
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # The reader left, as `| head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if debug:
            raise
        return report_error(error)


@contextmanager
def handling_interrupts(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Send Ctrl-C and SIGTERM to `handler`. Only the main thread can, so elsewhere this does nothing."""
    with ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restoring.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _with_signs_attached(argv: Sequence[str]) -> list[str]:
    """argparse would take the value in `--input-range -1,1` for a flag."""
    words: list[str] = []
    for word in argv:
        if words and re.fullmatch(r"--[\w-]+", words[-1]) and re.match(r"-(\.?\d|inf).*,", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def report_error(error: Exception) -> int:
    """Print an error in a few lines and return its exit status."""
    if isinstance(error, QshipError):
        print(f"error: {error}", file=sys.stderr)
        return error.status
    print(
        f"error: unexpected {type(error).__name__}: {first_line(error)}\n"
        "Run again with --debug for the traceback.",
        file=sys.stderr,
    )
    return 2


def byte_size(text: str) -> int:
    """`500K` is 500,000 bytes and `500KiB` is 512,000."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([KMG]I?)?B?", text.strip().upper().replace("_", ""))
    if not match or not (size := round(float(match[1]) * UNITS[match[2] or ""])):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500K, 1.5M or 120000")
    return size


def positive_int(text: str) -> int:
    return _whole_number(text, 1)


def natural_int(text: str) -> int:
    return _whole_number(text, 0)


def non_negative_float(text: str) -> float:
    try:
        if 0 <= (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")


def share(text: str) -> float:
    """`0.95` and `95%` are the same."""
    number = non_negative_float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if number > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to 1, such as 0.95 or 95%")
    return number


def _whole_number(text: str, least: int) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
    return int(text)
