"""A graph that a node holds as an attribute, as the lowering of that node sees it."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from export.lowering.arithmetic import compare, select
from export.lowering.value import Value
from qship.arrays import Array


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


def never_zero(divisor: Any) -> Any:
    """A division of whole numbers by zero stops a runtime. Indices need no such care, as they all wrap."""
    if not isinstance(divisor, Value) or divisor.is_float or divisor.tensor.sizes:
        return divisor
    return select(compare("EQUAL", divisor, 0), 1, divisor).typed(divisor.dtype)
