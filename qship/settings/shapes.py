"""What the user says of the inputs: their shapes, the bounds of named sizes, and pinned values."""

import argparse
import ast
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from qship.dimensions import Dimension
from qship.errors import BadInputError
from qship.settings.declaring import with_commas

MOST_INPUT_VALUES = 2**26  # In one call. A check holds many copies of them.
SCALAR = "scalar"
_NAME = re.compile(r"[^\W\d][^\s,=]*")


class InputShape(tuple[int | str, ...]):
    """A shape that names its input, as `image=1,3,32,32` does."""

    name: str

    @classmethod
    def named(cls, name: str, sizes: Sequence[int | str]) -> Self:
        shape = cls(sizes)
        shape.name = name
        return shape

    @classmethod
    def of(cls, like: Sequence[int | str], sizes: Sequence[int | str]) -> tuple[int | str, ...]:
        """The result has the name of `like`, if that has one."""
        return cls.named(like.name, sizes) if isinstance(like, InputShape) else tuple(sizes)


def require_modest_inputs(shapes: Sequence[Sequence[int]]) -> None:
    if (values := sum(map(math.prod, shapes))) > MOST_INPUT_VALUES:
        raise BadInputError(
            f"The inputs hold {values:,} values, over the limit of {MOST_INPUT_VALUES:,}.",
            "Check the input shape, --dim and --batch, or export for one tile of the input.",
        )


def parse_shape(text: str) -> tuple[int | str, ...]:
    name, _, listed = text.rpartition("=")
    is_scalar, listed = listed.strip() in (SCALAR, "()", "[]"), listed.strip("()[], ")
    # An x separates sizes where it follows a number, as in 1x3x32x32. Otherwise it belongs to a name.
    words = re.split(r"[\s,x]+" if re.search(r"(^|,)\s*\d+\s*x", listed) else r"[\s,]+", listed)
    sizes = [] if is_scalar else [int(word) if word.isdecimal() else word for word in words]
    if not all(map(_is_size, sizes)):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a shape such as 1,3,32,32 or image=1,3,32,32. "
            "A size that varies gets a name, as in 1,3,h,w"
        )
    return InputShape.named(name, sizes) if name else tuple(sizes)


def show_input_shape(shape: Sequence[int | str]) -> str:
    sizes = with_commas(shape) or SCALAR
    return f"{shape.name}={sizes}" if isinstance(shape, InputShape) else sizes


def checked_shape(shape: Any) -> tuple[int | str, ...]:
    if not isinstance(shape, list | tuple) or not all(map(_is_size, shape)):
        raise BadInputError(
            f"In input_shapes, {shape!r} is not a shape of positive whole numbers and names.",
            'Give one for each input, as in [(1, 3, 32, 32)]. To leave the batch open, give batch="dynamic". '
            'Name any other size that varies, as in [(1, "n")] with dims={"n": range(1, 257)}.',
        )
    return tuple(size if isinstance(size, str) else int(size) for size in shape)


def _is_size(size: object) -> bool:
    if isinstance(size, str):
        return bool(_NAME.fullmatch(size))
    return isinstance(size, Integral) and int(size) > 0


def parse_dimension(text: str) -> Dimension:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not like n=1..256, h=32..960:32 or w=160,320,640")
    try:
        return Dimension.of(name.strip(), sizes)
    except BadInputError as error:
        raise argparse.ArgumentTypeError(f"{error.cause} {error.remedy.rstrip('.')}") from None


def show_dimension(value: Any) -> str:
    """A project file may hold a table of one name in place of the text."""
    if isinstance(value, Mapping):
        ((name, sizes),) = value.items()
        return f"{name}={with_commas(sizes) if isinstance(sizes, list) else sizes}"
    return str(value)


def checked_dimensions(given: Any) -> tuple[Dimension, ...]:
    if isinstance(given, Mapping):
        given = [Dimension.of(str(name), sizes) for name, sizes in given.items()]
    return _each_once(given, Dimension, "--dim", 'dims={"n": range(1, 257)}')


@dataclass(frozen=True)
class Pin:
    name: str
    value: Any  # It is a number, a truth value, text, None, or nested lists of those.

    def __str__(self) -> str:
        return f"{self.name}={json.dumps(self.value, separators=(',', ':'))}"


def parse_pin(text: str) -> Pin:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not like sr=16000, causal=true or scale=[1,2]")
    with suppress(ValueError):
        return Pin(name, json.loads(value))
    with suppress(ValueError, SyntaxError, TypeError):
        return Pin(name, _plain(ast.literal_eval(value)))
    return Pin(name, value)


def show_pin(value: Any) -> str:
    """A project file may hold a table of one name in place of the text."""
    if isinstance(value, Mapping):
        (entry,) = value.items()
        return str(Pin(*entry))
    return str(value)


def checked_pins(given: Any) -> tuple[Pin, ...]:
    if isinstance(given, Mapping):
        try:
            given = [Pin(str(name), _plain(value)) for name, value in given.items()]
        except TypeError as error:
            raise BadInputError(
                f"A value in pin cannot be a constant: {error}.", "Give numbers, text, lists or arrays."
            ) from None
    return _each_once(given, Pin, "--pin", 'pin={"sr": 16000}')


def _plain(value: Any) -> Any:
    def listed(array: Any) -> Any:
        if not hasattr(array, "tolist"):
            raise TypeError(f"it is a {type(array).__name__}")
        return array.tolist()

    return json.loads(json.dumps(value, default=listed))


def _each_once(items: Any, kind: type[Dimension | Pin], flag: str, example: str) -> tuple[Any, ...]:
    if not isinstance(items, list | tuple) or not all(isinstance(item, kind) for item in items):
        raise BadInputError(f"{items!r:.60} is not a dict.", f"Give one as in {example}.")
    names = [item.name for item in items]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BadInputError(f"{flag} names {repeated[0]} twice.", "Give it once.")
    return tuple(items)
