"""Passes from graph to graph. The optimisations make it smaller or quicker, and any may be left out.

A pass changes the graph in place, may leave unused ops behind, and returns a count of what it did.
"""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from export.ir.graph import Graph
from export.ir.printer import Observer, ignore
from export.ir.validation import validate
from export.passes.activations import fuse_activations
from export.passes.channels import fold_channel_order
from export.passes.constants import share_constants
from export.passes.flatten import fold_flatten_order
from export.passes.hard_swish import find_hard_swish
from export.passes.loops import drop_unread_sequences
from export.passes.reshapes import drop_reshapes
from export.passes.scales import fold_scales_and_shifts

Pass = Callable[[Graph], Counter[str]]
OPTIMISATIONS: tuple[Pass, ...] = (
    share_constants,  # The next ones must see which weights have several uses.
    drop_unread_sequences,
    find_hard_swish,
    fold_scales_and_shifts,
    fuse_activations,
    fold_flatten_order,
    fold_channel_order,
    drop_reshapes,
)


def run_passes(graph: Graph, passes: Iterable[Pass], observe: Observer = ignore) -> Counter[str]:
    """Each pass gets a valid graph with no unused op. At the end, equal constants are one Tensor."""
    notes: Counter[str] = Counter()
    graph.drop_unused_ops()
    observe("lowering", graph)
    for each in (*passes, share_constants):
        with np.errstate(all="ignore"):  # Weights may be infinite. The gate judges what comes of that.
            notes += each(graph)
        graph.drop_unused_ops()
        name = getattr(each, "__name__", repr(each))
        validate(graph, name)
        observe(name, graph)
    return notes
