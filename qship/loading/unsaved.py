"""No checkpoint restores what a module holds outside its state dict."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from qship import BadInputError


def _plain_attributes(module: nn.Module) -> Iterator[tuple[str, object]]:
    """Yield what the module holds outside its state dict, with containers opened."""
    internal = vars(nn.Module()).keys()

    def opened(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, object]]:
        if isinstance(value, dict | list | tuple | set) and depth < 4:
            for item in value.values() if isinstance(value, dict) else value:
                yield from opened(name, item, depth + 1)
        else:
            yield name, value

    for prefix, layer in module.named_modules():
        if isinstance(layer, torch.jit.ScriptModule):
            continue
        unsaved = {name: layer._buffers[name] for name in layer._non_persistent_buffers_set}
        for name, value in (vars(layer) | unsaved).items():
            # weight_norm and its kin keep a plain `weight` that they compute from saved ones.
            if name not in internal and not any(key.startswith(f"{name}_") for key in layer._parameters):
                yield from opened(f"{prefix}.{name}".lstrip("."), value)


def hidden_modules(module: nn.Module) -> list[tuple[str, nn.Module]]:
    known = set(module.modules())
    return [(name, x) for name, x in _plain_attributes(module) if isinstance(x, nn.Module) and x not in known]


def refuse_unsaved_state(module: nn.Module, arch: str, build_again: Callable[[], nn.Module]) -> None:
    """A strict load passes when layers were never saved, and the network then runs on random weights."""

    def tensors(network: nn.Module) -> list[tuple[str, Tensor]]:
        saved = {id(value) for value in network.state_dict(keep_vars=True).values()}
        attributes = _plain_attributes(network)
        return [(name, x) for name, x in attributes if isinstance(x, Tensor) and id(x) not in saved]

    registered = {id(parameter) for parameter in module.parameters()}
    names = []
    for name, hidden in hidden_modules(module):
        hidden.eval()
        if any(id(value) not in registered for value in hidden.state_dict(keep_vars=True).values()):
            names.append(name)
    if first := tensors(module):
        pairs = zip(first, tensors(build_again()), strict=False)
        names += [name for (name, a), (_, b) in pairs if not torch.equal(a.nan_to_num(), b.nan_to_num())]
    if names:
        raise BadInputError(
            f"{arch} keeps weights in a plain list or attribute ({', '.join(dict.fromkeys(names))}). "
            "No checkpoint holds them, so they would be exported as random numbers.",
            "Use nn.ModuleList, nn.ModuleDict or nn.Parameter, then train and save again.",
        )
