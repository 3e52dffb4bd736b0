"""A graph as text, one op to a line."""

from export.ir.graph import Graph, Op, Tensor

_MOST_VALUES_SHOWN = 8


def format_graph(graph: Graph) -> str:
    """Computed tensors are %0, %1 and so on. A large constant is $0 wherever it is used."""
    names = {tensor: f"%{name}" for name, tensor in graph.inputs.items()}
    computed = (tensor for op in graph.ops for tensor in op.outputs)
    names |= {tensor: f"%{number}" for number, tensor in enumerate(computed)}
    constants: dict[Tensor, int] = {}

    def operand(tensor: Tensor) -> str:
        if tensor.data is None:
            return names.get(tensor, "%?")
        if tensor.data.size <= _MOST_VALUES_SHOWN:
            numbers = ", ".join(
                f"{x:.7g}" if isinstance(x, float) else str(x) for x in tensor.data.ravel().tolist()
            )
            return f"[{numbers}]" if tensor.shape else numbers
        return f"${constants.setdefault(tensor, len(constants))}: {format_type(tensor)}"

    def line(op: Op) -> str:
        results = ", ".join(f"{names[tensor]}: {format_type(tensor)}" for tensor in op.outputs)
        defaults = op.definition.attributes
        options = [f"{name}={value}" for name, value in op.options.items() if value != defaults.get(name)]
        source = f"  # {op.output.source}" if op.output.source else ""
        return f"{results} = {op.code}({', '.join([*map(operand, op.inputs), *options])}){source}"

    return "\n".join(
        [
            *(f"input {names[tensor]}: {format_type(tensor)}" for tensor in graph.inputs.values()),
            *map(line, graph.ops),
            *(f"output {name} = {operand(tensor)}" for name, tensor in graph.outputs.items()),
        ]
    )


def format_type(tensor: Tensor) -> str:
    sizes = ",".join("?" if axis in tensor.open_axes else str(size) for axis, size in enumerate(tensor.shape))
    quantisation = tensor.quantisation
    if quantisation is None:
        return f"{tensor.dtype}[{sizes}]"
    step = (
        f"{quantisation.scale.flat[0]:.3g}"
        if quantisation.scale.size == 1
        else f"by axis {quantisation.axis}"
    )
    return f"{tensor.dtype}[{sizes}]<{step}, {quantisation.zero_point}>"
