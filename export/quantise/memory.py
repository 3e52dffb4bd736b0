"""Remembering the slow stages, for a search that quantises one graph many times on the same samples."""

import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.quantise.calibration import Calibration, Seen
from export.quantise.plan import ScalePlan
from export.quantise.tables import by_constant
from export.quantise.weights import Rounded, round_layers
from qship.settings.precision import Preset, Scheme


@dataclass(frozen=True)
class RememberedCalibration(Calibration):
    _seen: dict[Tensor, Seen] = field(default_factory=dict, init=False)

    def observe(
        self,
        graph: Graph,
        tensors: Iterable[Tensor],
        keep: Collection[Tensor] = (),
        tops: Collection[Tensor] = (),
    ) -> dict[Tensor, Seen]:
        tensors = list(tensors)
        if not all(x in self._seen and (self._seen[x].kept or x not in keep) for x in tensors):
            self._seen.update(super().observe(graph, tensors, keep, tops))
        return {x: self._seen[x] for x in tensors}


class RememberedRounding:
    """Stands for `round_layers`. Weights are rounded again only if equalising has changed them."""

    def __init__(self) -> None:
        self._rounded: dict[tuple[object, ...], Rounded | None] = {}

    def __call__(
        self,
        graph: Graph,
        schemes: Mapping[Op, Scheme],
        seen: dict[Tensor, Seen],
        plan: ScalePlan | None,
        preset: Preset,
        calibration: Calibration,
    ) -> dict[Op, Rounded]:
        keys: dict[Op, tuple[object, ...]] = {}
        for weights, uses in by_constant(graph).items():
            digest = zlib.crc32(np.ascontiguousarray(weights.values).data)
            for place, op in enumerate(uses):
                if scheme := schemes.get(op):
                    kind = scheme.bits, scheme.is_dynamic, preset.is_fully_integer
                    keys[op] = uses[0].output, place, digest, kind
        new = {op: schemes[op] for op, key in keys.items() if key not in self._rounded}
        rounded = round_layers(graph, new, seen, plan, preset, calibration)
        self._rounded.update((keys[op], rounded.get(op)) for op in new)
        return {op: found for op, key in keys.items() if (found := self._rounded[key])}
