"""A file that holds the network's code, or describes it, as well as its weights."""

from dataclasses import dataclass

from torch import Tensor, nn

from qship.signature import TensorSpec

InputRanges = tuple[tuple[float, float] | None, ...]


@dataclass(frozen=True)
class Program:
    module: nn.Module
    kind: str
    inputs: tuple[TensorSpec, ...] = ()
    ranges: InputRanges = ()
    fixes_inputs: bool = False  # Otherwise they are only an example.
    is_agent: bool = False


def spec_of(name: str, tensor: Tensor) -> TensorSpec:
    return TensorSpec(name, tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
