"""--only-outputs wraps a network so that it returns less. The exporter then drops the work for the rest."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from qship.formats.chosen_outputs import require_outputs
from qship.loading.arguments import parameters_of
from qship.loading.outputs import named_outputs


class ChosenOutputs(nn.Module):
    def __init__(self, network: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.qship_inner, self.names, self.training = network, tuple(dict.fromkeys(names)), False
        self.qship_parameters = parameters_of(network)

    def forward(self, *inputs: Any, **named: Any) -> dict[str, Tensor]:
        result = self.qship_inner(*inputs, **named)
        # What is dropped need not be a tensor.
        if isinstance(result, Mapping) and all(name in result for name in self.names):
            return named_outputs({name: result[name] for name in self.names})
        outputs = named_outputs(result)
        require_outputs(self.names, list(outputs))
        return {name: outputs[name] for name in self.names}
