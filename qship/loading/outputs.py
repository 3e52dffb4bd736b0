"""Whatever `forward` returns is flattened into named tensors in order."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor

from qship import BadInputError

_POSITIONAL = re.compile(r"output(_\d+)*")


def named_outputs(result: object) -> dict[str, Tensor]:
    """Dict keys and field names are kept. Anything else is `output`, or `output_0`, `output_1`, ..."""
    outputs = {}
    for path, tensor in _leaves(result, ()):
        is_named = path and isinstance(path[0], str)
        outputs["_".join(map(str, path if is_named else ("output", *path)))] = tensor
    if not outputs:
        raise BadInputError("The network returns no tensor.", "Make `forward` return its result.")
    return outputs


def in_order(outputs: dict[str, Tensor], keys: Sequence[str]) -> dict[str, Tensor]:
    """The sides of a branch may return the same keys in another order."""
    return {key: outputs[key] for key in keys} if outputs.keys() == set(keys) else outputs


def has_other_keys(outputs: dict[str, Tensor], keys: Sequence[str]) -> bool:
    """The outputs are in order. One without a name of its own is known by its position."""
    pairs = zip(outputs, keys, strict=False)
    return any(a != b and not (_POSITIONAL.fullmatch(a) or _POSITIONAL.fullmatch(b)) for a, b in pairs)


def _leaves(value: object, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Tensor]]:
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Tensor) and value.is_complex():
        raise BadInputError(
            "The network returns complex numbers, which a file cannot hold.",
            "Return their abs(), or torch.view_as_real() of them. --wrapper can convert the result.",
        )
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif value is not None:
        raise BadInputError(
            f"The network returns a {type(value).__name__}, which a file cannot hold.",
            "Return tensors, alone or in a tuple or dict. --wrapper can convert the result.",
        )
