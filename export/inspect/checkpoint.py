"""Describing a checkpoint. This runs in the PyTorch worker."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from export.inspect.contents import Contents, LayerInfo
from qship import BadInputError
from qship.formats.hub import is_hub_model
from qship.formats.layers import without_wrappers
from qship.loading.network import Network
from qship.loading.reading import LoadedModel, read_checkpoint
from qship.loading.user_code import UserCode
from qship.loading.weight_sets import find_weight_sets
from qship.settings.reading import ModelOptions
from verify.builtin import load_network

_SEE_EXPORT = "Inspect the exported file to see which runtimes take it."


def describe(path: Path, options: ModelOptions) -> Contents:
    if is_hub_model(path):
        return _hub_model(path, options)
    size = path.stat().st_size
    try:
        network = load_network(path, options)
    except BadInputError as error:
        # Without its class a checkpoint is still a list of tensors, which helps to find the class.
        if options.arch or not (tensors := _stored_tensors(path, options)):
            raise
        return Contents(str(path), "checkpoint", size, "weights only", (), (), tensors, remarks=[str(error)])
    inputs, outputs = network.signature.inputs, network.signature.outputs
    return Contents(
        str(path), "checkpoint", size, network.arch, inputs, outputs, _layers(network), remarks=[_SEE_EXPORT]
    )


def _hub_model(path: Path, options: ModelOptions) -> Contents:
    """Its size is that of its weights in float32."""
    from qship.loading.hub.config import Config

    config = Config(path, options)
    network = load_network(path, config.options)
    size = sum(weight.nbytes for weight in network.module.parameters())
    inputs, outputs = network.signature.inputs, network.signature.outputs
    remarks = list(filter(None, [config.remark, _SEE_EXPORT]))
    return Contents(
        str(path), "checkpoint", size, network.arch, inputs, outputs, _layers(network), remarks=remarks
    )


def _stored_tensors(path: Path, options: ModelOptions) -> list[LayerInfo]:
    content = read_checkpoint(path, UserCode([], beside=path), options.trust_pickle)
    sets = find_weight_sets(content.module if isinstance(content, LoadedModel) else content, path)
    return [
        LayerInfo(
            f"{key}.{name}".lstrip("."),
            str(x.dtype).removeprefix("torch."),
            [tuple(x.shape)],
            x.numel(),
            x.nbytes,
        )
        for key, weights in sets.items()
        for name, x in (weights if isinstance(weights, dict) else weights.state_dict()).items()
    ]


def _layers(network: Network) -> list[LayerInfo]:
    """Tied weights count with the first layer that has them, as they do in a file."""
    layers, counted = [], set[Tensor]()
    for path, module in network.module.named_modules():
        held = {*module.parameters(recurse=False), *module.buffers(recurse=False)}
        own = set(module.parameters(recurse=False)) - counted
        stored = sum(tensor.nbytes for tensor in held - counted)
        counted |= held
        if held or not any(True for _ in module.children()):
            layers.append(
                LayerInfo(
                    without_wrappers(path), type(module).__name__, [], sum(map(torch.numel, own)), stored
                )
            )
            if not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_hook(partial(_measure, layers[-1]))
    network.call(network.example)
    return layers


def _measure(layer: LayerInfo, module: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
    if not isinstance(output, Tensor):
        return
    layer.shapes = [tuple(output.shape)]
    if isinstance(module, nn.Linear | nn.modules.conv._ConvNd):
        cells = inputs[0] if getattr(module, "transposed", False) else output
        layer.multiply_adds += cells.numel() * module.weight[0].numel()
