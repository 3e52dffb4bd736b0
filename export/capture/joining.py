"""This joins the ONNX graphs of a network's routes into one, with an If for each branch.

Each graph runs from the inputs to the outputs. What two have in common before a branch is found by equal
inputs, and what follows it by equal ops, since `f(a) if c else f(b)` is `f(a if c else b)`.
"""

import functools
import hashlib
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from export.capture.findings import Fork, Route
from qship.formats.onnx_file import value_spec
from qship.formats.onnx_subgraphs import graphs_in, names_defined, names_read, rename_values, subgraphs_of
from qship.formats.signature import Signature

_CHOICE = b"choice"  # Such a node takes a condition and two values.
_SMALL_CONSTANT = 256  # Up to this many values stay beside their readers, where shapes and axes are expected.


class _Value(NamedTuple):
    node: "_Node"
    place: int = 0


@dataclass(frozen=True, eq=False)
class _Node:
    """Equal computations are one object. A set of nodes is an int, with the `bit` of each."""

    kind: bytes  # Nodes that share it differ only in their inputs.
    content: NodeProto | TensorProto | str | None  # A string names an input, and is empty for none.
    inputs: tuple[_Value, ...]
    bit: int
    sources: int  # It is computed from these.
    needs: int  # These are computed whichever way it goes, and it is among them.
    varies: bool  # It follows from the inputs' values, and not from shapes or weights alone.


def joined(forks: Fork | Route, signature: Signature, trace: Callable[[Route], ModelProto]) -> ModelProto:
    """`trace` gives a route's model, whose last outputs are its conditions."""
    nodes, count, models = _Nodes(), len(signature.outputs), list[ModelProto]()

    def outputs_of(tree: Fork | Route, depth: int) -> list[_Value]:
        if isinstance(tree, Route):
            model = trace(tree)
            models[:] = [_without_content(model, count)]
            return nodes.read(model, signature)
        ones, others = outputs_of(tree.if_true, depth + 1), outputs_of(tree.if_false, depth + 1)
        conditions = ones[count : count + depth + 1]
        return [*nodes.choose(conditions[-1], ones[:count], others[:count]), *conditions[:-1]]

    outputs = outputs_of(forks, 0)
    (model,) = models
    writer = _Writer(nodes, model.graph)
    writer.write(model.graph, outputs, {}, [value.name for value in model.graph.output])
    return model


def _without_content(model: ModelProto, outputs: int) -> ModelProto:
    graph = helper.make_graph([], model.graph.name, model.graph.input, model.graph.output[:outputs])
    kept = {field.name: value for field, value in model.ListFields() if field.name != "graph"}
    return ModelProto(graph=graph, **kept)


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


class _Nodes:
    def __init__(self) -> None:
        self.known: dict[tuple[bytes, tuple[_Value, ...]], _Node] = {}  # Each comes after its inputs.
        self.types: dict[_Value, onnx.TypeProto] = {}  # They are known only where the whole shape is.

    def node(self, kind: bytes, content: NodeProto | TensorProto | str | None, *inputs: _Value) -> _Node:
        if (kind, inputs) not in self.known:
            bit, needs = 1 << len(self.known), [x.node.needs for x in inputs]
            if kind == _CHOICE:
                needs = [needs[0], needs[1] & needs[2]]
            reads_shape = isinstance(content, NodeProto) and content.op_type in ("Shape", "Size")
            varies = bool(content) if isinstance(content, str) else any(x.node.varies for x in inputs)
            sources = _union(x.node.sources | x.node.bit for x in inputs)
            self.known[kind, inputs] = _Node(
                kind, content, inputs, bit, sources, bit | _union(needs), varies and not reads_shape
            )
        return self.known[kind, inputs]

    def read(self, model: ModelProto, signature: Signature) -> list[_Value]:
        """Adds the model's nodes, and gives its outputs."""
        for value, spec in zip(model.graph.input, signature.inputs, strict=True):
            value.type.CopyFrom(
                helper.make_tensor_type_proto(value.type.tensor_type.elem_type, spec.unit_shape)
            )
        outputs = [value.name for value in model.graph.output]
        del model.graph.output[:]
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        values = {
            name: _Value(self.node(name.encode() + b"\0", name))
            for name in ("", *(x.name for x in graph.input))
        }
        values |= {tensor.name: self._constant(tensor) for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Identity":
                values[node.output[0]] = values[node.input[0]]
            elif node.op_type == "Constant" and node.attribute[0].name == "value":
                values[node.output[0]] = self._constant(node.attribute[0].t)
            else:
                made = self.node(*_template(node), *(values[name] for name in names_read(node)))
                values |= {name: _Value(made, place) for place, name in enumerate(node.output) if name}
        for value in (*graph.input, *graph.value_info):
            if value.type.tensor_type.HasField("shape") and None not in value_spec(value).shape:
                self.types[values[value.name]] = onnx.TypeProto(tensor_type=value.type.tensor_type)
        return [values[name] for name in outputs]

    def _constant(self, tensor: TensorProto) -> _Value:
        own = TensorProto()  # A part of a model would keep all of it alive.
        own.CopyFrom(tensor)
        own.ClearField("name")
        return _Value(self.node(hashlib.sha256(own.SerializeToString()).digest(), own))

    def choose(self, condition: _Value, ones: list[_Value], others: list[_Value]) -> list[_Value]:
        """Gives `ones if condition else others`, with the choices made as early as they can be."""
        in_one, in_other = (_union(x.node.sources | x.node.bit for x in side) for side in (ones, others))

        def are_alike(a: _Value, b: _Value) -> bool:
            is_shared = a.node.bit & in_other or b.node.bit & in_one
            return (a.node.kind, a.place) == (b.node.kind, b.place) and not is_shared

        pairs, pending = {}, list(zip(ones, others, strict=True))
        while pending:
            if (pair := pending.pop()) not in pairs:
                pairs[pair] = (
                    list(zip(*(x.node.inputs for x in pair), strict=True)) if are_alike(*pair) else []
                )
                pending += pairs[pair]
        chosen: dict[tuple[_Value, _Value], _Value] = {}
        for a, b in sorted(pairs, key=lambda pair: pair[0].node.bit):
            fits = a in self.types and self.types[a] == self.types.get(b)
            if a == b:
                chosen[a, b] = a
            elif pairs[a, b] and all(pair in chosen for pair in pairs[a, b]):
                inputs = (chosen[pair] for pair in pairs[a, b])
                chosen[a, b] = _Value(self.node(a.node.kind, a.node.content, *inputs), a.place)
            elif fits and a.node.varies and b.node.varies:
                chosen[a, b] = _Value(self.node(_CHOICE, None, condition, a, b))
            if fits and (a, b) in chosen:
                self.types[chosen[a, b]] = self.types[a]
        return [
            chosen.get(pair) or _Value(self.node(_CHOICE, None, condition, *pair))
            for pair in zip(ones, others, strict=True)
        ]


def _template(node: NodeProto) -> tuple[bytes, NodeProto]:
    """Gives a node's kind, and a copy. In its subgraphs, what it reads is @0, @1 and so on."""
    copy = helper.make_node(node.op_type, [""] * len(node.input), [""] * len(node.output), domain=node.domain)
    copy.attribute.extend(node.attribute)
    names = {name: f"@{place}" for place, name in enumerate(names_read(node))}
    for inner in subgraphs_of(copy):
        own = [name for graph in graphs_in(inner) for name in names_defined(graph)]
        names |= {name: f".{len(names) + place}" for place, name in enumerate(own)}
        for graph in graphs_in(inner):
            graph.name = "side"
            graph.ClearField("value_info")
            for each in graph.node:
                each.ClearField("name")
        rename_values(inner, names.__getitem__)
    kind = hashlib.sha256(copy.SerializeToString()).digest()
    copy.name = node.name
    return kind, copy


class _Writer:
    """A node that only one side needs is written within that side."""

    def __init__(self, nodes: _Nodes, main: GraphProto) -> None:
        self._nodes, self._main, self._uses = nodes, main, Counter[str]()
        self._weights: dict[_Node, str] = {}

    def write(
        self, graph: GraphProto, outputs: Sequence[_Value], outer: dict[_Value, str], names: Sequence[str]
    ) -> None:
        known, needs = dict(outer), _union(x.node.needs for x in outputs)
        pending = [
            node
            for node in self._nodes.known.values()
            if node.bit & needs
            and not isinstance(node.content, str | TensorProto)
            and _Value(node) not in known
        ]
        while pending:
            left, choices = _union(node.bit for node in pending), []
            for node in pending:
                if not node.sources & left and node.kind == _CHOICE:
                    choices.append(node)
                elif not node.sources & left:
                    self._add_node(graph, node, known)
                    left ^= node.bit
            if choices:  # Those on one condition share their sides.
                self._add_if(
                    graph, [node for node in choices if node.inputs[0] == choices[0].inputs[0]], known
                )
            pending = [node for node in pending if _Value(node) not in known]
        for value, name in zip(outputs, names, strict=True):
            source = self._name(graph, value, known)
            graph.node.append(helper.make_node("Identity", [source], [name], self._fresh("/Identity")))

    def _fresh(self, name: str) -> str:
        self._uses[name] += 1
        return f"{name}.{self._uses[name]}"

    def _name(self, graph: GraphProto, value: _Value, known: dict[_Value, str]) -> str:
        content = value.node.content
        if not isinstance(content, TensorProto):
            return content if isinstance(content, str) else known[value]
        if math.prod(content.dims) <= _SMALL_CONSTANT:
            name = self._fresh("/Constant")
            graph.node.append(helper.make_node("Constant", [], [name], name, value=content))
            return name
        if value.node not in self._weights:
            self._main.initializer.append(content)
            self._weights[value.node] = self._main.initializer[-1].name = self._fresh("/weights")
        return self._weights[value.node]

    def _add_node(self, graph: GraphProto, node: _Node, known: dict[_Value, str]) -> None:
        assert isinstance(node.content, NodeProto)
        inputs = [self._name(graph, x, known) for x in node.inputs]
        graph.node.append(node.content)
        added = graph.node[-1]
        added.name, added.input[:] = self._fresh(added.name), inputs[: len(added.input)]
        added.output[:] = [f"{added.name}:{place}" for place in range(len(added.output))]
        known |= {_Value(node, place): name for place, name in enumerate(added.output)}
        for inner in subgraphs_of(added):
            rename_values(inner, lambda name: inputs[int(name[1:])] if name[0] == "@" else added.name + name)

    def _add_if(self, graph: GraphProto, choices: list[_Node], known: dict[_Value, str]) -> None:
        name, sides = self._fresh("/If"), {}
        for place, side in enumerate(("then_branch", "else_branch"), 1):
            outputs = [onnx.ValueInfoProto(name=self._fresh(f"/{side}")) for _ in choices]
            sides[side] = helper.make_graph([], side, [], outputs)
            self.write(
                sides[side], [node.inputs[place] for node in choices], known, [x.name for x in outputs]
            )
        results = {_Value(node): f"{name}:{place}" for place, node in enumerate(choices)}
        condition = self._name(graph, choices[0].inputs[0], known)
        graph.node.append(helper.make_node("If", [condition], list(results.values()), name, **sides))
        known |= results
