"""Rewrites that make a graph smaller or quicker. Any of them may be left out.

Each changes the graph in place, may leave unused ops behind, and returns a count of what it did.
"""

from collections import Counter
from collections.abc import Callable

from export.ir.graph import Graph
from export.passes.activations import fuse_activations
from export.passes.flatten import fold_flatten_order
from export.passes.reshapes import share_reshapes
from export.passes.scales import fold_scales_and_shifts

Rewrite = Callable[[Graph], Counter[str]]
OPTIMISATIONS: tuple[Rewrite, ...] = (
    share_reshapes,
    fold_scales_and_shifts,
    fuse_activations,
    fold_flatten_order,
)
