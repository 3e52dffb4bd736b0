"""Which ops compute in integers."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.ir.loops import LOOP_OPS
from export.ir.ops import Trait
from export.ir.qparams import LIMITS
from export.quantise.calibration import Seen
from export.quantise.flow import around_suppression, carries, computed, was_trained_quantised
from export.quantise.plan import ScalePlan
from export.quantise.ranges import narrows
from export.quantise.rules import rule_of
from export.quantise.scores import often_ties, worth_repeating
from qship import BadInputError
from qship.settings.precision import PRESETS, Preset

# What loses little between two integer layers, since the second one rounds its input anyway.
_BETWEEN_LAYERS = (
    *("ADD", "SUB", "MUL", "MEAN", "AVERAGE_POOL_2D", "RESIZE_BILINEAR"),
    *("HARD_SWISH", "LEAKY_RELU", "PRELU", "ELU", "LOGISTIC", "TANH"),
)
_LONGEST_ISLAND = 6  # More ops that round, as in a recurrent state or a layer norm, are worth their floats.
_MASK_RATIO = 1e4
_REWRITE = "Build it from other ops, or apply it outside the network."


@dataclass(frozen=True)
class Placement:
    plan: ScalePlan
    integer: set[Op]
    shifted: Collection[Op] = ()  # These layers run several times, for a finer float result.
    untied: Collection[Op] = ()  # These run twice, to break ties among their top scores.
    io_type: str = "float32"
    wide: Collection[Op] = ()  # These compute in int16 among int8 ops, by a plan of their own.
    wide_plan: ScalePlan | None = None


def place(
    graph: Graph,
    seen: dict[Tensor, Seen],
    layers: list[Op],
    inexact: list[Op],
    floating: list[Op],
    preset: Preset,
    io_type: str,
    notes: Counter[str],
    wide_layers: Collection[Op] = (),
) -> Placement:
    """`layers` compute in integers, of which the `inexact` ones may be repeated. `floating` ops do not."""
    plan = ScalePlan(graph, seen, preset.activations)
    ports = [] if io_type == "float32" else [*graph.inputs.values(), *graph.outputs.values()]
    if not all(map(plan.is_finite, ports)):
        raise BadInputError(
            f"An input or output holds NaN or infinity, and {io_type} cannot.", "Leave out --io-type."
        )
    small = [] if was_trained_quantised(graph) or plan.dtype == "int16" else worth_repeating(graph, inexact)
    plan.leave_room_after(small)
    shifted, untied = small, []
    if ports or preset.is_fully_integer:
        shifted, untied = [], [op for op in small if often_ties(graph, op, plan)]
    notes["small last layer repeated to break ties"] = len(untied)
    notes["small last layer repeated for finer steps"] = len(shifted)
    if preset.is_fully_integer:
        integer = all_in_integers(graph, plan, preset)
    else:
        integer = _around_layers(graph, plan, layers, {*floating, *shifted}, ports)
    if not wide_layers:
        return Placement(plan, integer, shifted, untied, io_type)
    wide = _around_wide_layers(graph, wide_layers, integer)
    return Placement(plan, integer, shifted, untied, io_type, wide, ScalePlan(graph, seen, "int16"))


def _around_wide_layers(graph: Graph, layers: Collection[Op], integer: Collection[Op]) -> set[Op]:
    """What a wide layer gives stays in int16 up to the next layer, and so does what only such layers read."""
    wide, producers, readers = set(layers), graph.producers(), graph.readers()
    able = [
        op
        for op in graph.ops
        if op in integer
        and (op.code in _BETWEEN_LAYERS or carries(op))
        and op.code not in ("ELU", "SELECT_V2")
        and all(x.dtype == "float32" for x in (*op.carried, *op.outputs))
    ]
    for op in able:
        if any(producers.get(x) in wide for x in op.carried):
            wide.add(op)
    for op in reversed(able):
        if all(reader in wide for x in op.outputs for reader in readers[x]):
            wide.add(op)
    return wide


def all_in_integers(graph: Graph, plan: ScalePlan, preset: Preset) -> set[Op]:
    """Gives all but the ops on int32 indices and counts, which are integers as they are."""
    integer = {op for op in graph.ops if not _is_on_whole_numbers(op)} - around_suppression(graph)
    problems: dict[tuple[str, str], dict[str, None]] = {}
    for name, tensor in graph.inputs.items():
        if not plan.is_finite(tensor):
            problem = "NaN or infinity", "Fill in such values outside the network."
            problems.setdefault(problem, {})[name] = None
    for op in filter(integer.__contains__, graph.ops):
        for problem in _obstacles(op, plan):
            problems.setdefault(problem, {})[op.output.source or "the model"] = None
    if problems:
        precision = next(name for name, each in PRESETS.items() if each == preset)
        lines = [
            f"  {what}, in {', '.join([*places][:8])}{', ...' if len(places) > 8 else ''}\n    {remedy}"
            for (what, remedy), places in problems.items()
        ]
        raise BadInputError(
            "\n".join([f"These cannot be computed in {precision}, so nothing was written:", *lines]),
            "--precision int8 leaves them in float.",
        )
    return integer


def _is_on_whole_numbers(op: Op) -> bool:
    if op.code == "SHAPE":
        return True
    if op.code in LOOP_OPS:
        return False
    return all(x.dtype not in ("float32", "bool") for x in op.carried) and op.output.dtype != "float32"


def _obstacles(op: Op, plan: ScalePlan) -> Iterator[tuple[str, str]]:
    operands, result = computed(op.carried), op.output
    if not op.has(Trait.WEIGHTED) and not rule_of(op):
        yield f"{op.code} of two tensors" if len(op.carried) > 1 else op.code, _REWRITE
    if not all(map(plan.is_finite, op.outputs)) and all(map(plan.is_finite, operands)):
        yield "NaN or infinity", "Keep it finite, as with a small epsilon, or a mask of -20 in place of -inf."
    elif op.code in ("ADD", "SUB", "SELECT_V2") and plan.is_finite(result):
        sizes = [max(np.abs(plan.ranges[x])) for x in operands if not plan.seen[x].spacing]
        if sizes and 0 < min(sizes) * _MASK_RATIO < -plan.ranges[result][0]:
            yield (
                f"A mask of {plan.ranges[result][0]:.0e}, beside which all else would round to 0",
                "Use a small one such as -20, or mask outside the network.",
            )
    wholes = {result: plan.dtype}
    if op.code == "CAST":
        wholes |= dict.fromkeys(operands, "int16")
    for whole, levels in wholes.items():
        if whole.dtype == "int32" and op.code not in ("ARG_MAX", "ARG_MIN", *LOOP_OPS):
            least, most = LIMITS[levels]
            seen = plan.seen[whole]
            if seen.high - seen.low > most - least or max(seen.high, -seen.low) > LIMITS["int16"][1]:
                yield f"Whole numbers beyond {levels}, to or from floats", _REWRITE


def _around_layers(
    graph: Graph, plan: ScalePlan, layers: Collection[Op], floating: Collection[Op], ports: Collection[Tensor]
) -> set[Op]:
    """Gives the layers, and what would gain nothing by floats. `ports` are integer inputs and outputs."""
    integer = {*layers, *(op for op in graph.ops if op.code == "FAKE_QUANT")}
    integer.update(
        op for op in graph.ops if (op.code, op.data.dtype, op.output.dtype) == ("CAST", "uint8", "float32")
    )
    producers, readers = graph.producers(), graph.readers()

    def is_able(op: Op) -> bool:
        tensors = [*computed(op.carried), *op.outputs]
        return (
            op not in floating
            and not narrows(op, plan.seen)
            and (op.code in _BETWEEN_LAYERS or (carries(op) and op.code != "SELECT_V2"))
            and len(tensors) > len(op.outputs)
            and all(x.dtype == "float32" and plan.is_finite(x) for x in tensors)
        )

    def is_integer(tensor: Tensor) -> bool:
        op = producers.get(tensor)
        return op in integer and op not in floating if op else tensor in ports

    for _ in range(2):  # The second round follows the residual sums that the first one has joined up.
        for op in graph.ops:
            is_free = op.code == "ADD" or (carries(op) and len(op.carried) == 1)
            if is_free and is_able(op) and all(map(is_integer, op.carried)):
                integer.add(op)
        for island in _islands([op for op in graph.ops if op not in integer], producers):
            inside = {x for op in island for x in op.outputs}
            if (
                all(map(is_able, island))
                and sum(not carries(op) for op in island) <= _LONGEST_ISLAND
                and all(x in inside or is_integer(x) for op in island for x in computed(op.carried))
                and all(
                    op in integer or op in island if op else x in ports for x in inside for op in readers[x]
                )
            ):
                integer.update(island)
    return integer


def _islands(ops: list[Op], producers: dict[Tensor, Op]) -> list[set[Op]]:
    """The connected parts of these ops."""
    island_of: dict[Op | None, set[Op]] = {}
    for op in ops:
        touched = {id(each): each for x in op.inputs if (each := island_of.get(producers.get(x)))}
        largest, *others = sorted(touched.values(), key=len, reverse=True) or [set()]
        joining = {op}.union(*others)
        largest.update(joining)
        island_of.update(dict.fromkeys(joining, largest))
    return list({id(each): each for each in island_of.values()}.values())
