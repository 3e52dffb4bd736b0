"""The rules that compile each op. Importing a module enters its rules in the tables."""

from export.backends.compiled.ops import (  # noqa: F401
    activation_tables,
    attention,
    elementwise,
    indexing,
    layers,
    movement,
    normalisation,
    pooling,
    quantised,
    reductions,
    resize,
    softmax,
    suppression,
)
