"""A file's flat inputs become the arguments of `forward`, some of which may be dicts or tuples."""

import dataclasses
import inspect
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

Route = tuple[str | int, ...]  # It holds an argument's name, then the keys that lead to one tensor.

_MOST_GROUPINGS = 64


@dataclass(frozen=True)
class Arguments:
    names: list[str]  # It is empty for `*args`.
    required: int
    annotations: dict[str, Any]

    @classmethod
    def of(cls, module: nn.Module) -> "Arguments":
        parameters = parameters_of(module)
        if any(each.kind is each.VAR_POSITIONAL for each in parameters):
            return cls([], 0, {})
        named = [x for x in parameters if x.kind is not x.VAR_KEYWORD]
        named = [
            x for x in named if x.kind is not x.KEYWORD_ONLY or x.default is x.empty or x.default is None
        ]
        required = max((at + 1 for at, x in enumerate(named) if x.default is x.empty), default=0)
        return cls([x.name for x in named], required, {x.name: x.annotation for x in named})

    def route_of(self, name: str) -> Route | None:
        """Parse a name such as `x`, `observation.image`, `state_0` or `state[0]`."""
        for argument in sorted(self.names, key=len, reverse=True):
            if match := re.fullmatch(rf"{re.escape(argument)}(?:[._/\[](.+?)\]?)?", name):
                keys = re.split(r"[./]|\]\[|(?<=\d)_(?=\d+$)", match[1]) if match[1] else []
                return (argument, *(int(key) if key.isdecimal() else key for key in keys))
        return None

    def groupings(self, names: Sequence[str]) -> Iterator[list[Route]]:
        """Yield each way to read inputs of these names as dicts and tuples, likeliest first."""
        routes = list(map(self.route_of, names))
        yield from itertools.islice(self._completed(names, routes), _MOST_GROUPINGS)
        # `x_min` may be a key of some dict, and no part of the argument `x`.
        if any(route and len(route) > 1 for route in routes):
            plain = [None if len(route or ()) > 1 else route for route in routes]
            yield from itertools.islice(self._completed(names, plain), _MOST_GROUPINGS)

    def _completed(self, names: Sequence[str], routes: list[Route | None]) -> Iterator[list[Route]]:
        taken = {route[0] for route in routes if route}
        free = [name for name in self.names if name not in taken]
        loose = [name for name, route in zip(names, routes, strict=True) if not route]
        fewest = sum(name in free for name in self.names[: self.required])
        for count in range(fewest, min(len(free), len(loose)) + 1):
            for way in self._shared_out(loose, free[:count]):
                rest = iter(way)
                yield [route or next(rest) for route in routes]

    def _shared_out(self, names: list[str], arguments: list[str]) -> Iterator[list[Route]]:
        if not names and not arguments:
            yield []
        if not names or not arguments:
            return
        first = arguments[0]
        for size in range(1, len(names) - len(arguments) + 2):
            in_order: list[Route] = [(first, index) for index in range(size)] if size > 1 else [(first,)]
            # An empty key is learnt from `forward`.
            by_key: list[Route] = [(first, name if is_chosen(name) else "") for name in names[:size]]
            ways = (
                (by_key, in_order) if size > 1 and all(map(is_chosen, names[:size])) else (in_order, by_key)
            )
            for rest in self._shared_out(names[size:], arguments[1:]):
                yield from (way + rest for way in ways)


def parameters_of(module: nn.Module) -> list[inspect.Parameter]:
    if hasattr(module, "qship_parameters"):  # A wrapper of ours passes its arguments on.
        return cast(list[inspect.Parameter], module.qship_parameters)
    if not isinstance(module, torch.jit.ScriptModule):
        return list(inspect.signature(module.forward).parameters.values())
    return [
        inspect.Parameter(
            x.name.split(".")[0],
            inspect.Parameter.KEYWORD_ONLY if x.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=None if x.has_default_value() else inspect.Parameter.empty,
            annotation=str(x.type),
        )
        for x in module.forward.schema.arguments[1:]  # type: ignore[attr-defined]
    ]


def is_chosen(name: str) -> bool:
    """Tell whether the user gave that name, rather than NumPy or a place on the command line."""
    return not re.fullmatch(r"(arr_\d+)?", name)


class Regrouped(nn.Module):
    def __init__(self, network: nn.Module, arguments: Arguments, routes: Sequence[Route]) -> None:
        super().__init__()
        self.qship_inner, self.arguments, self.routes, self.training = network, arguments, list(routes), False

    def forward(self, *inputs: Tensor) -> Any:
        values: dict[Any, Any] = {}
        for index, (route, tensor) in enumerate(zip(self.routes, inputs, strict=True)):
            if route[-1] == "":
                values.setdefault(route[0], _Learning(self.routes)).waiting.append((index, tensor))
                continue
            parent = values
            for key in route[:-1]:
                parent = parent.setdefault(key, {})
            parent[route[-1]] = tensor
        keywords = {
            name: _built(value, self.arguments.annotations.get(name)) for name, value in values.items()
        }
        leading = [
            keywords.pop(name)
            for name in list(itertools.takewhile(keywords.__contains__, self.arguments.names))
        ]
        return self.qship_inner(*leading, **keywords)


class _Learning(dict[str, Tensor]):
    """Gives the next unnamed input to each new key that `forward` asks for, and notes it in its route."""

    def __init__(self, routes: list[Route]) -> None:
        self.routes, self.waiting = routes, list[tuple[int, Tensor]]()

    def __missing__(self, key: object) -> Tensor:
        if not (isinstance(key, str) and self.waiting):
            raise KeyError(key)
        index, self[key] = self.waiting.pop(0)
        self.routes[index] = self.routes[index][0], key
        return self[key]


def _built(value: Any, kind: Any = None) -> Any:
    if type(value) is not dict:
        return value
    is_record = isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))
    if value.keys() == set(range(len(value))):
        items = [_built(value[index]) for index in range(len(value))]
        return kind(*items) if is_record else tuple(items)
    fields = {key: _built(item) for key, item in value.items()}
    return kind(**fields) if is_record else fields
