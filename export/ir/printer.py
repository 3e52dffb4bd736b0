"""A graph as text, one op to a line."""

from collections.abc import Callable, Iterator, Sequence

from export.ir.graph import Graph, Op, Tensor
from export.ir.loops import Scan, nested

Observer = Callable[[str, Graph], None]  # It is told the name of each stage, and the graph that came of it.
_MOST_VALUES_SHOWN = 8


def ignore(stage: str, graph: Graph) -> None:
    """Observes nothing."""


class GraphDump:
    """Prints the graph after each stage, but not again while it reads the same."""

    def __init__(self) -> None:
        self._last = ""

    def __call__(self, stage: str, graph: Graph) -> None:
        text = format_graph(graph)
        print(
            f"== after {stage}: no change" if text == self._last else f"== after {stage}\n{text}\n",
            flush=True,
        )
        self._last = text


def format_graph(graph: Graph) -> str:
    """Computed tensors are %0, %1 and so on. A large constant is $0 wherever it is used."""
    names = {tensor: f"%{name}" for name, tensor in graph.inputs.items()}
    computed = (tensor for op in graph.ops for tensor in op.outputs)
    names |= {tensor: f"%{number}" for number, tensor in enumerate(computed)}
    constants: dict[Tensor, int] = {}

    def operand(tensor: Tensor) -> str:
        if tensor.sizes:
            return str(list(tensor.sizes))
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

    def lines(items: Sequence[Op | Scan]) -> Iterator[str]:
        for item in items:
            if isinstance(item, Scan):
                yield line(item.begin)
                yield from (f"  {text}" for text in lines(item.body))
                yield line(item.end)
            else:
                yield line(item)

    return "\n".join(
        [
            *(f"input {names[tensor]}: {format_type(tensor)}" for tensor in graph.inputs.values()),
            *lines(nested(graph.ops)),
            *(f"output {name} = {operand(tensor)}" for name, tensor in graph.outputs.items()),
        ]
    )


def format_type(tensor: Tensor) -> str:
    sizes = ",".join(map(str, tensor.shape))
    quantisation = tensor.quantisation
    if quantisation is None:
        return f"{tensor.dtype}[{sizes}]"
    step = (
        f"{quantisation.scale.flat[0]:.3g}"
        if quantisation.scale.size == 1
        else f"by axis {quantisation.axis}"
    )
    return f"{tensor.dtype}[{sizes}]<{step}, {quantisation.zero_point}>"
