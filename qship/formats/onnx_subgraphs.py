"""The graphs within ONNX's branches and loops, which read the values around them without listing them."""

from collections.abc import Callable, Iterator

import onnx
from onnx import GraphProto, NodeProto, helper


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    """Yields the graph, and then those within it at every depth."""
    yield graph
    for node in graph.node:
        for inner in subgraphs_of(node):
            yield from graphs_in(inner)


def nodes_in(graph: GraphProto) -> list[NodeProto]:
    return [node for each in graphs_in(graph) for node in each.node]


def names_defined(graph: GraphProto) -> list[str]:
    given = [*(value.name for value in graph.input), *(tensor.name for tensor in graph.initializer)]
    return [*given, *(name for node in graph.node for name in node.output if name)]


def names_read(node: NodeProto) -> list[str]:
    """Lists the node's inputs, and then what its subgraphs read from around it."""
    captured: dict[str, None] = {}
    for graph in subgraphs_of(node):
        read = [
            *(name for inner in graph.node for name in names_read(inner)),
            *(x.name for x in graph.output),
        ]
        own = {"", *names_defined(graph)}
        captured |= dict.fromkeys(name for name in read if name not in own)
    return [*node.input, *captured]


def rename_values(graph: GraphProto, new_name: Callable[[str], str]) -> None:
    for each in graphs_in(graph):
        for value in (*each.input, *each.output, *each.value_info):
            value.name = new_name(value.name)
        for tensor in each.initializer:
            tensor.name = new_name(tensor.name)
        for node in each.node:
            for names in (node.input, node.output):
                names[:] = [name and new_name(name) for name in names]


def inline_decided_branches(model: onnx.ModelProto) -> None:
    """Replaces each If whose condition is constant by the side that it takes."""
    graph, place = model.graph, 0
    while place < len(graph.node):
        node = graph.node[place]
        if node.op_type != "If" or (is_true := _constant_truth(model, place)) is None:
            place += 1
            continue
        side = helper.get_node_attr_value(node, "then_branch" if is_true else "else_branch")
        own = {name: f"{node.output[0]}/{name}" for name in names_defined(side)}
        rename_values(side, lambda name, own=own: own.get(name, name))  # type: ignore[misc]
        ends = zip(side.output, node.output, strict=True)
        nodes = [*side.node, *(helper.make_node("Identity", [x.name], [name]) for x, name in ends if name)]
        graph.initializer.extend(side.initializer)
        for inner in reversed(nodes):
            graph.node.insert(place + 1, inner)
        del graph.node[place]
    read = {*(name for node in graph.node for name in names_read(node)), *(x.name for x in graph.output)}
    read.update(value.name for value in graph.input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]


def _constant_truth(model: onnx.ModelProto, place: int) -> bool | None:
    graph, condition = model.graph, model.graph.node[place].input[0]
    needed, nodes = {condition}, list[NodeProto]()
    for node in reversed(graph.node[:place]):
        if needed.intersection(filter(None, node.output)):
            needed.update(names_read(node))
            nodes.insert(0, node)
    stored = [tensor for tensor in graph.initializer if tensor.name in needed]
    fed = {value.name for value in graph.input} - {tensor.name for tensor in stored}
    if needed & fed or any(node.domain or node.op_type.startswith(("Random", "Bernoulli")) for node in nodes):
        return None
    from onnx.reference import ReferenceEvaluator

    part = helper.make_graph(nodes, "", [], [onnx.ValueInfoProto(name=condition)], stored)
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    return bool(ReferenceEvaluator(part, opsets=opsets).run(None, {})[0])  # type: ignore[index]
