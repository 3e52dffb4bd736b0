"""Weights are matched to an architecture. Nothing that was learned is ever filled in or left out."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qship import BadInputError
from qship.formats.signature import show_shape
from qship.loading.checkpoint import FORMAT, VERSION
from qship.loading.companions import saved_arguments
from qship.loading.float_types import note_as_stored
from qship.loading.stale import Leeway
from qship.loading.unsaved import refuse_unsaved_state
from qship.loading.user_code import UserCode, call_factory, is_code_reference
from qship.loading.weight_sets import Weights, choose_by_key, find_weight_sets
from qship.settings.reading import ModelOptions

_MOST_LISTED = 12
# `prepare_qat` adds these entries, which take their shapes from the file.
_LEARNED_SCALES = re.compile(r"(fake_quant|activation_post_process)\w*\.")

Architectures = Mapping[str, Callable[..., nn.Module]]  # It holds the built-in ones by name.


@dataclass(frozen=True)
class _Fit:
    key: str
    weights: Weights
    problems: list[str]


def restore_network(
    content: object, path: Path, options: ModelOptions, code: UserCode, known: Architectures
) -> tuple[nn.Module, str]:
    arch, arguments = _stored_architecture(content, path, known)
    if options.arch and options.arch != arch:
        arch, arguments = options.arch, {}
    arguments = options.arch_args or arguments
    sets = find_weight_sets(content, path)
    if not sets and not (arch and is_code_reference(arch)):
        raise _no_weights(path)
    if options.key:
        sets = choose_by_key(sets, options.key, path)
    if modules := {key: value for key, value in sets.items() if isinstance(value, nn.Module)}:
        _require_one(list(modules), path)
        module = next(iter(modules.values()))
        note_as_stored(module)
        return module, type(module).__name__
    state_dicts = {key: value for key, value in sets.items() if isinstance(value, dict)} or {"": {}}
    arch = arch or _recognise(state_dicts, path, known)
    with torch.random.fork_rng(devices=[]):
        if is_code_reference(arch) and isinstance(arguments, Mapping):
            arguments = _with_saved_arguments(content, arch, arguments, state_dicts, code)
        module = _build(arch, arguments, code, known)
        if is_code_reference(arch):
            refuse_unsaved_state(module, arch, partial(code.build, arch, arguments))
    fits = _fits(module, state_dicts)
    if fits[0].problems and not sets:
        raise _no_weights(path)
    if fits[0].problems:
        raise _misfit(fits[0], path, arch)
    _require_one([fit.key for fit in fits if not fit.problems], path)
    with code.running(f"loading the weights into {arch}"):
        if is_code_reference(arch):
            _keep_doubles(module, fits[0].weights)
        module.load_state_dict(fits[0].weights, strict=False)  # _fits has checked the keys.
    return module, arch


def _keep_doubles(module: nn.Module, saved: Weights) -> None:
    """Saved doubles show how the model was run, and loading would round them to the class's float32."""
    for key, tensor in module.state_dict(keep_vars=True).items():
        is_double = key in saved and saved[key].dtype == torch.float64
        if is_double and tensor.is_floating_point() and not nn.parameter.is_lazy(tensor):
            tensor.data = tensor.data.double()


def _no_weights(path: Path) -> BadInputError:
    return BadInputError(
        f"{path} holds no weights.", "Save them with torch.save(network.state_dict(), FILE)."
    )


def _with_saved_arguments(
    content: object, arch: str, given: Mapping[str, Any], sets: dict[str, Weights], code: UserCode
) -> Mapping[str, Any]:
    """Lightning's saved arguments are for its own class, and may mean something else to another."""
    if not (saved := saved_arguments(content, code.find(arch))):
        return given
    for arguments in ({**saved, **given}, given):
        with suppress(BadInputError):
            if not _fits(code.build(arch, arguments), sets)[0].problems:
                return arguments
    return {**saved, **given}


def _stored_architecture(content: object, path: Path, known: Architectures) -> tuple[str | None, Any]:
    stated = content.get("format") if isinstance(content, Mapping) else None
    if not (isinstance(content, Mapping) and isinstance(stated, str) and stated == FORMAT):
        return None, {}
    version, arch = content.get("version"), content.get("arch")
    # The name is looked up in the table only: a checkpoint must not choose code to import.
    if not isinstance(version, int) or version > VERSION or str(arch) not in known:
        raise BadInputError(
            f"{path} has format version {version} and architecture {arch}, which this qship does not know.",
            "Upgrade qship.",
        )
    return arch, content.get("arch_args", {})


def _build(
    arch: str, arguments: Mapping[str, Any] | Sequence[Any], code: UserCode, known: Architectures
) -> nn.Module:
    if is_code_reference(arch):
        return code.build(arch, arguments)
    if arch not in known:
        raise BadInputError(
            f"There is no built-in architecture {arch!r}.",
            f"Give --arch one of {', '.join(known)}, or your own as FILE.py:CLASS.",
        )
    with code.running(f"building {arch}", "Check --arch-args."):
        return call_factory(known[arch], arch, arguments)


def _recognise(sets: dict[str, Weights], path: Path, known: Architectures) -> str:
    near = []
    with torch.random.fork_rng(devices=[]):
        for name, factory in known.items():
            if not (fit := _fits(module := factory(), sets)[0]).problems:
                return name
            if len(fit.problems) <= len(module.state_dict()) // 2:
                near.append((len(fit.problems), name, fit))
    if near:
        _, name, fit = min(near)
        raise BadInputError(
            _misfit(fit, path, f"any built-in network. The nearest is {name}").cause,
            "Save all of its state_dict() again, or name your own class with --arch FILE.py:CLASS.",
        )
    weights = next(iter(sets.values()))
    layers = ", ".join(f"{key} {show_shape(tuple(value.shape))}" for key, value in list(weights.items())[:3])
    raise BadInputError(
        f"{path} has an unknown architecture: its weights ({layers}, ...) fit no built-in network.",
        "Name your class with --arch FILE.py:CLASS.",
    )


def _fits(module: nn.Module, sets: dict[str, Weights]) -> list[_Fit]:
    """Return each way to read the sets as the module's state, best first."""
    expected = {key: value for key, value in module.state_dict().items() if isinstance(value, Tensor)}
    plain_names, leeway = {_plain(key): key for key in expected}, Leeway(module)
    # Each tensor that must be restored has the names under which a file may hold it.
    needed = [list(map(_plain, leeway.stand_ins(key))) for key in expected if not leeway.may_lack(key)]
    outermost = [name for names in needed[:1] + needed[-1:] for name in names]
    fits = []
    for set_key, saved in sets.items():
        saved = {_plain(key): value for key, value in saved.items()}
        prefixes = {
            key.removesuffix(end) for key in saved for end in outermost if f".{key}".endswith(f".{end}")
        }
        whole = [x for x in prefixes if all(any(x + name in saved for name in names) for names in needed)]
        for prefix in sorted(prefixes | {""}):
            # Two networks side by side, as `net.` and `target.`, are two sets and not stray keys.
            others = (
                tuple(other for other in whole if not prefix.startswith(other)) if prefix in whole else ()
            )
            weights = {
                plain_names.get(key.removeprefix(prefix), key)
                if key.startswith(prefix)
                else f"({key})": value
                for key, value in saved.items()
                if not key.startswith(others)
            }
            key = f"{set_key}.{prefix}".strip(".") if others else set_key
            fits.append(_Fit(key, weights, _problems(expected, weights, leeway)))
    return sorted(fits, key=lambda fit: len(fit.problems))


def _plain(key: str) -> str:
    return key.replace("_orig_mod.", "")  # torch.compile adds it at any depth.


def _problems(expected: Weights, saved: Weights, leeway: Leeway) -> list[str]:
    problems = []
    for key, value in expected.items():
        if key not in saved:
            if not (leeway.may_lack(key) or saved.keys() & leeway.stand_ins(key)):
                problems.append(f"missing from the file: {key}")
        elif not (
            nn.parameter.is_lazy(value) or _LEARNED_SCALES.search(key) or saved[key].shape == value.shape
        ):
            shapes = show_shape(tuple(saved[key].shape)), show_shape(tuple(value.shape))
            problems.append(f"{key} is {shapes[0]} in the file and {shapes[1]} in the class")
    problems += [
        f"{a} and {b} are tied in the class, and differ in the file" for a, b in leeway.broken_ties(saved)
    ]
    extra = {key.strip("()"): value for key, value in saved.items() if key not in expected}
    return problems + [f"not in the class: {key}" for key, x in extra.items() if not leeway.may_drop(key, x)]


def _misfit(fit: _Fit, path: Path, arch: str) -> BadInputError:
    lines = fit.problems[:_MOST_LISTED]
    if len(fit.problems) > _MOST_LISTED:
        lines.append(f"and {len(fit.problems) - _MOST_LISTED} more")
    remedy = "Check --arch and --arch-args. To take only the names under one prefix, give it as --key."
    if any(line.startswith("not in") and _LEARNED_SCALES.search(line) for line in fit.problems):
        remedy = (
            "They come from prepare_qat. Give --arch a function that builds, fuses and prepares the network."
        )
    return BadInputError("\n  ".join([f"The weights in {path} do not fit {arch}:", *lines]), remedy)


def _require_one(keys: list[str], path: Path) -> None:
    if len(keys) > 1:
        raise BadInputError(
            f"{path} holds {len(keys)} sets of weights: {', '.join(keys)}.",
            f"Choose one, as in --key {keys[0]}",
        )
