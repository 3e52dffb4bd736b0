"""A compiled model's dimensions: how its function takes and checks them, and how its manifest has them."""

from collections.abc import Sequence
from typing import Any

from export.backends.compiled.program import Program
from export.backends.compiled.render import Renderer
from export.backends.compiled.syntax import c_words
from export.ir.graph import Graph
from export.ir.sizes import Size, is_exhaustive, largest, names_in
from qship.dimensions import Dimension


class Sizing:
    def __init__(self, graph: Graph) -> None:
        """The dimensions are in the order in which the inputs first have them."""
        names = (name for x in graph.inputs.values() for size in x.shape for name in names_in(size))
        self.dims = {name: Dimension.of(name, graph.dims[name]).sizes for name in names}
        self.words = {name: f"dim_{x}" for name, x in zip(self.dims, c_words(list(self.dims)), strict=True)}
        self.shapes = [x.shape for x in (*graph.inputs.values(), *graph.outputs.values())]
        self.declarations = [f"int32_t {word}" for word in self.words.values()]
        self.result = "int" if self.dims else "void"

    def checks(self) -> str:
        return "".join(
            f"  if ({_refusal(self.words[name], x)}) return -1;\n" for name, x in self.dims.items()
        )

    def body(self, renderer: Renderer, program: Program) -> str:
        """Gives the statements of the function that runs the program."""
        steps = renderer.statements(program.steps)
        if not self.dims:
            return steps
        # Where there are too many choices to try them all, a buffer's largest size is not proved.
        counts = dict.fromkeys(buffer.count for step in program.steps for buffer in step.writes)
        guards = "".join(
            f"  if ({renderer.sizes.text(count)} > {largest(count)}) return -1;\n"
            for count in counts
            if not is_exhaustive(count)
        )
        return f"{self.checks()}{renderer.sizes.definitions}{guards}{steps}  return 0;\n"

    def record(self) -> dict[str, Any]:
        """Gives the manifest's entries, as `qship.formats.compiled.Dimensions` reads them."""
        if not self.dims:
            return {}
        formulas: list[list[object]] = []
        places: dict[int, int] = {}

        def entry(size: int) -> object:
            if not isinstance(size, Size):
                return size
            if size.operator == "dim":
                return [list(self.dims).index(size.operands[0])]
            if size not in places:
                formulas.append([size.operator, *map(entry, size.operands)])
                places[size] = len(self.dims) + len(formulas) - 1
            return [places[size]]

        dims = [
            {"name": name, "min": x[0], "max": x[-1]}
            | ({"step": x.step} if isinstance(x, range) else {"sizes": x})
            for name, x in self.dims.items()
        ]
        return {
            "dims": dims,
            "shapes": [list(map(entry, shape)) for shape in self.shapes],
            "formulas": formulas,
        }


def _refusal(word: str, sizes: Sequence[int]) -> str:
    if not isinstance(sizes, range):
        return " && ".join(f"{word} != {size}" for size in sizes)
    bounds = f"{word} < {sizes[0]} || {word} > {sizes[-1]}"
    return bounds if sizes.step == 1 else f"{bounds} || ({word} - {sizes[0]}) % {sizes.step} != 0"
