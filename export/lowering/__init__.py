"""From an ONNX model to our graph, which is the same for every target. Nothing from here on knows PyTorch."""

from collections import Counter
from collections.abc import Sequence

import onnx

from export.ir.graph import Graph
from export.ir.intervals import Bounds
from export.lowering.open_batch import PROBE_SIZES, merge_probes
from export.lowering.value import Builder
from export.lowering.walk import UnsupportedOpsError, lower_model
from export.passes import OPTIMISATIONS, Pass, run_passes
from qship.arrays import Shape

__all__ = ["UnsupportedOpsError", "lower"]


def lower(
    model: onnx.ModelProto,
    shapes: Sequence[Shape],
    *,
    open_batch: bool = False,
    channels_last: bool = False,
    ranges: Sequence[Bounds | None] = (),
    passes: Sequence[Pass] = OPTIMISATIONS,
) -> tuple[Graph, Counter[str]]:
    """The graph for these input shapes, and a count of what was rewritten on the way.

    With `channels_last`, the graph's 4-D inputs and outputs are so. `shapes` stay in the model's terms.
    `ranges` are what the user says of each input. They rule out overflows, and may admit infinities.
    """

    def lowered(batch: int | None) -> Builder:
        sized = [(batch, *shape[1:]) for shape in shapes] if batch else shapes
        builder = lower_model(model, sized, ranges, batch, channels_last)
        builder.notes += run_passes(builder.graph, passes)
        return builder

    if not open_batch:
        builder = lowered(None)
        return builder.graph, builder.notes
    first, second = map(lowered, PROBE_SIZES)
    return merge_probes(first.graph, second.graph), first.notes
