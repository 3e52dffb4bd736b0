"""This finds the sets of weights in whatever was saved."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from qship import BadInputError

MAX_BYTES = 2_000_000_000  # It limits the file, packed or not. ONNX and TFLite end at 2 GB too.
LIMIT_REMEDY = "Save the network's state_dict() alone."
MAX_NESTING = 32
Weights = dict[str, Tensor]


def find_weight_sets(content: object, path: Path) -> dict[str, Weights | nn.Module]:
    """Return every state dict and whole module, by its dotted key. The top level has the key ''."""
    found: dict[str, Weights | nn.Module] = {}
    seen: set[int] = set()  # A pickle can refer to one object endlessly.

    def visit(value: object, key: str, depth: int) -> None:
        if isinstance(value, nn.Module):
            found[key] = value
        if not isinstance(value, Mapping | list | tuple) or id(value) in seen:
            return
        if depth > MAX_NESTING:
            raise BadInputError(f"{path} is nested over the limit of {MAX_NESTING} levels.", LIMIT_REMEDY)
        seen.add(id(value))
        if isinstance(value, Mapping):
            if "param_groups" in value:  # This is an optimiser's state.
                return
            if weights := _as_weights(value):
                # A view can claim far more values than the file holds.
                if sum(tensor.numel() for tensor in weights.values()) * 4 > MAX_BYTES:
                    raise BadInputError(
                        f"{path} unpacks to over the limit of {MAX_BYTES:,} bytes.", LIMIT_REMEDY
                    )
                found[key] = weights
        for name, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            if isinstance(name, str | int):
                visit(child, f"{key}.{name}" if key else str(name), depth + 1)

    visit(content, "", 0)
    # Random-generator states and metrics are dicts of tensors too.
    layered = {
        key: value for key, value in found.items() if isinstance(value, nn.Module) or _has_layers(value)
    }
    return layered or found


def _as_weights(mapping: Mapping[object, object]) -> Weights:
    tensors = {
        key: value for key, value in mapping.items() if isinstance(key, str) and isinstance(value, Tensor)
    }
    return tensors if len(tensors) == len(mapping) or _has_layers(tensors) else {}


def _has_layers(weights: Weights) -> bool:
    return any("." in key or key in ("weight", "bias") for key in weights)


def choose_by_key(
    sets: dict[str, Weights | nn.Module], key: str, path: Path
) -> dict[str, Weights | nn.Module]:
    """`key` is a set's key, the end of one, or a prefix of the names within a set."""
    if key in sets:
        return {key: sets[key]}
    chosen = {name: value for name, value in sets.items() if f".{key}." in f".{name}."}
    for name, weights in sets.items():
        prefix = key.removeprefix(f"{name}.").rstrip(".") + "."
        if isinstance(weights, dict) and any(entry.startswith(prefix) for entry in weights):
            chosen[f"{name}.{prefix}".strip(".")] = {
                entry.removeprefix(prefix): value
                for entry, value in weights.items()
                if entry.startswith(prefix)
            }
    if not chosen:
        known = ", ".join(name for name in sets if name)
        raise BadInputError(
            f"{path} has no weights under the key {key!r}.",
            f"Give --key one of: {known}." if known else "It has one set of weights: leave out --key.",
        )
    return chosen
