"""From an ONNX model to a TFLite graph. Nothing from here on knows PyTorch or the game."""

from collections import Counter
from collections.abc import Sequence

import onnx

from export.ir.graph import Graph
from export.lowering.open_batch import PROBE_SIZES, merge_probes
from export.lowering.value import Builder
from export.lowering.walk import UnsupportedOpsError, lower_model
from export.passes import OPTIMISATIONS, Rewrite
from qship.arrays import Shape

__all__ = ["UnsupportedOpsError", "lower"]


def lower(
    model: onnx.ModelProto,
    shapes: Sequence[Shape],
    *,
    open_batch: bool = False,
    native_groups: bool = False,
    rewrites: Sequence[Rewrite] = OPTIMISATIONS,
) -> tuple[Graph, Counter[str]]:
    """The graph for these input shapes, and a count of what was rewritten on the way."""

    def lowered(batch: int | None) -> Builder:
        sized = [(batch, *shape[1:]) for shape in shapes] if batch else shapes
        builder = lower_model(model, sized, native_groups, batch)
        builder.graph.drop_unused_ops()
        for rewrite in rewrites:
            builder.notes += rewrite(builder.graph)
            builder.graph.drop_unused_ops()
        return builder

    if not open_batch:
        builder = lowered(None)
        return builder.graph, builder.notes
    first, second = map(lowered, PROBE_SIZES)
    return merge_probes(first.graph, second.graph), first.notes
