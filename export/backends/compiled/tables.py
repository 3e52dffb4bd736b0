"""A chain of elementwise ops on one int8 tensor, such as SiLU, has only 256 results to compute."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from export.backends.compiled.values import (
    Address,
    Expression,
    Value,
    View,
    leaves,
    look_up,
    stored,
)
from export.ir.sizes import smallest, varies

_FEWEST_VALUES = 2048  # With fewer, filling the table takes much of what it saves.


def tabulated(value: Value, compute: Callable[[Value], View]) -> Value:
    """Gives a look-up in place of the value, where that is quicker. `compute` puts a value in memory."""
    if (
        value.dtype != "int8"
        or not _is_costly(value)
        or np.prod(list(map(smallest, value.shape))) < _FEWEST_VALUES
    ):
        return value
    sources = {leaf for leaf in leaves(value) if not _is_uniform(leaf)}
    x = sources.pop() if len(sources) == 1 else None
    if not isinstance(x, View) or x.dtype != "int8":
        return value
    every = stored(np.arange(-128, 128), "int8")

    def repeated(view: View) -> View:
        return View(view.buffer, view.offset, every.shape, (0,))

    def on_every(part: Value | Address) -> Value | Address:
        if isinstance(part, Expression):
            return replace(part, shape=every.shape, operands=tuple(map(on_every, part.operands)))
        if isinstance(part, Address):
            return Address(repeated(part.view))
        return every if part == x else repeated(part)

    table = on_every(value)
    assert isinstance(table, Expression)
    return look_up("{0}[{1} + 128]", "int8", compute(table), x)


def _is_uniform(leaf: View | Address) -> bool:
    view = leaf.view if isinstance(leaf, Address) else leaf
    return view.buffer.data is not None and not varies([view.offset, *view.strides]) and not any(view.strides)


def _is_costly(value: object) -> bool:
    """Plain integer arithmetic is as quick as a table. Floats, rescaling and look-ups are not."""
    if not isinstance(value, Expression):
        return False
    inner = [x for x in value.operands if isinstance(x, Expression) and x.operands]
    return "qs_rescale(" in value.template or any(
        x.dtype == "float32" or isinstance(x.operands[0], Address) or _is_costly(x) for x in inner
    )
