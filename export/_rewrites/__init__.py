"""Rewrites that make a graph smaller or quicker. Any of them may be left out.

Each changes the graph in place, may leave unused ops behind, and returns a count of what it did.
"""

from collections import Counter
from collections.abc import Callable

from export._rewrites.activations import fuse_activations
from export._rewrites.flatten import fold_flatten_order
from export._rewrites.reshapes import share_reshapes
from export._rewrites.scales import fold_scales_and_shifts
from export._tflite.graph import Graph

Rewrite = Callable[[Graph], Counter[str]]
OPTIMISATIONS: tuple[Rewrite, ...] = (
    share_reshapes,
    fold_scales_and_shifts,
    fuse_activations,
    fold_flatten_order,
)
