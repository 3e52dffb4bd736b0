"""An archive's description and weights become a network."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from qship import BadInputError, NotInstalledError
from qship.loading.loaded import LoadedModel
from qship.loading.sb3.normalising import Normalised, read_normalisers, was_normalised
from qship.loading.sb3.pickles import stored
from qship.loading.sb3.policies import TrustedPolicy, rebuild
from qship.loading.sb3.spaces import Space, UnusualError, observation_spaces, space_of
from qship.loading.user_code import UserCode
from qship.loading.weight_sets import Weights
from qship.settings.reading import NOT_NORMALISED
from qship.terminal.console import silenced_output

KIND = "Stable-Baselines3"
_BY_HAND = "Write the policy as a class, and name it with --arch FILE.py:CLASS."


def read_policy(
    path: Path, description: bytes, weights: Weights, code: UserCode, trusted: bool, vec_normalize: str | None
) -> LoadedModel:
    data = json.loads(description)
    try:
        observations, actions = (
            observation_spaces(stored(data["observation_space"])),
            space_of(stored(data["action_space"])),
        )
        if any(key.startswith("lstm_actor.") for key in weights):
            raise UnusualError("a recurrent policy")
    except UnusualError as error:
        raise BadInputError(f"{path} has {error}, which qship cannot rebuild.", _BY_HAND) from None
    module: nn.Module
    try:
        module = rebuild(data, weights, observations, actions)
    except UnusualError as error:
        if not trusted:
            raise BadInputError(
                f"{path} has {error}, which only its pickles describe, and loading those can run code.",
                "If you trust its author, add --trust-pickle.",
            ) from None
        module = _unpickled(path, data, weights, code, list(observations), actions)
    ranges = {name: space.range for name, space in observations.items()}
    if vec_normalize not in (None, NOT_NORMALISED):
        normalisers = read_normalisers(Path(str(vec_normalize)), observations)
        module = Normalised(module, [normalisers.get(name, nn.Identity()) for name in observations])
        # For an image, the archive holds the normalised space.
        ranges |= {name: None for name, x in normalisers.items() if ranges[name] == (-x.clip, x.clip)}
    elif was_normalised(path, data, observations):
        if vec_normalize is None:
            raise BadInputError(
                f"{path} shows signs of training under VecNormalize, whose statistics it does not hold. "
                "Without them the agent would act wrongly.",
                "Give the file from env.save(...) as --vec-normalize FILE. If observations were not "
                "normalised, or you normalise them yourself, give --vec-normalize none.",
            )
        ranges = {}
    specs = tuple(space.spec(name) for name, space in observations.items())
    return LoadedModel(
        module, f"{KIND} policy", specs, tuple(ranges.values()), fixes_inputs=True, is_agent=True
    )


def _unpickled(
    path: Path, data: Mapping[str, Any], weights: Weights, code: UserCode, keys: list[str], actions: Space
) -> nn.Module:
    try:
        with silenced_output():
            from stable_baselines3.common.save_util import json_to_data
    except ImportError as error:
        raise NotInstalledError(
            f"{path} needs Stable-Baselines3 itself, which is not installed.",
            "Run: pip install stable-baselines3",
        ) from error
    with code.running(f"unpickling {path}", "Run qship from the folder that holds the policy's code."):
        needed = ("policy_class", "policy_kwargs", "observation_space", "action_space")
        kind, options, *spaces = json_to_data(json.dumps({key: data[key] for key in needed})).values()
        options = options | ({"use_sde": True} if data.get("use_sde") else {})
        policy = kind(*spaces, lambda _: 0.0, **options)
        policy.load_state_dict(weights)
    return TrustedPolicy(policy, keys if "spaces" in data["observation_space"] else None, actions)
