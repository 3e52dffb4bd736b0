"""VecNormalize, which stands between an environment and its agent, and is saved apart from both."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qship import BadInputError
from qship.arrays import Array
from qship.files import read_head
from qship.loading.sb3.pickles import read_pickle, stored
from qship.loading.sb3.spaces import Space

_CLEAR_ODDS = math.log(20)
_MOST_BYTES = 50_000_000


class Normaliser(nn.Module):
    mean: Tensor
    scale: Tensor
    rest: Tensor

    def __init__(self, mean: Array, deviation: Array, clip: float) -> None:
        super().__init__()
        self.clip, rounded = clip, mean.astype(np.float32)
        # The mean is float64, and what float32 drops of it matters where the deviation is small.
        for name, value in (
            ("mean", rounded),
            ("scale", 1 / deviation),
            ("rest", (rounded - mean) / deviation),
        ):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return ((x.float() - self.mean) * self.scale + self.rest).clamp(-self.clip, self.clip)


class Normalised(nn.Module):
    def __init__(self, policy: nn.Module, normalisers: list[nn.Module]) -> None:
        super().__init__()
        self.qship_inner, self.normalisers = policy, nn.ModuleList(normalisers)

    def forward(self, *observations: Tensor) -> Any:
        return self.qship_inner(*(each(x) for each, x in zip(self.normalisers, observations, strict=True)))


def read_normalisers(path: Path, observations: Mapping[str, Space]) -> dict[str, Normaliser]:
    """By the name of each input that is normalised."""
    read_head(path)  # It says why a file cannot be read.
    try:
        with path.open("rb") as file:
            saved = read_pickle(file.read(_MOST_BYTES)).state
        if not saved["norm_obs"]:
            return {}
        statistics = (
            saved["obs_rms"] if isinstance(saved["obs_rms"], dict) else {"observation": saved["obs_rms"]}
        )
        normalisers = {
            name: Normaliser(
                x.state["mean"], np.sqrt(x.state["var"] + saved["epsilon"]), float(saved["clip_obs"])
            )
            for name, x in statistics.items()
            if name in (saved.get("norm_obs_keys") or statistics)
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadInputError(
            f"{path} is not a saved VecNormalize, or is damaged.", "Give the file that its save() wrote."
        ) from error
    if any(
        name not in observations or x.mean.shape != observations[name].shape
        for name, x in normalisers.items()
    ):
        raise BadInputError(
            f"{path} holds the statistics of other observations than the agent's.",
            "Give the file that was saved with this agent. If a wrapper such as VecFrameStack stood after "
            "VecNormalize, give --vec-normalize none and normalise each frame yourself.",
        )
    return normalisers


def was_normalised(data: Mapping[str, Any], observations: Mapping[str, Space]) -> bool:
    """An archive does not say. It may hold one raw observation, and the last one that the agent saw.

    An on-policy agent keeps the raw one only under VecNormalize, which may have scaled the rewards alone.
    An off-policy agent always keeps it. Without VecNormalize, it is the observation before the last.
    """
    if not (data.get("_last_original_obs") and data.get("_last_obs")):
        return bool(data.get("_last_original_obs")) and "buffer_size" not in data
    raw, seen = (stored(data[key]) for key in ("_last_original_obs", "_last_obs"))
    if not isinstance(seen, dict):
        raw, seen = {"observation": raw}, {"observation": seen}
    odds = [
        _odds(raw[name], seen[name], space) for name, space in observations.items() if space.kind == "Box"
    ]
    return max(odds, default=-math.inf) > (_CLEAR_ODDS if "buffer_size" in data else -_CLEAR_ODDS)


def _odds(raw: Array, seen: Array, space: Space) -> float:
    """The logarithm of the odds that `seen` is normalised, and no other raw observation."""
    if seen.dtype != np.float32 or np.array_equal(raw, seen):
        return -math.inf
    if raw.dtype != seen.dtype or raw.shape != seen.shape:
        return math.inf
    raw, seen = raw.astype(float), seen.astype(float)
    is_inside = [bool(((space.low <= x) & (x <= space.high)).all()) for x in (raw, seen)]
    if is_inside == [True, False]:
        return math.inf
    size = math.sqrt(np.mean(raw**2)) + 1e-9
    step = 0.1 * (np.abs(raw) + size)
    # A raw observation lies near the other, or is of its size, or is anywhere in the space.
    as_raw = (
        np.log(step / math.pi / (step**2 + (seen - raw) ** 2)).sum(),
        _normal_likelihood(seen, size),
        -np.log(np.broadcast_to(space.high - space.low, seen.shape) + 1e-9).sum(),
    )
    return _normal_likelihood(seen, 1) - float(max(as_raw))


def _normal_likelihood(values: Array, deviation: float) -> float:
    return float(-0.5 * np.sum((values / deviation) ** 2 + math.log(2 * math.pi * deviation**2)))
