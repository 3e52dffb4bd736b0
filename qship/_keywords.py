"""The keyword arguments that say how to read a model, shared by all public functions."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict


class ModelKeywords(TypedDict, total=False):
    arch: str | None
    arch_args: Mapping[str, Any] | Sequence[Any] | None
    key: str | None
    input_shapes: Sequence[Sequence[int]]
    input_types: Sequence[str]
    trust_pickle: bool
    planes: Sequence[str]
    top_row_first: bool
    q_output: str | None
    wrapper: str | None
