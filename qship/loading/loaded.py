"""A loaded model is a module with its weights, and whatever its file says about its inputs."""

from dataclasses import dataclass

from torch import Tensor, nn

from qship.formats.signature import TensorSpec

InputRanges = tuple[tuple[float, float] | None, ...]


@dataclass(frozen=True)
class LoadedModel:
    module: nn.Module
    kind: str
    inputs: tuple[TensorSpec, ...] = ()
    ranges: InputRanges = ()
    fixes_inputs: bool = False  # Otherwise they are only an example.
    is_agent: bool = False


def spec_of(name: str, tensor: Tensor) -> TensorSpec:
    return TensorSpec(name, tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
