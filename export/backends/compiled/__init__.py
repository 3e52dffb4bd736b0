"""The compiler behind standalone C and WebAssembly: from a graph to a program of loops and kernels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from export.backends.compiled import ops as _rules  # noqa: F401  Importing them fills the tables.
from export.backends.compiled.branches import sink_into_branches
from export.backends.compiled.builder import QUANTISED_RULES, RULES, Builder
from export.backends.compiled.composites import with_composites
from export.backends.compiled.fusion import fuse, same_scale
from export.backends.compiled.machine import Machine
from export.backends.compiled.ops.quantised import dequantised, quantised
from export.backends.compiled.program import Program
from export.backends.compiled.scans import looping
from export.backends.compiled.syntax import C_TYPES
from export.backends.compiled.values import (
    LARGEST_BUFFER,
    Buffer,
    CannotCompileError,
    Expression,
    Value,
    View,
    allocate,
    require,
    whole,
)
from export.ir.graph import Graph, Op, Tensor
from export.ir.loops import Scan, nested
from export.ir.ops import Trait
from export.ir.sizes import FixedSizeError, VaryingSizeError, largest, varying_axis
from export.ir.variants import Variants, separated
from qship import BadInputError

# What NumPy and Python raise when a file's operands make no sense for its op.
_NONSENSE = (ValueError, IndexError, TypeError, ArithmeticError)
_IGNORE_SCALES = ("QUANTIZE", "DEQUANTIZE", "CAST", "ARG_MAX", "ARG_MIN", "SHAPE", "ZEROS_LIKE")


@np.errstate(all="ignore")  # The rules refuse what overflows.
def compile_graph(graph: Graph, machine: Machine, name: str, borrows_weights: bool = False) -> Program:
    """Whatever cannot be compiled is listed in one error."""
    graph = separated(graph)
    builder, gaps = Builder(graph, machine, borrows_weights), Counter[str]()
    _require_room(graph, name)
    inputs = [_fresh(builder, tensor) for tensor in graph.inputs.values()]
    for buffer in inputs:
        buffer.role = "input"
    if isinstance(graph, Variants):
        outputs = _compile_variants(builder, graph, inputs, gaps)
    else:
        _compile_all(builder, nested(graph.ops), gaps)
        outputs = [_output(builder, tensor) for tensor in graph.outputs.values()]
    if gaps:
        lines = "".join(f"\n  {gap} (x{count})" if count > 1 else f"\n  {gap}" for gap, count in gaps.items())
        raise BadInputError(
            f"{name} has ops that do not compile:{lines}",
            "Export it again without them, or run it on LiteRT.",
        )
    program = Program(inputs, outputs, builder.steps, alignment=machine.alignment)
    program.drop_unused_steps()
    if machine.unpacks_on_loading:
        program.hoist_constant_steps()
    sink_into_branches(program)
    return program


def _compile_all(builder: Builder, items: Sequence[Op | Scan], gaps: Counter[str]) -> None:
    for op in fuse(with_composites(items, builder.readers), builder.producers, builder.readers):
        if isinstance(op, Scan):
            with looping(builder, op):
                _compile_all(builder, op.body, gaps)
            continue
        try:
            with builder.labelling(op):
                for tensor, value in zip(op.outputs, _compile(builder, op), strict=True):
                    builder.define(tensor, value)
        except VaryingSizeError as error:
            where = f", in {op.output.source}" if op.output.source else ""
            axis = varying_axis(error.size, (x.shape for x in op.inputs))
            raise FixedSizeError.of([f"{op.code} with {axis}{where}"]) from error
        except (CannotCompileError, *_NONSENSE) as error:
            why = error if isinstance(error, CannotCompileError) else f"operands that do not fit ({error})"
            gaps[f"{op.code} with {why}"] += 1
            for tensor in op.outputs:
                _fresh(builder, tensor)


def _compile_variants(
    builder: Builder, variants: Variants, inputs: list[Buffer], gaps: Counter[str]
) -> list[Buffer]:
    """Each variant uses the start of arrays that have room for the largest."""
    outputs = [Buffer(x.dtype, largest(x.size), "output") for x in variants.outputs.values()]
    for buffer in inputs:
        buffer.count = largest(buffer.count)
    for applies, graph in variants.cases:
        with builder.block(applies, [*inputs, *outputs]):
            for buffer, tensor in zip(inputs, graph.inputs.values(), strict=True):
                builder.define(tensor, whole(buffer, tensor.shape))
            _compile_all(builder, nested(graph.ops), gaps)
            for buffer, tensor in zip(outputs, graph.outputs.values(), strict=True):
                builder.store(whole(buffer, tensor.shape), builder.read(tensor))
    return outputs


def _require_room(graph: Graph, name: str) -> None:
    ops = with_composites(graph.ops, graph.readers())  # The scores within attention are never stored whole.
    for tensor in (*graph.inputs.values(), *(x for op in ops for x in op.outputs)):
        if (
            tensor.dtype in C_TYPES
            and (size := largest(tensor.size) * np.dtype(tensor.dtype).itemsize) > LARGEST_BUFFER
        ):
            raise BadInputError(
                f"{name} has a tensor of {size:,} bytes, and compiled code allows {LARGEST_BUFFER:,}.",
                "Lower the bounds in --dim." if graph.dims else "Use smaller inputs.",
            )


def _fresh(builder: Builder, tensor: Tensor) -> Buffer:
    view = allocate(tensor.dtype, *tensor.shape)
    builder.define(tensor, view)
    return view.buffer


def _output(builder: Builder, tensor: Tensor) -> Buffer:
    """Where possible, the last step writes straight into the caller's array."""
    value = builder.read(tensor)
    if not (isinstance(value, View) and value.is_whole and value.buffer.role == "arena"):
        with builder.labelling(builder.producers.get(tensor)):
            builder.store(target := allocate(tensor.dtype, *tensor.shape), value)
        value = target
    value.buffer.role = "output"
    return value.buffer


def _compile(builder: Builder, op: Op) -> Sequence[Value]:
    for tensor in (*op.inputs, *op.outputs):
        require(tensor.dtype in (*C_TYPES, "int4"), f"{tensor.dtype} values")
    tensors = [*op.carried, *op.outputs]
    keeps_scale = op.has(Trait.MOVES | Trait.SELECTS) and all(same_scale(x, op.output) for x in tensors)
    if keeps_scale or op.code in _IGNORE_SCALES or not any(x.quantisation for x in tensors):
        result = RULES[op.code](builder, op)
    elif op.code not in QUANTISED_RULES or (result := QUANTISED_RULES[op.code](builder, op)) is None:
        return _in_float(builder, op)
    assert result
    return [result] if isinstance(result, View | Expression) else result


def _in_float(builder: Builder, op: Op) -> list[Value]:
    def as_float(tensor: Tensor) -> Tensor:
        return Tensor(tensor.shape, "float32") if tensor.quantisation else tensor

    real = replace(op, inputs=list(map(as_float, op.inputs)), outputs=list(map(as_float, op.outputs)))
    for tensor, twin in zip(op.inputs, real.inputs, strict=True):
        if twin is not tensor:
            builder.define(twin, dequantised(builder.read(tensor), tensor))
    pairs = zip(_compile(builder, real), op.outputs, strict=True)
    return [quantised(value, tensor) if tensor.quantisation else value for value, tensor in pairs]
