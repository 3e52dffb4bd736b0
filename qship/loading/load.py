"""From a checkpoint and its flags to a network that is ready to run."""

import copy
from pathlib import Path

import torch
from torch import nn

from model.encoding import BoardAdapter, has_encoding
from model.game_shape import is_board_to_q, warn_if_blind_to_wins
from qship import BadInputError
from qship.errors import first_line
from qship.loading.input_specs import board_input, find_input_specs
from qship.loading.network import Network
from qship.loading.reading import Program, read_checkpoint
from qship.loading.user_code import UserCode, is_code_reference
from qship.loading.weights import hidden_modules, restore_network
from qship.names import UserPackages
from qship.settings.reading import ModelOptions
from qship.signature import TensorSpec

__all__ = ["Network", "adopt_network", "load_network"]


def load_network(path: Path, options: ModelOptions, given: tuple[TensorSpec, ...] = ()) -> Network:
    """`given` describes the arrays of `--inputs`, which tell the input shapes."""
    references = [text for text in (options.arch, options.wrapper) if text and is_code_reference(text)]
    code = UserCode(references, beside=path if options.trust_pickle else None)
    content = read_checkpoint(path, code, options.trust_pickle)
    if isinstance(content, Program):
        module, arch, examples = content.module, content.kind, content.example_inputs
    else:
        (module, arch), examples = restore_network(content, path, options, code), ()
    return _complete(module, arch, str(path), options, code, given or examples)


def adopt_network(
    module: nn.Module, options: ModelOptions, packages: UserPackages, given: tuple[TensorSpec, ...] = ()
) -> Network:
    """A live module is copied, so the caller's keeps its mode, device and precision."""
    if not isinstance(module, nn.Module):
        raise BadInputError(f"The model is a {type(module).__name__}.", "Give a path or a torch.nn.Module.")
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    name, code = (
        type(module).__name__,
        UserCode([options.wrapper] if options.wrapper else [], packages=packages),
    )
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
    return _complete(module, name, name, options, code, given)


def _complete(
    module: nn.Module,
    arch: str,
    name: str,
    options: ModelOptions,
    code: UserCode,
    given: tuple[TensorSpec, ...],
) -> Network:
    _prepare(module, name)
    is_ours = type(module).__module__.startswith("model.networks.")
    inputs: tuple[TensorSpec, ...]
    if has_encoding(options):
        module = BoardAdapter(module, options, code)
        _prepare(module, name)
        inputs, is_ours = (board_input(),), False
    elif is_ours and not options.input_shapes:
        inputs = (board_input(),)
    else:
        inputs = find_input_specs(module, arch, options, code, given)
    network = Network(module, arch, inputs, code)
    if not is_ours and is_board_to_q(network.signature):
        warn_if_blind_to_wins(lambda boards: network.run([boards])[0], name)
    return network


def _prepare(module: nn.Module, name: str) -> None:
    module.cpu().float()
    for layer in module.modules():  # Exported programs refuse eval(), and a user's train() may not recurse.
        layer.training = False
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
