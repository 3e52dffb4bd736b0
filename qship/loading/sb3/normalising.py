"""VecNormalize stands between an environment and its agent, and is saved apart from both."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qship import BadInputError
from qship.arrays import Array
from qship.loading.sb3.pickles import read_pickle, stored
from qship.loading.sb3.spaces import Space
from qship.storage.files import read_head

_CLEAR_ODDS = math.log(20)
_MOST_BYTES = 50_000_000
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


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
    """Return the normaliser of each input that has one, by the input's name."""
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
    except _DAMAGE as error:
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


def was_normalised(path: Path, data: Mapping[str, Any], observations: Mapping[str, Space]) -> bool:
    """Infer it from the last raw observation and the last that the agent saw, if the archive has them.

    An on-policy agent keeps the raw one only under VecNormalize, which may have scaled the rewards alone.
    An off-policy agent always keeps it. Without VecNormalize, it is the observation before the last.
    """
    is_on_policy = "buffer_size" not in data
    if not (data.get("_last_original_obs") and data.get("_last_obs")):
        return bool(data.get("_last_original_obs")) and is_on_policy
    raw, seen = (_by_name(stored(data[key])) for key in ("_last_original_obs", "_last_obs"))
    for saved in _saved_beside(path):
        last = _by_name(saved["old_obs"])
        if any(all(np.array_equal(last.get(name, ()), x[name]) for name in x) for x in (raw, seen)):
            return bool(saved["norm_obs"])
    may_jump = is_on_policy or _may_have_reset(data)
    boxes = {name: space for name, space in observations.items() if space.kind == "Box"}
    odds = max((_odds(raw[name], seen[name], x, may_jump) for name, x in boxes.items()), default=-math.inf)
    return odds > -_CLEAR_ODDS * (4 if is_on_policy else 0.5)  # A doubt is cheaper than a wrong agent.


def _by_name(observation: Any) -> dict[str, Any]:
    return observation if isinstance(observation, dict) else {"observation": observation}


def _saved_beside(path: Path) -> Iterator[dict[str, Any]]:
    """A VecNormalize that was saved with the agent holds one of the same observations."""
    for file in itertools.islice(itertools.chain(path.parent.glob("*.pkl"), path.parent.glob("*/*.pkl")), 32):
        if not file.is_file():
            continue
        with contextlib.suppress(OSError, *_DAMAGE), file.open("rb") as opened:
            if b"VecNormalize" in (head := opened.read(256)):
                state = read_pickle(head + opened.read(_MOST_BYTES)).state
                yield {key: state[key] for key in ("old_obs", "norm_obs")}


def _may_have_reset(data: Mapping[str, Any]) -> bool:
    """Tell whether the last step may have ended an episode, as it does when all have one length."""
    episodes = data.get("_episode_num", 0)
    return bool(episodes) and data.get("num_timesteps", 0) % episodes == 0


def _odds(raw: Array, seen: Array, space: Space, may_jump: bool) -> float:
    """Return the log odds that `seen` is normalised, rather than another raw observation."""
    if seen.dtype != np.float32 or np.array_equal(raw, seen):
        return -math.inf
    if raw.dtype != seen.dtype or raw.shape != seen.shape:
        return math.inf
    raw, seen = raw.astype(float), seen.astype(float)
    is_inside = [bool(((space.low <= x) & (x <= space.high)).all()) for x in (raw, seen)]
    if is_inside == [True, False]:
        return math.inf
    size = math.sqrt(np.mean(raw**2)) + 1e-9
    step = 0.05 * (np.abs(raw) + size)
    # A raw observation lies near the one before, or near zero at the start of an episode.
    as_raw = [np.log(step / math.pi / (step**2 + (seen - raw) ** 2)).sum(), _normal_likelihood(seen, 0.05)]
    widths = np.broadcast_to(space.high - space.low, seen.shape)
    if may_jump or (widths == widths.flat[0]).all():  # Or it is of the same size, or anywhere in the space.
        as_raw += [
            x + 1.5 * _CLEAR_ODDS for x in (_normal_likelihood(seen, size), -np.log(widths + 1e-9).sum())
        ]
    return _normal_likelihood(seen, 1) - float(max(as_raw))


def _normal_likelihood(values: Array, deviation: float) -> float:
    return float(-0.5 * np.sum((values / deviation) ** 2 + math.log(2 * math.pi * deviation**2)))
