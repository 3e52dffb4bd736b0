"""From an ONNX model to our graph, which is the same for every target. Nothing from here on knows PyTorch."""

from collections import Counter
from collections.abc import Sequence

import onnx

from export.ir.graph import Graph
from export.ir.intervals import Bounds
from export.ir.printer import Observer, ignore
from export.ir.sizes import Dims
from export.lowering.walk import UnsupportedOpsError, lower_model
from export.passes import OPTIMISATIONS, Pass, run_passes

__all__ = ["UnsupportedOpsError", "lower"]

MOST_UNROLLED = 64  # TFLite's delegates run no loop, so one of this many steps is worth its bytes.


def lower(
    model: onnx.ModelProto,
    shapes: Sequence[Sequence[int | str]],
    *,
    dims: Dims | None = None,
    channels_last: bool = False,
    ranges: Sequence[Bounds | None] = (),
    most_unrolled: int = MOST_UNROLLED,
    passes: Sequence[Pass] = OPTIMISATIONS,
    observe: Observer = ignore,
) -> tuple[Graph, Counter[str]]:
    """Gives the graph for these input shapes, and a count of what was rewritten on the way.

    A name in a shape is one of `dims`, which has the values that it may take.
    With `channels_last`, the graph's 4-D inputs and outputs are so. `shapes` stay in the model's terms.
    `ranges` are what the user says of each input. They rule out overflows, and may admit infinities.
    """
    builder = lower_model(model, shapes, dims or {}, ranges, channels_last, most_unrolled)
    return builder.graph, builder.notes + run_passes(builder.graph, passes, observe)
