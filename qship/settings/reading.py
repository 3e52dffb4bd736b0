"""How to turn MODEL into a network, for every command that reads one."""

import argparse
import ast
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from qship.dimensions import Dimension, bound_shapes
from qship.errors import BadInputError
from qship.formats.signature import Dims, TensorSpec
from qship.settings.declaring import (
    as_flags,
    comma_list,
    replaced_by_defaults,
    setting,
    with_commas,
)
from qship.settings.detecting import DETECTION_FIELDS, DetectionOptions
from qship.settings.shapes import (
    InputShape,
    Pin,
    checked_dimensions,
    checked_pins,
    checked_shape,
    parse_dimension,
    parse_pin,
    parse_shape,
    require_modest_inputs,
    show_dimension,
    show_input_shape,
    show_pin,
)

if TYPE_CHECKING:
    from torch import nn

PathArgument: TypeAlias = str | os.PathLike[str]
ModelArgument: TypeAlias = "PathArgument | nn.Module"

INPUT_TYPES = ("float32", "bool", "int8", "uint8", "int16", "int32", "int64")
NOT_NORMALISED = "none"
_FOR_FILES_TOO = (
    *("input_shapes", "dims", "pin", "only_outputs", "trust_pickle"),
    *("planes", "top_row_first", "q_output"),
)

_reading = partial(setting, group="reading MODEL")
_encoding = partial(setting, group="a Connect 4 network with another encoding")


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
    if re.fullmatch(r"[^\W\d][\w./:@+-]*", text):  # A bare word, such as resnet18, is one string.
        return text
    raise argparse.ArgumentTypeError(f"""{text} is not JSON, such as '{{"width": 32}}' or '[7, 3]'""")


def _listed(value: Any, keyword: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise BadInputError(
            f"{keyword}={value!r} is not a list.", "Give a list with one item for each input."
        )
    return value


def _type_name(kind: Any) -> str:
    """It may be a type of torch's or NumPy's."""
    return str(getattr(kind, "__name__", kind)).removeprefix("torch.")


@dataclass(frozen=True, kw_only=True)
class ModelOptions(DetectionOptions):
    arch: str | None = _reading(
        None,
        "a built-in network, or a class or factory function",
        metavar="NAME|FILE.py:CLASS",
        names_file=True,
    )
    arch_args: Mapping[str, Any] | Sequence[Any] | None = _reading(
        None,
        "its arguments: a JSON object or list, one value, or as in width=32",
        metavar="JSON",
        parse=_arguments,
        show=json.dumps,
    )
    key: str | None = _reading(
        None, "which set of weights to use, in a file with several; or a part of a Hugging Face model"
    )
    input_shapes: Sequence[Sequence[int | str]] = _reading(
        (),
        "once per input; 1,3,h,w with --dim if sizes vary; `scalar`; NAME=1,8 for an entry of a dict",
        flag="--input-shape",
        metavar="1,3,6,7",
        parse=parse_shape,
        show=show_input_shape,
        repeated=True,
    )
    dims: Mapping[str, Sequence[int]] | Sequence[Dimension] = _reading(
        (),
        "the sizes that a name in --input-shape or in an ONNX file may take, once per name",
        flag="--dim",
        metavar="n=1..256|h=32..960:32|w=160,320",
        parse=parse_dimension,
        show=show_dimension,
        repeated=True,
    )
    pin: Mapping[str, Any] | Sequence[Pin] = _reading(
        (),
        "make that input a constant; the other input flags then describe the rest",
        metavar="NAME=VALUE",
        parse=parse_pin,
        show=show_pin,
        repeated=True,
    )
    input_types: Sequence[str] = _reading(
        (), "once per input (default: float32)", flag="--input-type", metavar="TYPE", repeated=True
    )
    only_outputs: Sequence[str] = _reading(
        (),
        "keep these outputs, and drop the work for the others",
        metavar="NAME,...",
        parse=comma_list,
        show=with_commas,
    )
    trust_pickle: bool = _reading(False, "allow a checkpoint that runs code when loaded")
    trust_remote_code: bool = _reading(False, "allow a Hugging Face model to run its own code")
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
        given["dims"], given["pin"] = (
            checked_dimensions(given["dims"] or ()),
            checked_pins(given["pin"] or ()),
        )
        super().__post_init__()
        if not isinstance(given["arch_args"], Mapping | Sequence | int | float | None):
            raise BadInputError(
                f"arch_args is a {type(given['arch_args']).__name__}.", "Give a dict or a list."
            )
        if isinstance(given["arch_args"], str | int | float):
            given["arch_args"] = [given["arch_args"]]
        for name in ("planes", "only_outputs"):
            if isinstance(given[name], str):
                given[name] = comma_list(given[name])
        if isinstance(shapes := given["input_shapes"], Mapping):
            given["input_shapes"] = tuple(
                InputShape.named(str(k), checked_shape(x)) for k, x in shapes.items()
            )
        else:
            given["input_shapes"] = tuple(
                InputShape.of(x, checked_shape(x)) for x in _listed(shapes, "input_shapes")
            )
        require_modest_inputs([[n for n in shape if isinstance(n, int)] for shape in self.input_shapes])

    @property
    def dimensions(self) -> tuple[Dimension, ...]:
        return checked_dimensions(self.dims)

    @property
    def pinned(self) -> dict[str, Any]:
        return {each.name: each.value for each in checked_pins(self.pin)}

    @property
    def bound_shapes(self) -> list[Dims]:
        """The shapes with a dimension for each name. A name without bounds, or the reverse, is refused."""
        return bound_shapes(self.input_shapes, self.dimensions)

    @property
    def usual_shapes(self) -> list[tuple[int, ...]]:
        return [TensorSpec("", shape, "").unit_shape for shape in self.bound_shapes]


def require_file_options(options: ModelOptions, path: object) -> None:
    if flags := as_flags(replaced_by_defaults(options, (*_FOR_FILES_TOO, *DETECTION_FIELDS))):
        raise BadInputError(
            f"{path} is exported already, and {flags[0]} applies only to checkpoints.",
            "Give the checkpoint, or leave that flag out.",
        )
