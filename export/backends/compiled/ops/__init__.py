"""The rules that compile each op. Importing a module enters its rules in the tables."""

from export.backends.compiled.ops import (
    activation_tables,
    elementwise,
    indexing,
    layers,
    movement,
    pooling,
    quantised,
    reductions,
    resize,
    softmax,
)

__all__ = [
    "activation_tables",
    "elementwise",
    "indexing",
    "layers",
    "movement",
    "pooling",
    "quantised",
    "reductions",
    "resize",
    "softmax",
]
