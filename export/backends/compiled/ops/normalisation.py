"""Layer norm and RMS norm: a kernel measures each row, and the rest joins the loop of whatever follows."""

import math

from export.backends.compiled.builder import Builder, compiles
from export.backends.compiled.composites import Normalisation
from export.backends.compiled.moves import reshaped, sliced
from export.backends.compiled.program import Argument, Call
from export.backends.compiled.values import Value, allocate, apply
from export.ir.graph import Op


@compiles("NORMALISATION")
def normalise(b: Builder, op: Op) -> Value:
    assert isinstance(op, Normalisation)
    x = b.memory(op.data)
    outer, row = x.shape[: -op.axes], x.shape[-op.axes :]
    moments = allocate("float32", *outer, 2)
    arguments: list[Argument] = [x, math.prod(outer), math.prod(row), int(op.is_centred), op.epsilon, moments]
    b.steps.append(Call("moments.h", "qs_moments", arguments, moments))
    mean, inverse = (
        reshaped(sliced(moments, len(outer), slice(place, place + 1)), outer + (1,) * op.axes)
        for place in (0, 1)
    )
    centred = apply("{0} - {1}", "float32", x, mean) if op.is_centred else x
    return apply("{0} * {1}", "float32", centred, inverse)
