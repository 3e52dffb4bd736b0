"""The lowerings, one family per module. Importing this package registers them."""

from export.lowering.ops import (
    activations,
    convolution,
    elementwise,
    indexing,
    linear,
    logic,
    normalisation,
    pooling,
    reductions,
    resize,
    shapes,
)

FAMILIES = (
    convolution,
    linear,
    pooling,
    normalisation,
    activations,
    elementwise,
    logic,
    reductions,
    shapes,
    indexing,
    resize,
)
