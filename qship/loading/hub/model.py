"""What a library's loader gives: a module of named tensors, and what its config says of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn

from qship.formats.signature import TensorSpec
from qship.loading.loaded import LoadedModel

TOKENS = "tokens"  # A text's length has this name, as in --dim tokens=1..128.
MOST_TOKENS = 512  # Memory is planned for the longest text, so a longer context must be asked for.


class ByName(nn.Module):
    """A library's `forward` takes many optional arguments. This one takes only the model's inputs."""

    def __init__(self, network: nn.Module, names: Sequence[str], call: Callable[..., Any]) -> None:
        super().__init__()
        self.qship_inner, self._names, self._call = network, names, call
        self.qship_parameters = [
            Parameter(x, Parameter.POSITIONAL_OR_KEYWORD, annotation=Tensor) for x in names
        ]
        self.qship_tokenizer: Any = None  # A wasm folder hands it on.

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        return self._call(self.qship_inner, dict(zip(self._names, inputs, strict=False)) | named)


@dataclass
class HubModel:
    network: nn.Module
    call: Callable[[Any, dict[str, Tensor]], Any]  # It runs the network on its inputs by name.
    inputs: list[TensorSpec] = field(default_factory=list)  # The length of a text is None.
    tokenizer: Any = None
    most_tokens: int = MOST_TOKENS
    feature_extractor: Any = None  # It turns sound into inputs.
    pixel_mean: tuple[float, ...] | None = None
    pixel_std: tuple[float, ...] | None = None
    labels: tuple[str, ...] = ()
    sample_rate: int | None = None  # Only a model that takes sound as it is recorded has one.
    remarks: list[str] = field(default_factory=list)
    missing: dict[str, Tensor] = field(default_factory=dict)  # The model's files lack these weights.

    def take_text(self, tokenizer: Any, names: Sequence[str], *limits: int | None) -> None:
        self.tokenizer, self.most_tokens = tokenizer, min(filter(None, (MOST_TOKENS, *limits)))
        self.inputs += [TensorSpec(name, (1, None), "int64") for name in names]

    def prepare_inside(self, name: str, step: Callable[[Tensor], Tensor], remark: str) -> None:
        """A step of the preprocessor that a file cannot record for its callers becomes part of the model."""
        call = self.call
        self.call = lambda network, inputs: call(network, inputs | {name: step(inputs[name])})
        self.remarks.append(remark)

    @torch.no_grad()
    def try_out(self) -> dict[str, Tensor]:
        specs = [replace(spec, shape=tuple(size or 4 for size in spec.shape)) for spec in self.inputs]
        ones = {spec.name: torch.ones(spec.unit_shape, dtype=getattr(torch, spec.dtype)) for spec in specs}
        return self.call(self.network.eval(), ones)

    def loaded(self) -> LoadedModel:
        module = ByName(self.network, [spec.name for spec in self.inputs], self.call)
        module.qship_tokenizer = getattr(self.tokenizer, "backend_tokenizer", None)
        return LoadedModel(module, type(self.network).__name__, tuple(self.inputs), fixes_inputs=True)
