"""A float64 offset shows where the inputs lie. Guessed inputs, far from it, would hide what float32 loses."""

import numpy as np
import torch

from export.capture.findings import Hazard
from export.capture.watching import Run
from qship import BadInputError
from qship.arrays import Array, same_values
from qship.loading.float_types import Float32Wrapper
from qship.loading.network import Network

_MOST_OFFSETS = 4
_TOLERANCE = 1e-3


def find_lost_offset(network: Network, example: list[Array], run: Run) -> Hazard | None:
    rng, narrowed = np.random.default_rng(0), Float32Wrapper(network.original, torch.float32)
    for offset, place in sorted(run.offsets, key=lambda pair: -np.abs(pair[0]).max())[:_MOST_OFFSETS]:
        for index, x in enumerate(example):
            fits = offset.ndim <= x.ndim and all(
                a in (1, b) for a, b in zip(offset.shape[::-1], x.shape[::-1], strict=False)
            )
            centre = offset if fits else offset.flat[np.abs(offset).argmax()]
            near = np.asarray(centre + rng.normal(size=x.shape), x.dtype)
            inputs = [*example[:index], near, *example[index + 1 :]]
            try:
                exact = network.call(inputs)
            except BadInputError:
                continue
            rounded = narrowed(*map(torch.tensor, inputs)).values()
            if not all(same_values(a.numpy(), b, _TOLERANCE) for a, b in zip(rounded, exact, strict=True)):
                return Hazard(
                    f"float32 cannot hold the offset {np.abs(offset).max():,} at {place.shown}",
                    "Subtract it before the network. If your inputs are never that near it, give --inputs",
                    "The file would be wrong on inputs near it",
                )
    return None
