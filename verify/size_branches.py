"""Finding the sizes at which `forward` takes another way in Python, in the worker.

A trace keeps only the way that it took. So the network runs on tensors with symbolic sizes and no data, and
each condition that it asks of them is tried on the allowed sizes. A size that fails one is explored in turn.
"""

import logging
import math
import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, product
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from qship import BadInputError
from qship.dimensions import Dimension, Sizes
from qship.loading.conversions import Conversions, converting
from qship.loading.network import Network
from qship.loading.operands import name_of
from qship.loading.snapshot import Snapshot
from qship.terminal.console import silenced_output

_MOST_RUNS, _MOST_FOUND, _MOST_CHOICES = 8, 32, 2**19
_SYMBOLIC: Conversions = {
    "int": torch.sym_int,
    "float": torch.sym_float,
    "sqrt": torch.sym_sqrt,
    "log": lambda x: torch._sym_log2(x) * math.log(2),  # type: ignore[attr-defined]
}


def branching_sizes(network: Network, reads_values: bool) -> list[Sizes]:
    """Give one choice of sizes for each way through `forward` but the usual one."""
    dims = network.signature.dims
    found: list[Sizes] = [{name: each.usual for name, each in dims.items()}]
    tried: set[tuple[str, ...]] = set()
    for sizes in islice(found, _MOST_RUNS):  # The list grows.
        for truth in (False, True) if reads_values else (False,):
            conditions = _conditions(network, sizes, truth)
            for count, condition in enumerate(conditions[:_MOST_FOUND]):
                way = (*conditions[:count], f"not ({condition})")
                if way not in tried and (other := _first_that_meets(way, dims)) and other not in found:
                    found.append(other)
                tried.add(way)
    return found[1 : _MOST_FOUND + 1]


class _BetweenOps(TorchFunctionMode):
    """What an op asks of its sizes is the exporter's concern, so only the questions between ops are noted."""

    def __init__(self, shapes: Any, truth: bool) -> None:
        super().__init__()
        self._shapes, self._truth = shapes, truth

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if name_of(func) == "__bool__":  # There are no values, so every branch on one goes the same way.
            return self._truth
        with self._shapes.suppress_guards():
            return func(*args, **(kwargs or {}))


def _conditions(network: Network, sizes: Sizes, truth: bool) -> list[str]:
    """List what held at these sizes, as Python expressions in `n0`, `n1` and so on for the dimensions."""
    # These take a second or two to import, which most exports are spared.
    from torch._dynamo.source import ConstantSource
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
    from torch.utils._sympy.printers import PythonPrinter

    shapes, symbols, names = ShapeEnv(), dict[str, Any](), {}
    for place, (name, size) in enumerate(sizes.items()):
        symbol = shapes.create_symbol(size, ConstantSource(f"n{place}"), DimDynamic.DYNAMIC)
        symbols[name] = shapes.create_symintnode(symbol, hint=size)
        if symbol.is_Symbol:  # A size of 1 stays a number.
            names[symbol] = type(symbol)(f"n{place}", **symbol.assumptions0)
    before = Snapshot(network.module)
    logging.disable(logging.CRITICAL)
    try:
        with (
            suppress(BadInputError),  # Code that needs values ends the run, and the conditions so far stand.
            network.code.running("following the sizes"),
            silenced_output(),
            torch.no_grad(),
            FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True),
            _BetweenOps(shapes, truth),
            converting(network.module, lambda x: isinstance(x, torch.SymInt | torch.SymFloat), _SYMBOLIC),
            converting(network.module, torch.is_tensor, {"len": lambda x: x.shape[0]}),
        ):
            inputs = [
                torch.empty(
                    [symbols[n.name] if isinstance(n, Dimension) else n or 1 for n in spec.shape],
                    dtype=getattr(torch, spec.dtype),
                )
                for spec in network.signature.inputs
            ]
            network.module(*inputs)
    finally:
        logging.disable(logging.NOTSET)
        before.restore()
    guards = [guard.expr for guard in shapes.guards if guard.expr.free_symbols <= names.keys()]
    return list(dict.fromkeys(PythonPrinter().doprint(guard.xreplace(names)) for guard in guards))


def _first_that_meets(way: tuple[str, ...], dims: Mapping[str, Dimension]) -> Sizes | None:
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

    # The last condition is the one that seldom holds, so it is asked first.
    test = " and ".join(f"({condition})" for condition in reversed(way))
    arguments = ", ".join(f"n{place}" for place in range(len(dims)))
    meets = eval(f"lambda {arguments}: {test}", dict(SYMPY_INTERP))  # The text is torch's, not the user's.
    for choice in _choices(dims):
        try:
            if meets(*choice):
                return dict(zip(dims, choice, strict=True))
        except (ArithmeticError, ValueError):  # An earlier condition would have kept this size away.
            continue
    return None


def _choices(dims: Mapping[str, Dimension]) -> Iterator[tuple[int, ...]]:
    allowed, rng = [each.sizes for each in dims.values()], random.Random(0)
    if math.prod(map(len, allowed)) <= _MOST_CHOICES:
        return product(*allowed)
    return zip(*(rng.choices(sizes, k=_MOST_CHOICES) for sizes in allowed), strict=True)
