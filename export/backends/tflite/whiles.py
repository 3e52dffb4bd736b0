"""Loops as TFLite has them: a WHILE, with one subgraph for its condition and one for its body.

A subgraph sees only its own inputs. So the loop carries, beside its counter and its states, the sequences
that it fills and all that it reads from outside. The fused LSTM is no alternative: it keeps its state in
the interpreter, so a second call would not give what the first did.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from export.backends.tflite.legalise.broadcasts import spell_out_broadcasts
from export.backends.tflite.sizes import with_constants
from export.backends.tflite.versions import op_version
from export.ir.graph import Graph, Op, Tensor, constant, integers
from export.ir.loops import Scan, has_loops, nested
from export.ir.ops import OPS


@dataclass(eq=False)
class While(Op):
    condition: Graph = field(default_factory=Graph)
    body: Graph = field(default_factory=Graph)


def with_whiles(graph: Graph) -> Graph:
    if not has_loops(graph.ops):
        return graph
    # A body unpacks its own weights, since runtimes are quick only on those that they see to be constant.
    unpacking = {op.output: op for op in graph.ops if op.code == "DEQUANTIZE" and op.data.data is not None}
    graph = replace(graph, ops=list(_spelled_out(nested(graph.ops), unpacking)))
    spell_out_broadcasts(graph)
    graph.drop_unused_ops()
    return graph


def version_of(op: Op) -> int:
    if op.code in OPS:
        return op_version(op)
    return 4 if (op.code, op.output.dtype) == ("DYNAMIC_UPDATE_SLICE", "int16") else 1


def _spelled_out(items: Sequence[Op | Scan], unpacking: dict[Tensor, Op]) -> Iterator[Op]:
    for item in items:
        if isinstance(item, Scan):
            yield from _while(item, unpacking)
        else:
            yield item


def _while(scan: Scan, unpacking: dict[Tensor, Op]) -> Iterator[Op]:
    step, states, ops = scan.step, scan.states, list(_spelled_out(scan.body, unpacking))

    def emit(code: str, inputs: list[Tensor], like: Tensor) -> Tensor:
        ops.append(Op(code, inputs, [replace(like, data=None, sizes=None)]))
        return ops[-1].output

    def copied(x: Tensor, shape: Sequence[int]) -> Tensor:
        return emit("RESHAPE", [x, integers(shape)], replace(x, shape=tuple(shape)))

    initial = [integers(scan.length - 1 if scan.reverse else 0), *(state.initial for state in states)]
    current = [step, *(state.current for state in states)]
    following = [emit("ADD", [step, integers(-1 if scan.reverse else 1)], step)]
    for state in states:  # Each output of a subgraph is a computed tensor of its own.
        is_own = state.next not in following and any(state.next in op.outputs for op in ops)
        following.append(state.next if is_own else copied(state.next, state.next.shape))
    for item, sequence in scan.sequences:
        zero = replace(
            constant(np.zeros([1] * len(sequence.shape)), item.dtype), quantisation=item.quantisation
        )
        initial.append(replace(sequence))
        yield Op("BROADCAST_TO", [zero, integers(sequence.shape)], initial[-1:])
        first_axis = integers([1, *[0] * len(item.shape)])
        operands = [copied(item, (1, *item.shape)), emit("MUL", [step, first_axis], first_axis)]
        current.append(replace(sequence))
        following.append(emit("DYNAMIC_UPDATE_SLICE", [current[-1], *operands], sequence))

    weights = dict.fromkeys(unpacking[x] for op in ops for x in op.inputs if x in unpacking)
    ops = [*weights, *map(with_constants, ops)]
    bounds = [integers(-1), step] if scan.reverse else [step, integers(scan.length)]
    test, inside = Op("LESS", bounds, [Tensor((), "bool")]), {x for op in ops for x in op.outputs}
    read = dict.fromkeys(x for op in (*ops, test) for x in op.inputs if x.data is None)
    outer = [x for x in read if x not in inside and x not in current]
    inputs = _named([*current, *outer], "in")
    yield While(
        "WHILE",
        [*initial, *outer],
        [replace(step), *scan.outputs, *(replace(x, sizes=None) for x in outer)],
        condition=Graph(inputs, _named(test.outputs, "more"), [test]),
        body=Graph(inputs, _named([*following, *outer], "out"), ops),
    )


def _named(tensors: Sequence[Tensor], prefix: str) -> dict[str, Tensor]:
    return {f"{prefix}{place}": x for place, x in enumerate(tensors)}
