"""These modules compute a policy's deterministic action, as `predict` gives it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from qship.loading.sb3.spaces import Space, UnusualError
from qship.loading.weight_sets import Weights

_NATURE_CNN = {"cnn.0": 4, "cnn.2": 2, "cnn.4": 1}  # It gives each conv's stride.
_FAMILIES = {f"stable_baselines3.{x}.policies": x for x in ("common", "dqn", "sac", "td3")} | {
    "sb3_contrib.common.maskable.policies": "common",
    "sb3_contrib.tqc.policies": "sac",
}
# What these do shows in the weights, is handled here, or matters only in training.
_KNOWN_OPTIONS = {
    *(":type:", ":serialized:", "net_arch", "activation_fn", "normalize_images", "squash_output"),
    *("features_extractor_class", "features_extractor_kwargs", "share_features_extractor"),
    *("optimizer_class", "optimizer_kwargs", "ortho_init", "n_critics", "n_quantiles"),
    *("use_sde", "log_std_init", "full_std", "use_expln", "clip_mean"),
}


class Features(nn.Module):
    """Extracts the features of one observation."""

    def __init__(self, space: Space, cnn: nn.Module | None, scales_images: bool) -> None:
        super().__init__()
        self.cnn, self.scales = cnn, scales_images and space.is_image
        self.counts = space.counts if "Discrete" in space.kind else []

    def forward(self, x: Tensor) -> Tensor:
        if self.counts:
            cells = x.long().reshape(-1, len(self.counts))
            return torch.cat(
                [functional.one_hot(cells[:, i], n).float() for i, n in enumerate(self.counts)], 1
            )
        x = x.float() / 255 if self.scales else x.float()
        return self.cnn(x) if self.cnn else x.flatten(1) if x.ndim > 1 else x[:, None]


class Bounds(nn.Module):
    """Brings a continuous action into its space."""

    low: Tensor
    high: Tensor

    def __init__(self, space: Space, is_squashed: bool) -> None:
        super().__init__()
        self.shape, self.is_squashed = space.shape, is_squashed
        self.register_buffer("low", torch.tensor(space.low, dtype=torch.float32))
        self.register_buffer("high", torch.tensor(space.high, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        x = x if x.ndim == 2 and len(self.shape) == 1 else x.reshape(-1, *self.shape)
        if self.is_squashed:
            return self.low + 0.5 * (x + 1) * (self.high - self.low)
        return torch.minimum(torch.maximum(x, self.low), self.high)


class Policy(nn.Module):
    def __init__(
        self, features: list[Features], layers: list[nn.Module], actions: Space, scores_name: str
    ) -> None:
        super().__init__()
        self.features, self.layers = nn.ModuleList(features), nn.Sequential(*layers)
        self.actions, self.scores_name = actions, scores_name

    def forward(self, *observations: Tensor) -> dict[str, Tensor]:
        parts = [features(x) for features, x in zip(self.features, observations, strict=True)]
        scores = self.layers(torch.cat(parts, 1) if len(parts) > 1 else parts[0])
        match self.actions.kind:
            case "Box":
                return {"action": scores}
            case "Discrete":
                action = scores.argmax(1)
            case "MultiDiscrete":
                action = torch.stack([part.argmax(1) for part in scores.split(self.actions.counts, 1)], 1)
            case _:
                action = (scores > 0).float()
        return {"action": action, self.scores_name: scores}


class TrustedPolicy(nn.Module):
    """Wraps the policy object that Stable-Baselines3 itself has loaded."""

    def __init__(self, policy: Any, keys: list[str] | None, actions: Space) -> None:
        super().__init__()
        self.qship_inner, self.keys = policy, keys
        self.bounds = Bounds(actions, policy.squash_output) if actions.kind == "Box" else nn.Identity()

    def forward(self, *observations: Tensor) -> dict[str, Tensor]:
        given = dict(zip(self.keys, observations, strict=True)) if self.keys else observations[0]
        return {"action": self.bounds(self.qship_inner._predict(given, deterministic=True))}


def rebuild(
    data: Mapping[str, Any], weights: Weights, observations: dict[str, Space], actions: Space
) -> Policy:
    source, options = data["policy_class"].get("__module__"), data.get("policy_kwargs") or {}
    if not (family := _FAMILIES.get(source)):
        raise UnusualError(f"a policy from {source}")
    if unknown := sorted(options.keys() - _KNOWN_OPTIONS):
        raise UnusualError(f"the policy option {unknown[0]}")
    if "'stable_baselines3." not in options.get("features_extractor_class", "'stable_baselines3."):
        raise UnusualError("a features extractor of its own")
    saved = _Saved(
        weights, _activation(options.get("activation_fn"), nn.Tanh if family == "common" else nn.ReLU)
    )
    is_squashed = family in ("sac", "td3") or str(options.get("squash_output")) == "True"
    extractor = "q_net.features_extractor" if family == "dqn" else "actor.features_extractor"
    if family == "common":
        extractor = "pi_features_extractor" if saved.under("pi_features_extractor") else "features_extractor"
        hidden = saved.layers("mlp_extractor.shared_net") + saved.layers("mlp_extractor.policy_net")
        layers = hidden + saved.layers("action_net")[:-1]
    elif family == "dqn":
        layers = saved.layers("q_net.q_net")[:-1]
    else:
        layers = saved.layers("actor.latent_pi") + saved.layers("actor.mu")[:-1]
    if family == "sac" and data.get("use_sde") and (bound := float(options.get("clip_mean", 2))) > 0:
        layers.append(nn.Hardtanh(-bound, bound))
    if actions.kind == "Box":
        layers += [nn.Tanh(), Bounds(actions, True)] if is_squashed else [Bounds(actions, False)]
    is_dict, scales = "spaces" in data["observation_space"], str(options.get("normalize_images")) != "False"
    features = [
        Features(space, saved.cnn(f"{extractor}.extractors.{key}" if is_dict else extractor), scales)
        for key, space in observations.items()
    ]
    return Policy(features, layers, actions, "q_values" if family == "dqn" else "logits")


def _activation(text: str | None, usual: type[nn.Module]) -> Callable[[], nn.Module]:
    if text is None:
        return usual
    source, _, name = text.removeprefix("<class '").removesuffix("'>").rpartition(".")
    if source != "torch.nn.modules.activation" or not hasattr(nn, name):
        raise UnusualError("an activation of its own")
    return getattr(nn, name)


class _Saved:
    def __init__(self, weights: Weights, activation: Callable[[], nn.Module]) -> None:
        self._weights, self._activation = weights, activation

    def under(self, prefix: str) -> list[str]:
        """Name the layers under that prefix, in order."""
        return list(
            dict.fromkeys(key.rpartition(".")[0] for key in self._weights if key.startswith(f"{prefix}."))
        )

    def layers(self, prefix: str) -> list[nn.Module]:
        """Build each linear layer, followed by its activation."""
        return [layer for name in self.under(prefix) for layer in (self._linear(name), self._activation())]

    def cnn(self, prefix: str) -> nn.Module | None:
        if not (names := self.under(prefix)):
            return None
        if names != [f"{prefix}.{name}" for name in (*_NATURE_CNN, "linear.0")]:
            raise UnusualError("a features extractor of its own")
        layers: list[nn.Module] = []
        for name, stride in zip(names, _NATURE_CNN.values(), strict=False):
            outputs, inputs, size, _ = self._weights[f"{name}.weight"].shape
            layers += [self._filled(nn.Conv2d(inputs, outputs, size, stride, device="meta"), name), nn.ReLU()]
        return nn.Sequential(*layers, nn.Flatten(), self._linear(names[-1]), nn.ReLU())

    def _linear(self, name: str) -> nn.Module:
        if (weight := self._weights.get(f"{name}.weight")) is None or weight.ndim != 2:
            raise UnusualError(f"a layer of another kind at {name}")
        return self._filled(nn.Linear(weight.shape[1], weight.shape[0], device="meta"), name)

    def _filled(self, layer: nn.Module, name: str) -> nn.Module:
        layer.load_state_dict(
            {key: self._weights[f"{name}.{key}"] for key in ("weight", "bias")}, assign=True
        )
        return layer
