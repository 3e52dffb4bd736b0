"""The range that each tensor's scale must cover: what was seen, less what its readers cannot tell apart.

A sigmoid's input need not reach past 8, and a mask of -1e9 before a softmax is as good at -20.
"""

import math

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.ir.intervals import LARGEST_FLOAT, Bounds
from export.ir.ops import Trait
from export.ir.sizes import largest
from export.quantise.calibration import Seen
from export.quantise.flow import carries, computed
from export.quantise.functions import Function, Lookup, function_of

_ALL: Bounds = (-math.inf, math.inf)
_FLAT = 32  # A tail is flat where it moves by less than a step of the result over this.
_NARROWING = 4
_LEVELS = {"int8": 2**8, "int16": 2**16}
_TIGHTLY_BOUNDED = ("ADD", "SUB", "MUL", "MEAN", "AVERAGE_POOL_2D", "RESIZE_BILINEAR")


def ranked_tensors(graph: Graph) -> set[Tensor]:
    """Finds the tensors of which only the channels near the top count."""
    return {op.data for op in graph.ops if _ranks_channels(op)}


def _ranks_channels(op: Op) -> bool:
    return op.code == "SOFTMAX" or (op.code == "ARG_MAX" and op.inputs[1].values == len(op.data.shape) - 1)


def narrows(op: Op, seen: dict[Tensor, Seen]) -> bool:
    """Whether it is a product far smaller than its factors, as behind a gate that shuts all large values out.

    What passes is then a few steps of a factor's scale.
    """
    if op.code != "MUL" or not all(x in seen for x in (*op.inputs, op.output)):
        return False
    x, y, product = (float(seen[each].reach.max()) for each in (*op.inputs, op.output))
    return x * y > _NARROWING * product


def needed_ranges(graph: Graph, seen: dict[Tensor, Seen], dtype: str) -> dict[Tensor, Bounds]:
    matters, producers = dict.fromkeys(graph.outputs.values(), _ALL), graph.producers()

    def needed(tensor: Tensor) -> Bounds:
        low, high = _extent(tensor, seen)
        least, most = matters.get(tensor, (0, 0))
        return float(np.clip(low, least, most)), float(np.clip(high, least, most))

    for op in reversed(graph.ops):
        lows, highs = zip(*map(needed, op.outputs), strict=True)
        for tensor in computed(op.inputs):
            reader = _as_function_of(tensor, op, producers)
            low, high = _telling(reader, tensor, (min(lows), max(highs)), seen, _LEVELS[dtype])
            low, high = (low, high) if low <= high else _ALL  # NaN tells nothing.
            least, most = matters.get(tensor, (low, high))
            matters[tensor] = min(low, least), max(high, most)
    return {tensor: needed(tensor) for tensor in seen}


def implied_by_training(graph: Graph) -> dict[Tensor, Bounds]:
    """Finds what the learned ranges imply for tensors without one, such as a mean before a linear layer."""
    known: dict[Tensor, Bounds] = {}
    for op in graph.ops:
        if op.code == "FAKE_QUANT":
            known[op.output] = op.option("min"), op.option("max")
        if op.code == "FAKE_QUANT" or not op.carried or not all(x in known for x in computed(op.carried)):
            continue
        operands = [known[x] if x.data is None else _extent(x, {}) for x in op.carried]
        found = None
        if isinstance(op, Lookup) or op.has(Trait.ACTIVATION):
            values = function_of(op)(np.linspace(*operands[0], 513))
            found = float(values.min()), float(values.max())
        elif carries(op) or op.code in _TIGHTLY_BOUNDED:
            found = op.bounds(*operands)
        if found and all(map(math.isfinite, found)):
            known.update(dict.fromkeys(op.outputs, found))
    return known


def _extent(tensor: Tensor, seen: dict[Tensor, Seen]) -> Bounds:
    if tensor.data is not None:
        return float(tensor.data.min()), float(tensor.data.max())
    return seen[tensor].low, seen[tensor].high


def _as_function_of(x: Tensor, op: Op, producers: dict[Tensor, Op]) -> Op:
    """The product of x and its own gate, as in SiLU, is one function of x."""
    for gate in filter(None, map(producers.get, op.inputs)):
        if op.code == "MUL" and gate.has(Trait.ACTIVATION) and gate.inputs == [x]:
            return Lookup("LOOKUP", [x], op.outputs, steps=[gate, op])
    return op


def _telling(op: Op, x: Tensor, result: Bounds, seen: dict[Tensor, Seen], levels: int) -> Bounds:
    """Beyond these bounds, the op's result is the same or beyond its own."""
    low, high = result
    if x.dtype != "float32":
        return _ALL
    if carries(op) and x in op.carried:
        return result
    if op.code == "FAKE_QUANT":
        return op.option("min"), op.option("max")
    if _ranks_channels(op):
        top = seen[x].least_top
        depth = (
            math.log(8 * levels * largest(x.shape[-1]))
            if op.code == "SOFTMAX"
            else seen[x].high - top + abs(top)
        )
        return top - (depth or 1), math.inf
    if isinstance(op, Lookup) or op.has(Trait.ACTIVATION):
        # All that lies beyond a bound takes the value there, so an error at the bound does not average out.
        low, high = _until_flat(function_of(op), _extent(x, seen), (high - low) / levels / _FLAT)
        step = (high - low) / levels  # Rounding the zero point moves both bounds by up to half of this.
        return low - step, high + step
    if op.code in ("ADD", "SUB", "MUL", "DIV") and op.inputs[0] is not op.inputs[1]:
        first = x is op.inputs[0]
        least, most = _extent(op.inputs[first], seen)
        if op.code == "ADD":
            return low - most, high - least
        if op.code == "SUB":
            return (low + least, high + most) if first else (least - high, most - low)
        if least == most > 0 and (first or op.code == "MUL"):
            return (low / most, high / most) if op.code == "MUL" else (low * most, high * most)
    return _ALL


def _until_flat(function: Function, bounds: Bounds, unseen: float) -> Bounds:
    """Trims the tails over which the function moves by less than `unseen`."""
    low, high = np.clip(bounds, -LARGEST_FLOAT, LARGEST_FLOAT)
    while high > low:
        points = np.linspace(low, high, 513)
        values = function(points)
        with np.errstate(invalid="ignore"):
            left, right = (np.flatnonzero(~(np.abs(values - values[end]) <= unseen)) for end in (0, -1))
        if not left.size or not right.size or left[0] - 1 >= right[-1] + 1:
            break
        span, low, high = high - low, points[max(left[0] - 1, 0)], points[min(right[-1] + 1, 512)]
        if high - low > span / 8:  # Else the points were too far apart to say where it bends.
            break
    return float(low), float(high)
