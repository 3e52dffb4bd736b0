"""From an ONNX model to our graph, which is the same for every target. Nothing from here on knows PyTorch."""

from collections import Counter
from collections.abc import Sequence

import onnx

from export.ir.graph import Graph
from export.ir.intervals import Bounds
from export.ir.printer import Observer, ignore
from export.lowering.open_batch import PROBE_SIZES, merge_probes
from export.lowering.value import Builder
from export.lowering.walk import UnsupportedOpsError, lower_model
from export.passes import OPTIMISATIONS, Pass, run_passes
from qship.arrays import Shape

__all__ = ["UnsupportedOpsError", "lower"]

MOST_UNROLLED = 64  # TFLite's delegates run no loop, so one of this many steps is worth its bytes.


def lower(
    model: onnx.ModelProto,
    shapes: Sequence[Shape],
    *,
    open_batch: bool = False,
    channels_last: bool = False,
    ranges: Sequence[Bounds | None] = (),
    most_unrolled: int = MOST_UNROLLED,
    passes: Sequence[Pass] = OPTIMISATIONS,
    observe: Observer = ignore,
) -> tuple[Graph, Counter[str]]:
    """Gives the graph for these input shapes, and a count of what was rewritten on the way.

    With `channels_last`, the graph's 4-D inputs and outputs are so. `shapes` stay in the model's terms.
    `ranges` are what the user says of each input. They rule out overflows, and may admit infinities.
    """

    def lowered(batch: int | None, observe: Observer) -> Builder:
        sized = [(batch, *shape[1:]) for shape in shapes] if batch else shapes
        builder = lower_model(model, sized, ranges, batch, channels_last, most_unrolled)
        builder.notes += run_passes(builder.graph, passes, observe)
        return builder

    if not open_batch:
        builder = lowered(None, observe)
        return builder.graph, builder.notes
    first, second = lowered(PROBE_SIZES[0], observe), lowered(PROBE_SIZES[1], ignore)
    graph = merge_probes(first.graph, second.graph)
    observe(f"opening the batch, for which {PROBE_SIZES[0]} stood", graph)
    return graph, first.notes
