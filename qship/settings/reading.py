"""How to turn MODEL into a network, for every command that reads one."""

import argparse
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from qship.settings.declaring import Settings, comma_list, setting, with_commas

PLANES = ("mover", "opponent", "empty", "board", "first", "second", "turn", "ones", "zeros")

_reading = partial(setting, group="reading MODEL")
_encoding = partial(setting, group="a Connect 4 network with another encoding")


def _json_arguments(text: str) -> Any:
    try:
        if isinstance(value := json.loads(text), dict | list):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"""{text} is not a JSON object or list, such as '{{"width": 32}}'""")


def _shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"[\s,x]+", text.strip("()[], "))
    if not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1,3,6,7")
    return tuple(map(int, sizes))


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Settings):
    arch: str | None = _reading(
        None,
        "a built-in network, or a class or factory function",
        metavar="NAME|FILE.py:CLASS",
        names_file=True,
    )
    arch_args: Mapping[str, Any] | Sequence[Any] | None = _reading(
        None, "its arguments, as an object or a list", metavar="JSON", parse=_json_arguments, show=json.dumps
    )
    key: str | None = _reading(None, "which set of weights to use, in a file with several")
    input_shapes: Sequence[Sequence[int]] = _reading(
        (),
        "once per input",
        flag="--input-shape",
        metavar="1,3,6,7",
        parse=_shape,
        show=with_commas,
        repeated=True,
    )
    input_types: Sequence[str] = _reading(
        (), "once per input (default: float32)", flag="--input-type", metavar="TYPE", repeated=True
    )
    trust_pickle: bool = _reading(False, "allow a checkpoint that runs code when loaded")
    planes: Sequence[str] = _encoding(
        (), f"its input planes, from: {', '.join(PLANES)}", metavar="A,B", parse=comma_list, show=with_commas
    )
    top_row_first: bool = _encoding(False, "its row 0 is the top of the board")
    q_output: str | None = _encoding(None, "which of its outputs scores the columns", metavar="INDEX|NAME")
    wrapper: str | None = _encoding(
        None,
        "your module that takes the network and maps board to Q",
        metavar="FILE.py:CLASS",
        names_file=True,
    )
