"""This traces one route through a network's branches, in the worker. Its conditions become outputs."""

import copy
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from export.capture.calls import BRANCHES, Place, as_scalar
from export.capture.exporter import Exporter
from export.capture.findings import Findings, Route, Site
from qship import CheckFailedError
from qship.formats.signature import Signature
from qship.loading.network import Network
from qship.loading.operands import name_of
from qship.loading.snapshot import Snapshot


def _all_close(
    x: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    is_close = (x == other) | (other.isfinite() & ((x - other).abs() <= atol + rtol * other.abs()))
    return (is_close | (x.isnan() & other.isnan()) if equal_nan else is_close).all()


_AS_TENSORS: dict[str, Callable[..., Tensor]] = {
    "__bool__": lambda x: x.bool(),
    "is_nonzero": lambda x: x.bool(),
    "__contains__": lambda x, value: (x == value).any(),
    "equal": lambda x, other: (x == other).all(),
    "allclose": _all_close,
}


class _Steering(TorchFunctionMode):
    def __init__(self, route: Route) -> None:
        super().__init__()
        self._route = route
        self.counts = dict.fromkeys(route.truths, 0)
        self.conditions: dict[tuple[Site, int], Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, route, kwargs = name_of(func), self._route, kwargs or {}
        if name == "item" and Place.of(sys._getframe()).site in route.items:
            return as_scalar(args[0])
        if name not in BRANCHES or (site := Place.of(sys._getframe()).site) not in route.truths:
            return func(*args, **kwargs)
        count, self.counts[site] = self.counts[site], self.counts[site] + 1
        if (site, count) in route.conditions:
            self.conditions[site, count] = _AS_TENSORS[name](*args, **kwargs).reshape(1).clone()
        return route.truths[site][count] if count < len(route.truths[site]) else func(*args, **kwargs)


class _AlongRoute(nn.Module):
    def __init__(self, network: Network, route: Route) -> None:
        super().__init__()
        self.qship_inner, self.route, self.training = network.module, route, False
        self._outputs_in = network.outputs_in

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        route = self.route
        with _Steering(route) as steering:
            outputs = self._outputs_in(self.qship_inner(*inputs)).values()
        if any(steering.counts[site] != len(route.truths[site]) for site, _ in route.conditions):
            raise CheckFailedError(
                f"Tracing froze a branch on the input's values at {route.shown}\n"
                "The code takes another way when it is traced, so nothing was written.",
                "Compute both sides and choose with torch.where. "
                "If the range of your inputs rules one out, state that with --input-range.",
            )
        # One tensor cannot be two outputs.
        return *(x.clone() for x in outputs), *(steering.conditions[each] for each in route.conditions)


def trace_route(
    network: Network, exporter: Exporter, findings: Findings, route: Route, signature: Signature
) -> bytes:
    steered, before = copy.copy(network), Snapshot(network.module)
    steered.module, steered.signature = _AlongRoute(network, route), signature
    try:
        return exporter.to_onnx(steered, 1, replace(findings, example=route.example, pinned=route.pinned))
    finally:
        before.restore()
