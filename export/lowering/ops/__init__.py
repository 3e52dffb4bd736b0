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
    trigonometry,
)

FAMILIES = (
    convolution,
    linear,
    pooling,
    normalisation,
    activations,
    elementwise,
    trigonometry,
    logic,
    reductions,
    shapes,
    indexing,
    resize,
)
