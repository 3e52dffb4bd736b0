"""From a checkpoint or a live module to a network that is ready to run."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from qship import BadInputError
from qship.errors import first_line
from qship.loading.input_specs import ShapeGuess, find_input_specs
from qship.loading.network import InputRanges, Network
from qship.loading.reading import Program, read_checkpoint
from qship.loading.user_code import UserCode, is_code_reference
from qship.loading.weights import Architectures, hidden_modules, restore_network
from qship.names import UserPackages
from qship.settings.reading import ModelOptions
from qship.signature import TensorSpec


@dataclass(frozen=True)
class Opened:
    """A module with its weights, whose inputs are not settled yet."""

    module: nn.Module
    arch: str
    name: str  # As the user wrote it.
    code: UserCode
    inputs: tuple[TensorSpec, ...] = ()  # What the file itself says of them.
    ranges: InputRanges = ()


def open_checkpoint(path: Path, options: ModelOptions, architectures: Architectures) -> Opened:
    references = [text for text in (options.arch, options.wrapper) if text and is_code_reference(text)]
    code = UserCode(references, beside=path if options.trust_pickle else None)
    content = read_checkpoint(path, code, options.trust_pickle)
    if isinstance(content, Program):
        opened = Opened(content.module, content.kind, str(path), code, content.example_inputs)
    else:
        opened = Opened(*restore_network(content, path, options, code, architectures), str(path), code)
    return _finish(opened, options)


def open_module(module: nn.Module, options: ModelOptions, packages: UserPackages) -> Opened:
    """A live module is copied, so the caller's keeps its mode, device and precision."""
    if not isinstance(module, nn.Module):
        raise BadInputError(f"The model is a {type(module).__name__}.", "Give a path or a torch.nn.Module.")
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    name = type(module).__name__
    code = UserCode([options.wrapper] if options.wrapper else [], packages=packages)
    # Hooks such as weight_norm's leave computed tensors behind, which deepcopy refuses.
    attributes = [value for layer in module.modules() for value in vars(layer).values()]
    computed = {id(value): value.detach() for value in attributes if getattr(value, "grad_fn", None)}
    try:
        with packages.active():
            module = copy.deepcopy(module, computed)
    except Exception as error:
        raise BadInputError(
            f"{name} cannot be copied: {first_line(error)}", "Save its state dict and export that file."
        ) from error
    for _, hidden in hidden_modules(module):
        hidden.cpu().float().eval().requires_grad_(False)
    return _finish(Opened(module, name, name, code), options)


def with_inputs(
    opened: Opened, options: ModelOptions, given: tuple[TensorSpec, ...], guess: ShapeGuess
) -> Network:
    """`given` describes the arrays of `--inputs`, which tell the input shapes."""
    inputs = find_input_specs(opened.module, opened.arch, options, opened.code, given or opened.inputs, guess)
    return Network(opened.module, opened.arch, inputs, opened.code, opened.ranges)


def _finish(opened: Opened, options: ModelOptions) -> Opened:
    _prepare(opened.module, opened.name)
    if not options.wrapper:
        return opened
    wrapper = opened.code.build(options.wrapper, [opened.module])
    _prepare(wrapper, opened.name)
    return replace(opened, module=wrapper, inputs=(), ranges=())


def _prepare(module: nn.Module, name: str) -> None:
    module.cpu().float()
    for layer in module.modules():  # Exported programs refuse eval(), and a user's train() may not recurse.
        layer.training = False
        if hasattr(layer, "fake_quant_enabled"):  # Its observer would go on learning, in eval mode too.
            layer.get_buffer("observer_enabled").zero_()
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    # An infinite buffer is a usual way to write a mask.
    broken = [key for key, value in module.named_buffers() if value.isnan().any()]
    broken += [
        key for key, value in module.named_parameters() if not value.sum(dtype=torch.float64).isfinite()
    ]
    if broken:
        raise BadInputError(
            f"{name} has NaN or infinite weights in {', '.join(broken[:8])}.",
            "Its training diverged. Export an earlier checkpoint.",
        )
