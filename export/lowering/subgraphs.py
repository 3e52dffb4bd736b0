"""A graph that a node holds as an attribute, as the lowering of that node sees it."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

import onnx

from export.lowering.arithmetic import compare, select
from export.lowering.folding import attributes_of
from export.lowering.value import Value
from qship.arrays import Array

_WHOLE_TYPES = [number for name, number in onnx.TensorProto.DataType.items() if "INT" in name]


class Subgraph(Protocol):
    @property
    def output_count(self) -> int: ...

    @property
    def speculative(self) -> "Subgraph":
        """This one is also run where the model would not run it, so no values may stop it."""

    def __call__(self, *inputs: Any) -> list[Any]:
        """Lowers it for these inputs, and gives its outputs."""

    def folded(self, inputs: Sequence[Array | None], wanted: Collection[int]) -> list[Array | None]:
        """Gives the wanted outputs that these constants decide. None stands for what is unknown."""


def safe_operands(node: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
    """A runtime stops at a whole number that is divided by zero, and at an index that was cast from NaN.

    Other indices need no care, since each is wrapped into its range.
    """
    x = inputs[-1] if inputs else None
    if not isinstance(x, Value) or x.tensor.sizes:
        return inputs
    if node.op_type in ("Div", "Mod") and not x.is_float:
        return [inputs[0], select(compare("EQUAL", x, 0), 1, x).typed(x.dtype)]
    if node.op_type == "Cast" and x.is_float and attributes_of(node)["to"] in _WHOLE_TYPES:
        return [select(compare("EQUAL", x, x), x, 0.0)]
    return inputs
