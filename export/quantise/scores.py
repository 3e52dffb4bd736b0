"""Close scores tie in 8 bits. A small last layer can afford to run again, to tell them apart."""

import functools
import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from export.ir.graph import Graph, Op, Tensor, constant
from export.ir.qparams import QParams
from export.ir.sizes import largest
from export.quantise.builder import IntegerBuilder
from export.quantise.flow import after_layers
from export.quantise.plan import ScalePlan
from qship.arrays import Array

# It emits a layer whose result has those parameters, and is shifted by that many steps.
EmitLayer = Callable[[QParams, float], Tensor]
_NEGLIGIBLE = 0.03  # This share of all multiply-adds can run four times unnoticed.
_SHIFTS = 4
_FREQUENT_TIES = 0.04
_FINER = 1.5


def worth_repeating(graph: Graph, layers: list[Op]) -> list[Op]:
    """The last layers, as far back as they are negligible together. A fused RELU halves the range already."""
    last, uses = after_layers(graph, set(graph.outputs.values())), Counter(op.inputs[1] for op in layers)
    budget, chosen = _NEGLIGIBLE * sum(map(multiply_adds, layers)), []
    for op in reversed(layers):
        if op.output in last or op.activation == "NONE":
            if (budget := budget - multiply_adds(op)) < 0 or uses[op.inputs[1]] > 1:
                break
            chosen.append(op)
    return chosen


def multiply_adds(op: Op) -> int:
    return largest(math.prod(op.output.shape[:-1])) * op.inputs[1].size


def mean_of_shifts(b: IntegerBuilder, layer: EmitLayer, params: QParams) -> Tensor:
    """Gives a float result. Each run is shifted by a fraction of a step, and their mean has finer steps."""

    def emit(code: str, *inputs: Tensor) -> Tensor:
        return b.emit(code, inputs, "float32", fusedActivationFunction="NONE")

    shifts = (np.arange(_SHIFTS) + 0.5) / _SHIFTS - 0.5
    parts = [b.emit("DEQUANTIZE", [layer(params, shift)], "float32") for shift in shifts]
    return emit("MUL", functools.reduce(functools.partial(emit, "ADD"), parts), constant(1 / _SHIFTS))


def often_ties(graph: Graph, op: Op, plan: ScalePlan) -> bool:
    """Whether the layer gives a vector of scores whose top two often round alike, and need not."""
    if op.output not in graph.outputs.values() or op.code != "FULLY_CONNECTED" or op.output.shape[-1] < 2:
        return False
    scale, tops = plan.own(op.output).scale, _top_two(op.output, plan)
    ties = np.mean(np.rint(tops[:, 0] / scale) == np.rint(tops[:, 1] / scale))
    return bool(ties >= _FREQUENT_TIES and scale >= _FINER * top_params(op.output, plan).scale)


def _top_two(scores: Tensor, plan: ScalePlan) -> Array:
    return np.sort(plan.seen[scores].kept_rows)[:, -2:]


def top_params(scores: Tensor, plan: ScalePlan) -> QParams:
    """It covers only the range in which top scores lie."""
    return QParams.covering(
        "int8", float(np.quantile(_top_two(scores, plan)[:, 1], 0.01)), plan.seen[scores].high
    )


def with_top_apart(b: IntegerBuilder, layer: EmitLayer, params: QParams, finer: QParams) -> Tensor:
    """Gives an integer result. A score that ties with the top but is lower on `finer` loses a step."""
    scores, close = layer(params, 0), layer(finer, 0)
    params, last = QParams.of(scores), len(scores.shape) - 1
    behind = b.add(b.largest(close, last, last + 1), close, QParams("int8", QParams.of(close).scale), "SUB")
    penalty = b.multiply(behind, -np.inf, QParams.covering("int8", -params.scale, 0))
    return b.emit("MINIMUM", [scores, b.add(b.largest(scores, last, last + 1), penalty, params)], params)
