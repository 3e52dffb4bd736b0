"""The loops of a .tflite file as our own: a WHILE that counts its steps, and the fused LSTM."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from export.ir.builder import GraphBuilder
from export.ir.graph import Graph, Op, Quantisation, Tensor, constant
from export.ir.ops import OPS
from export.lowering.value import UnsupportedError
from qship.arrays import Array

FUSED_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
_MOST_STEPS = 2**15
_Known = dict[Tensor, Array]


def while_as_scan(op: Op, condition: Graph, body: Graph) -> list[Op]:
    """A WHILE carries everything as a state. Here its counter, its sequences and its constants are apart."""
    current, following = list(body.inputs.values()), list(body.outputs.values())
    steps = _count_out(op, condition, body)
    length, producers, readers = len(steps), body.producers(), body.readers()

    def counts(order: range) -> list[Tensor]:
        scalars = (x for x in current if x.dtype == "int32" and not x.shape)
        return [x for x in scalars if all(known.get(x) == at for known, at in zip(steps, order, strict=True))]

    reverse = not counts(range(length)) and bool(counts(range(length)[::-1]))
    order, step = range(length)[:: -1 if reverse else 1], Tensor((), "int32")
    renamed, after = dict.fromkeys(counts(order), step), []
    states: list[int] = []
    items: dict[int, Tensor] = {}
    for place, (x, result) in enumerate(zip(current, following, strict=True)):
        if x is result:
            renamed[x] = op.inputs[place]
            after.append(Op("RESHAPE", [op.inputs[place]], [op.outputs[place]]))
        elif x in renamed:
            after.append(Op("RESHAPE", [constant(steps[-1][result], "int32")], [op.outputs[place]]))
        elif row := _row_written(x, producers.get(result), producers, len(readers[x]), steps, order):
            items[place] = replace(row, shape=x.shape[1:], data=None)
            body.ops.append(Op("RESHAPE", [row], [items[place]]))
        else:
            states.append(place)
    for place in states:
        if len({_outline(x[place]) for x in (op.inputs, current, following, op.outputs)}) > 1:
            raise UnsupportedError("a state that changes its shape or scale")
    results = [*(following[place] for place in states), *items.values()]
    body.outputs = {str(place): x for place, x in enumerate(results)}
    body.drop_unused_ops()
    count, ends = constant(length, "int32"), [op.outputs[place] for place in (*states, *items)]
    begin = [count, *(op.inputs[x] for x in states)], [step, *(current[x] for x in states)]
    ops = [
        Op("SCAN", *begin, {"reverse": reverse}),
        *body.ops,
        Op("END_SCAN", [step, count, *results], ends, {"states": len(states)}),
    ]
    for each in ops[1:]:
        each.inputs = [renamed.get(x, x) for x in each.inputs]
    return [*ops, *after] if ends else after


def _outline(x: Tensor) -> object:
    return x.shape, x.dtype, x.quantisation and (x.quantisation.scale.tobytes(), x.quantisation.zero_point)


def _count_out(op: Op, condition: Graph, body: Graph) -> list[_Known]:
    """Runs what depends on counters alone, and gives those values at each step."""
    values = [x.data if x.dtype in ("int32", "bool") and x.size <= 8 else None for x in op.inputs]
    steps: list[_Known] = []
    while len(steps) < _MOST_STEPS:
        (result,) = condition.outputs.values()
        if (goes_on := _computed(condition, values).get(result)) is None:
            raise UnsupportedError("a number of steps that depends on the values")
        if not goes_on.item():
            if not steps:
                raise UnsupportedError("no steps")
            return steps
        steps.append(_computed(body, values))
        values = [steps[-1].get(x) for x in body.outputs.values()]
    raise UnsupportedError(f"over {_MOST_STEPS:,} steps")


def _computed(graph: Graph, values: Sequence[Array | None]) -> _Known:
    known = {x: value for x, value in zip(graph.inputs.values(), values, strict=True) if value is not None}
    for op in graph.ops:
        operands: list[Any] = [known.get(x, x.data) for x in op.inputs]
        if op.output.dtype not in ("int32", "bool") or any(x is None for x in operands):
            continue
        if op.code in ("RESHAPE", "EXPAND_DIMS"):
            known[op.output] = operands[0].reshape(op.output.shape)
        elif op.code in ("CONCATENATION", "PACK") and len(op.output.shape) == 1:
            known[op.output] = np.hstack(operands)
        elif op.code in OPS and op.definition.evaluate:
            known[op.output] = op.evaluate(*operands).astype(op.output.dtype)
    return known


def _row_written(
    x: Tensor, op: Op | None, producers: dict[Tensor, Op], reads: int, steps: list[_Known], order: range
) -> Tensor | None:
    """Finds what `op` writes into the step's row of x, if it does only that and nothing else reads x."""
    if not op or x.shape[:1] != (len(steps),):
        return None

    def holds(operand: Tensor, firsts: Sequence[int], is_size: bool = False) -> bool:
        """The other axes are taken whole."""
        rests = (x.shape[1:], [-1] * len(x.shape[1:])) if is_size else ([0] * len(x.shape[1:]),)
        pairs = zip((np.asarray(known.get(operand, operand.data)) for known in steps), firsts, strict=False)
        return all(any(np.array_equal(value, [first, *rest]) for rest in rests) for value, first in pairs)

    if op.code == "DYNAMIC_UPDATE_SLICE":
        whole, row, start = op.inputs
        fits = whole is x and reads == 1 and holds(start, order)
    elif op.code == "CONCATENATION" and len(op.inputs) == 3 and not op.option("axis") and reads == 2:
        row, head, tail = op.inputs[1], producers.get(op.inputs[0]), producers.get(op.inputs[2])
        if not (head and tail and head.code == tail.code == "SLICE" and head.data is tail.data is x):
            return None
        fits = (
            holds(head.inputs[1], [0] * len(steps))
            and holds(head.inputs[2], order, is_size=True)
            and holds(tail.inputs[1], [at + 1 for at in order])
            and holds(tail.inputs[2], [-1] * len(steps), is_size=True)
        )
    else:
        return None
    return row if fits and row.shape == (1, *x.shape[1:]) else None


def lstm_as_scan(operands: Sequence[Tensor | None], output: Tensor, options: dict[str, Any]) -> list[Op]:
    """Spells out UNIDIRECTIONAL_SEQUENCE_LSTM. Each call begins at zero, as Keras' layer does."""
    used = [*range(9), *range(12, 16), 18, 19]
    if [place for place, x in enumerate(operands) if x] != used or options.get("diagonalRecurrentTensors"):
        raise UnsupportedError("peepholes, coupled gates, a projection or a layer norm")
    x, *weights, hidden, cell = (each for each in operands if each)
    axis, g = 0 if options["timeMajor"] else 1, GraphBuilder()
    if x.shape[axis] == 1:
        raise UnsupportedError("one step a call, whose state stays in the interpreter")

    def emit(code: str, inputs: list[Tensor], like: Tensor, **attributes: Any) -> Tensor:
        result = g.emit(code, inputs, like.dtype, **attributes)
        result.quantisation = like.quantisation
        return result

    def fixed_point(bits: int) -> Tensor:
        scale = Quantisation(np.array([2.0**-bits], np.float32))
        return Tensor((), "int16", quantisation=scale) if x.quantisation else x

    def widened(each: Tensor) -> Tensor:
        """A layer gives int16 only from int16, which holds the same values exactly."""
        if each.dtype != "int8" or not each.quantisation:
            return each
        return emit(
            "QUANTIZE", [each], Tensor((), "int16", quantisation=Quantisation(each.quantisation.scale))
        )

    def filled(like: Tensor, real: float) -> Tensor:
        if params := like.quantisation:
            limits = np.iinfo(like.dtype)
            real = np.clip(real / params.scale[0] + params.zero_point, limits.min, limits.max)
        return replace(like, data=np.full(like.shape, real).astype(like.dtype))

    count, sums, gates = constant(x.shape[axis], "int32"), fixed_point(12), fixed_point(15)
    starts, step = [filled(hidden, 0), filled(cell, 0)], Tensor((), "int32")
    hidden, cell = replace(hidden, data=None), replace(cell, data=None)
    g.add(Op("SCAN", [count, *starts], [step, hidden, cell]))
    row, recalled = widened(emit("GATHER", [x, step], x, axis=axis)), widened(hidden)
    squash, results = options["fusedActivationFunction"], []
    for place, code in enumerate(("LOGISTIC", "LOGISTIC", squash, "LOGISTIC")):
        on_input, on_state, bias = weights[place::4]
        layers = [row, on_input, bias], [recalled, on_state]
        total = emit("ADD", [emit("FULLY_CONNECTED", each, sums) for each in layers], sums)
        results.append(total if code == "NONE" else emit(code, [total], gates))
    enter, keep, new, show = results
    new = emit("ADD", [emit("MUL", [keep, cell], cell), emit("MUL", [enter, new], cell)], cell)
    if (limit := options["cellClip"]) > 0:
        new = emit("MAXIMUM", [emit("MINIMUM", [new, filled(cell, limit)], cell), filled(cell, -limit)], cell)
    shown = emit("MUL", [show, new if squash == "NONE" else emit(squash, [new], gates)], gates)
    if x.quantisation:
        shown = emit("QUANTIZE", [shown], hidden)
    sequence = replace(hidden, shape=(x.shape[axis], *hidden.shape))
    g.add(
        Op(
            "END_SCAN",
            [step, count, shown, new, shown],
            [replace(hidden), replace(cell), sequence],
            {"states": 2},
        )
    )
    g.add(Op("TRANSPOSE", [sequence, constant([axis, 1 - axis, 2], "int32")], [output]))
    return g.graph.ops
