"""How to turn MODEL into a network, for every command that reads one."""

import argparse
import ast
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from qship.errors import BadInputError
from qship.settings.declaring import (
    Settings,
    as_flags,
    comma_list,
    replaced_by_defaults,
    setting,
    with_commas,
)

if TYPE_CHECKING:
    from torch import nn

PathArgument: TypeAlias = str | os.PathLike[str]
ModelArgument: TypeAlias = "PathArgument | nn.Module"

INPUT_TYPES = ("float32", "bool", "int8", "uint8", "int16", "int32", "int64")
MOST_INPUT_VALUES = 2**26  # In one call. A check holds many copies of them.
NOT_NORMALISED = "none"
_FOR_FILES_TOO = ("input_shapes", "trust_pickle", "planes", "top_row_first", "q_output")

_reading = partial(setting, group="reading MODEL")
_encoding = partial(setting, group="a Connect 4 network with another encoding")


class InputShape(tuple[int, ...]):
    """A shape that names its input, as `image=1,3,32,32` does."""

    name: str

    @classmethod
    def named(cls, name: str, sizes: Sequence[int]) -> Self:
        shape = cls(sizes)
        shape.name = name
        return shape

    @classmethod
    def of(cls, like: Sequence[int], sizes: Sequence[int]) -> tuple[int, ...]:
        """With the name of `like`, if it has one."""
        return cls.named(like.name, sizes) if isinstance(like, InputShape) else tuple(sizes)


def require_modest_inputs(shapes: Sequence[Sequence[int]]) -> None:
    if (values := sum(map(math.prod, shapes))) > MOST_INPUT_VALUES:
        raise BadInputError(
            f"The inputs hold {values:,} values, over the limit of {MOST_INPUT_VALUES:,}.",
            "Check the input shape and --batch, or export for one tile of the input.",
        )


def _arguments(text: str) -> Any:
    """JSON, or what stands between the brackets of a call: `7`, `7, 3` or `width=32`."""
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError):
        call = ast.parse(f"f({text})", mode="eval").body
        if isinstance(call, ast.Call) and not (call.args and call.keywords):
            values = [ast.literal_eval(each) for each in call.args]
            if len(values) == 1 and isinstance(values[0], dict):
                return values[0]
            return values or {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    raise argparse.ArgumentTypeError(f"""{text} is not JSON, such as '{{"width": 32}}' or '[7, 3]'""")


def _shape(text: str) -> tuple[int, ...]:
    name, _, numbers = text.rpartition("=")
    sizes = re.split(r"[\s,x]+", numbers.strip("()[], "))
    if not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1,3,32,32 or image=1,3,32,32")
    return InputShape.named(name, list(map(int, sizes))) if name else tuple(map(int, sizes))


def _listed(value: Any, keyword: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise BadInputError(
            f"{keyword}={value!r} is not a list.", "Give a list with one item for each input."
        )
    return value


def _sizes(shape: Any) -> tuple[int, ...]:
    if not isinstance(shape, list | tuple) or not all(isinstance(n, Integral) and int(n) > 0 for n in shape):
        raise BadInputError(
            f"In input_shapes, {shape!r} is not a shape of positive whole numbers.",
            'Give one for each input, as in [(1, 3, 32, 32)]. To leave the batch open, give batch="dynamic".',
        )
    return tuple(map(int, shape))


def _type_name(kind: Any) -> str:
    """It may be a type of torch's or NumPy's."""
    return str(getattr(kind, "__name__", kind)).removeprefix("torch.")


def _show_shape(shape: Sequence[int]) -> str:
    return f"{shape.name}={with_commas(shape)}" if isinstance(shape, InputShape) else with_commas(shape)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Settings):
    arch: str | None = _reading(
        None,
        "a built-in network, or a class or factory function",
        metavar="NAME|FILE.py:CLASS",
        names_file=True,
    )
    arch_args: Mapping[str, Any] | Sequence[Any] | None = _reading(
        None,
        "its arguments, as an object, a list or one value",
        metavar="JSON",
        parse=_arguments,
        show=json.dumps,
    )
    key: str | None = _reading(None, "which set of weights to use, in a file with several")
    input_shapes: Sequence[Sequence[int]] = _reading(
        (),
        "once per input; NAME=1,8 for an entry of a dict",
        flag="--input-shape",
        metavar="1,3,6,7",
        parse=_shape,
        show=_show_shape,
        repeated=True,
    )
    input_types: Sequence[str] = _reading(
        (), "once per input (default: float32)", flag="--input-type", metavar="TYPE", repeated=True
    )
    trust_pickle: bool = _reading(False, "allow a checkpoint that runs code when loaded")
    planes: Sequence[str] = _encoding(
        (),
        "its input planes, such as mover,opponent; or auto",
        metavar="A,B",
        parse=comma_list,
        show=with_commas,
    )
    top_row_first: bool = _encoding(False, "its row 0 is the top of the board")
    q_output: str | None = _encoding(None, "which of its outputs scores the columns", metavar="INDEX|NAME")
    wrapper: str | None = _reading(
        None, "your module that is built around the network", metavar="FILE.py:CLASS", names_file=True
    )

    vec_normalize: str | None = _reading(
        None,
        "the saved VecNormalize of a Stable-Baselines3 agent, which is built in; none leaves it out",
        metavar="FILE|none",
        names_file=True,
    )

    def __post_init__(self) -> None:
        given: dict[str, Any] = vars(self)  # Its fields are frozen.
        for name in ("arch", "wrapper", "vec_normalize"):
            if isinstance(given[name], os.PathLike):
                given[name] = os.fspath(given[name])
        if isinstance(given["q_output"], int):
            given["q_output"] = str(given["q_output"])
        types = _listed(given["input_types"], "input_types")
        given["input_types"] = tuple(map(_type_name, types))
        super().__post_init__()
        if not isinstance(given["arch_args"], Mapping | Sequence | int | float | None):
            raise BadInputError(
                f"arch_args is a {type(given['arch_args']).__name__}.", "Give a dict or a list."
            )
        if isinstance(given["arch_args"], str | int | float):
            given["arch_args"] = [given["arch_args"]]
        if isinstance(given["planes"], str):
            given["planes"] = comma_list(given["planes"])
        if isinstance(shapes := given["input_shapes"], Mapping):
            given["input_shapes"] = tuple(InputShape.named(str(k), _sizes(x)) for k, x in shapes.items())
        else:
            given["input_shapes"] = tuple(
                InputShape.of(x, _sizes(x)) for x in _listed(shapes, "input_shapes")
            )
        require_modest_inputs(self.input_shapes)


def require_file_options(options: ModelOptions, path: object) -> None:
    if flags := as_flags(replaced_by_defaults(options, _FOR_FILES_TOO)):
        raise BadInputError(
            f"{path} is exported already, and {flags[0]} applies only to checkpoints.",
            "Give the checkpoint, or leave that flag out.",
        )
