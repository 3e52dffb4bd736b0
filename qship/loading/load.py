"""A checkpoint or a live module becomes a module with its weights, ready to run."""

import contextlib
import copy
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from qship import BadInputError
from qship.errors import first_line
from qship.formats.hub import is_hub_model
from qship.loading.loaded import LoadedModel
from qship.loading.reading import read_checkpoint
from qship.loading.recorded_mode import leave_training_with_scales, require_eval_mode
from qship.loading.unsaved import hidden_modules
from qship.loading.user_code import UserCode, is_code_reference
from qship.loading.weights import Architectures, restore_network
from qship.names import UserPackages
from qship.settings.reading import NOT_NORMALISED, ModelOptions


@dataclass(frozen=True)
class Opened:
    """An opened network has its weights, but its inputs are not settled yet."""

    model: LoadedModel
    name: str  # It is as the user wrote it.
    code: UserCode


def open_checkpoint(path: Path, options: ModelOptions, architectures: Architectures) -> Opened:
    references = [text for text in (options.arch, options.wrapper) if text and is_code_reference(text)]
    code = UserCode(references, beside=path if options.trust_pickle else None)
    if is_hub_model(path):
        from qship.loading.hub import open_hub_model

        _refuse_statistics(options, str(path))
        return _finish(Opened(open_hub_model(path, options).loaded(), str(path), code), options)
    content = read_checkpoint(path, code, options.trust_pickle, bool(options.arch), options.vec_normalize)
    if not (isinstance(content, LoadedModel) and content.is_agent):
        _refuse_statistics(options, str(path))
    if not isinstance(content, LoadedModel):
        content = LoadedModel(*restore_network(content, path, options, code, architectures))
    elif options.key:
        raise _has_no_keys(f"{path}, a {content.kind},")
    return _finish(Opened(content, str(path), code), options)


def open_module(module: nn.Module, options: ModelOptions, packages: UserPackages) -> Opened:
    """A live module is copied, so the caller's keeps its mode, device and precision."""
    if not isinstance(module, nn.Module):
        raise BadInputError(f"The model is a {type(module).__name__}.", "Give a path or a torch.nn.Module.")
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    name = type(module).__name__
    _refuse_statistics(options, name)
    if options.key:
        raise _has_no_keys(f"The live module {name}")
    code = UserCode([options.wrapper] if options.wrapper else [], packages=packages)
    # Hooks such as weight_norm's leave computed tensors behind, which deepcopy refuses.
    attributes = [value for layer in module.modules() for value in vars(layer).values()]
    attributes += [item for value in attributes if isinstance(value, list | tuple) for item in value]
    computed = {id(value): value.detach() for value in attributes if getattr(value, "grad_fn", None)}
    try:
        with packages.active(), warnings.catch_warnings(action="ignore"), torch.no_grad():
            module = copy.deepcopy(module, computed)
    except Exception as error:
        raise BadInputError(
            f"{name} cannot be copied: {first_line(error)}", "Save its state dict and export that file."
        ) from error
    for _, hidden in hidden_modules(module):
        hidden.cpu().eval().requires_grad_(False)
    return _finish(Opened(LoadedModel(module, name), name, code), options)


def _refuse_statistics(options: ModelOptions, name: str) -> None:
    if options.vec_normalize not in (None, NOT_NORMALISED):
        raise BadInputError(
            f"--vec-normalize is for a Stable-Baselines3 archive without --arch, and not for {name}.",
            "Leave it out, and normalise in your class or in a --wrapper.",
        )


def _has_no_keys(what: str) -> BadInputError:
    return BadInputError(
        f"{what} is one whole network, so --key cannot be applied.",
        "Leave it out. A --wrapper can pick a part.",
    )


def _finish(opened: Opened, options: ModelOptions) -> Opened:
    if options.wrapper:
        wrapper = opened.code.build(options.wrapper, [_prepared(opened.model.module, opened.name)])
        opened = replace(opened, model=LoadedModel(wrapper, opened.model.kind, opened.model.inputs))
    _prepared(opened.model.module, opened.name)
    return opened


def _prepared(module: nn.Module, name: str) -> nn.Module:
    module.cpu()
    with contextlib.suppress(NotImplementedError):
        module.eval()
    for layer in module.modules():  # Exported programs refuse eval(), and a user's train() may not recurse.
        layer.training = False
        if hasattr(layer, "fake_quant_enabled"):  # Its observer would go on learning, in eval mode too.
            layer.get_buffer("observer_enabled").zero_()
    leave_training_with_scales(module)
    require_eval_mode(module, name)
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    # An infinite buffer is a usual way to write a mask.
    broken = [key for key, value in module.named_buffers() if value.isnan().any()]
    broken += [key for key, value in module.named_parameters() if not _is_finite(value)]
    if broken:
        raise BadInputError(
            f"{name} has NaN or infinite weights in {', '.join(broken[:8])}.",
            "Its training diverged. Export an earlier checkpoint.",
        )
    return module


def _is_finite(weights: torch.Tensor) -> bool:
    """The sum settles nearly all cases, and takes no memory."""
    return bool(weights.sum().isfinite() or weights.isfinite().all())
