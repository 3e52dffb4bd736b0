"""`--pin` gives some arguments of `forward` constant values, so that the file takes only the others."""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn

from qship import BadInputError


class Pinned(nn.Module):
    """Its `forward` has the signature of the network's, less the pinned arguments."""

    def __init__(self, network: nn.Module, parameters: list[inspect.Parameter], pins: dict[str, Any]) -> None:
        super().__init__()
        self.qship_inner, self.pins, self.training = network, pins, False
        self.qship_parameters = [each for each in parameters if each.name not in pins]
        self._positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        values = {each.name: x for each, x in zip(self.qship_parameters, args, strict=False)} | kwargs
        # The network may write to its arguments.
        values |= {name: x.clone() if isinstance(x, torch.Tensor) else x for name, x in self.pins.items()}
        leading = []
        for name in self._positional:
            if name not in values:
                break
            leading.append(values.pop(name))
        return self.qship_inner(*leading, **values)


def pinned_modules(
    network: nn.Module, parameters: list[inspect.Parameter], pins: Mapping[str, Any], arch: str
) -> Iterator[Pinned]:
    """Nothing need say whether `forward` wants a tensor or a plain value, so each way is worth a try."""
    named = {
        each.name: each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    if (unknown := pins.keys() - named.keys()) and not takes_any:
        raise BadInputError(
            f"The forward of {arch} has no argument {min(unknown)} to pin.",
            f"It takes: {', '.join(named)}." if named else "Give it named arguments, or use a --wrapper.",
        )
    if named and not named.keys() - pins.keys():
        raise BadInputError(f"Every argument of {arch} is pinned.", "Leave one for the file to take.")
    stated = {name: _wants_tensor(named.get(name)) for name in pins}
    ways = [
        {name: guess if stated[name] is None else stated[name] for name, guess in guesses.items()}
        for guesses in (
            dict.fromkeys(pins, False),
            {name: isinstance(value, list) for name, value in pins.items()},
            dict.fromkeys(pins, True),
        )
    ]
    for place, way in enumerate(ways):
        if way not in ways[:place]:
            values = {name: _as_tensor(value) if way[name] else value for name, value in pins.items()}
            yield Pinned(network, parameters, values)


def _wants_tensor(parameter: inspect.Parameter | None) -> bool | None:
    annotation = str(parameter.annotation) if parameter else ""
    if "Tensor" in annotation:
        return True
    return False if re.search(r"\b(int|float|bool|str)\b", annotation) else None


def _as_tensor(value: Any) -> Any:
    """Text, None and ragged lists stay as they are."""
    try:
        return torch.tensor(value)
    except (TypeError, ValueError, RuntimeError):
        return value
