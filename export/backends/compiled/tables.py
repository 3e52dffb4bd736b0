"""A chain of elementwise ops on one int8 tensor, such as SiLU, has only 256 results to compute."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from export.backends.compiled.machine import Machine
from export.backends.compiled.program import Call, Loop, Step
from export.backends.compiled.values import (
    Address,
    Expression,
    Value,
    View,
    broadcast,
    leaves,
    look_up,
    stored,
)
from export.ir.sizes import smallest, varies

_FEWEST_VALUES = 2048  # With fewer, filling the table takes much of what it saves.


def looking_up(target: View, value: Value, machine: Machine, compute: Callable[[Value], View]) -> Step | None:
    """Gives a step that stores the value by a table, if that is quicker. `compute` puts a value in memory."""
    is_long = math.prod(map(smallest, value.shape)) >= _FEWEST_VALUES
    if not (value.dtype == "int8" and is_long and _is_costly(value)):
        return None
    sources = {leaf for leaf in leaves(value) if not _is_uniform(leaf)}
    x = sources.pop() if len(sources) == 1 else None
    if not isinstance(x, View) or x.dtype != "int8":
        return None
    every = stored(np.arange(-128, 128), "int8")

    def repeated(view: View) -> View:
        return View(view.buffer, view.offset, every.shape, (0,))

    def on_every(part: Value | Address) -> Value | Address:
        if isinstance(part, Expression):
            return replace(part, shape=every.shape, operands=tuple(map(on_every, part.operands)))
        if isinstance(part, Address):
            return Address(repeated(part.view))
        return every if part == x else repeated(part)

    results = on_every(value)
    assert isinstance(results, Expression)
    table = compute(results)
    if machine.has_int_vectors and target.is_whole and x.is_contiguous and x.shape == target.shape:
        return Call("look_up.h", "qs_look_up", [table, x, math.prod(x.shape), target], target, replaces=x)
    return Loop(target, broadcast(look_up("{0}[{1} + 128]", "int8", table, x), target.shape))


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
