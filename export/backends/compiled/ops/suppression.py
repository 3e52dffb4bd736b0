"""Non-maximum suppression."""

import numpy as np

from export.backends.compiled.builder import Builder, compiles
from export.backends.compiled.moves import reshaped, sliced
from export.backends.compiled.program import Argument, Call
from export.backends.compiled.values import Value, allocate, require, stored
from export.ir.graph import Op


@compiles("NON_MAX_SUPPRESSION_V4")
def suppress(b: Builder, op: Op) -> list[Value]:
    boxes, scores, _, *thresholds = op.inputs
    require(boxes.dtype == scores.dtype == "float32", f"{boxes.dtype} boxes and {scores.dtype} scores")
    require(all(x.data is not None and x.size == 1 for x in thresholds), "thresholds computed at run time")
    (size,), (most,) = scores.shape, op.output.shape
    limits = stored(np.array([x.values.item() for x in thresholds], np.float32))
    heap, kept = allocate("int32", size), allocate("int32", most + 1)
    arguments: list[Argument] = [b.memory(boxes), b.memory(scores), limits, size, most, heap, kept]
    b.steps.append(Call("suppression.h", "qs_suppress", arguments, kept, [heap]))
    return [sliced(kept, 0, slice(most)), reshaped(sliced(kept, 0, slice(most, None)), ())]
