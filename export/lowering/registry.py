"""The table of lowerings.

A lowering takes the builder, then the node's inputs in order, then its attributes by name, with the
ONNX defaults. So an attribute that it does not know is an error, and one that later became an input
needs no second spelling. Parameters annotated `Value` always get one; the others may get constants.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from export.ir.sizes import Size, VaryingSizeError
from export.lowering.value import UnsupportedError, Value
from qship.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    signature: inspect.Signature
    limits: str  # For the table in the docs.


LOWERINGS: dict[str, Lowering] = {}


def lowers(*op_types: str, limits: str = "") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for op_type in op_types:
            assert op_type not in LOWERINGS
            LOWERINGS[op_type] = Lowering(function, inspect.signature(function), limits)
        return function

    return register


def fixed(x: Any, what: str) -> Array:
    """Requires a constant, for an operand that TFLite needs to know before it runs."""
    if isinstance(x, Value) and x.tensor.sizes:
        raise VaryingSizeError(next(size for size in x.tensor.sizes if isinstance(size, Size)))
    if isinstance(x, Value):
        raise UnsupportedError(f"{what} computed from the input", f"Make the {what} constant.")
    return np.asarray(x)


def fixed_ints(x: Any, what: str) -> list[int]:
    """These may be sizes that vary."""
    if isinstance(x, Value) and x.tensor.sizes:
        return list(x.tensor.sizes)
    return [] if x is None else [int(item) for item in fixed(x, what).ravel()]
