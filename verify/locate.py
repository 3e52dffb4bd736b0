"""Finding the first layer that diverges.

Layers are matched by value, so any converter's file will do. Converters fuse and fold, so a layer
without a match proves nothing by itself: it is at fault only if nothing computed from it matches either.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from qship.arrays import Array
from qship.formats.layers import Activation

# A converter may reorder these or drop them, and they compute nothing.
MOVES = frozenset(
    "reshape view view_as flatten unflatten squeeze unsqueeze permute transpose t get contiguous getitem "  # noqa: SIM905
    "slice split chunk unbind expand expand_as pad clone detach to type cast dropout dropout2d identity "
    "zeros_like ones_like new_zeros new_ones strided_slice split_v padv2 quantize dequantize".split()
)
# A match is within this share of the largest value for fp32, and of the root mean square otherwise.
_CLOSENESS = {"fp32": 2e-5, "fp16": 5e-3, "int8-weights": 0.05, "int16x8": 0.05, "int4-weights": 0.3}
_INT8_CLOSENESS = 0.15  # This is for the precisions that compute in int8.


@dataclass(frozen=True)
class Divergence:
    message: str
    layer: str | None = None
    module: str | None = None


def first_divergence(
    expected: list[Activation], actual: list[Activation], output: int, precision: str, named_alike: bool
) -> Divergence:
    """`output` is the one that failed. `named_alike` says that the file is known to follow the model."""
    pairs = _matching_pairs(expected, actual, precision)
    matched, matched_in_file = {a for a, _ in pairs}, {b for _, b in pairs}
    if not expected or not (named_alike or any(_computes(expected[index]) for index in matched)):
        return Divergence("The file's layers cannot be matched with the model's, so no layer is named.")
    end = next((index for index, layer in enumerate(expected) if layer.output == output), len(expected) - 1)
    if end in matched and precision != "fp32":
        return Divergence("No one layer is far off: their rounding adds up.")
    if end in matched:
        return Divergence(
            "Every layer that the output depends on matches when run step by step. The fault is in how "
            "the outputs are wired, or in this runtime."
        )
    suspects = sorted(_with_ancestors(expected, {end}) - _with_ancestors(expected, matched))
    telling = [index for index in suspects if _computes(expected[index]) and _varies(expected[index].value)]
    culprit = expected[(telling or suspects or [end])[0]]
    module, where = _place(culprit, expected)
    cleared = _with_ancestors(actual, matched_in_file)
    unmatched = [layer for index, layer in enumerate(actual) if index not in cleared and _computes(layer)]
    alike = [layer for layer in unmatched if layer.value.size == culprit.value.size]
    candidates = [
        *(layer for layer in alike if named_alike and layer.module == culprit.module),
        *(layer for layer in unmatched if module and layer.module == module),
        *(layer for layer in actual[::-1] if module and layer.module == module),
        *alike,
    ]
    layer = f"{candidates[0].op} {candidates[0].name}" if candidates else None
    return Divergence(
        f"First layer that diverges: {where}" + (f"; in the file, {layer}." if layer else "."), layer, module
    )


def _place(culprit: Activation, layers: list[Activation]) -> tuple[str | None, str]:
    """A call such as `F.relu(x)` belongs to no layer of its own, so it is placed after the one before."""
    before = culprit
    while before.sources and before.module == culprit.module:
        before = layers[max(before.sources)]
    inside = f"{culprit.module}." if culprit.module else ""
    if before.module != culprit.module and before.module.startswith(inside):
        return before.module, f"the {culprit.op} after module {before.module}"
    if culprit.module:
        return culprit.module, f"module {culprit.module} ({culprit.op})"
    return (
        None,
        f"{culprit.op} {culprit.name}" if culprit.name else f"{culprit.op}, in the top module's forward",
    )


def _computes(layer: Activation) -> bool:
    return layer.op.lower() not in MOVES


def _varies(value: Array) -> bool:
    return value.size == 1 or bool(value.size and value.min() != value.max())


def _with_ancestors(layers: list[Activation], chosen: set[int]) -> set[int]:
    found = set(chosen)
    for index in reversed(range(len(layers))):
        if index in found:
            found.update(layers[index].sources)
    return found


def _matching_pairs(
    expected: list[Activation], actual: list[Activation], precision: str
) -> list[tuple[int, int]]:
    by_size = defaultdict(list)
    for index, layer in enumerate(actual):
        by_size[layer.value.size].append((index, _finite(layer.value).ravel()))
    pairs = []
    for index, layer in enumerate(expected):
        value = _finite(layer.value)
        # All zeros, or a single whole number, would match by chance.
        if not _varies(value) or (value.size == 1 and value.item() % 1 == 0):
            continue
        layouts = [value.ravel()] + ([np.moveaxis(value, 1, -1).ravel()] if value.ndim > 2 else [])
        pairs += [
            (index, other)
            for other, found in by_size[value.size]
            if any(_close(found, layout, precision) for layout in layouts)
        ]
    return pairs


def _finite(value: Array) -> Array:
    return np.nan_to_num(np.asarray(value, np.float32), nan=1e15, posinf=1e15, neginf=0).clip(-1e15, 1e15)


def _close(found: Array, wanted: Array, precision: str) -> bool:
    order, share = np.inf if precision == "fp32" else 2, _CLOSENESS.get(precision, _INT8_CLOSENESS)
    return bool(np.linalg.norm(found - wanted, order) <= share * np.linalg.norm(wanted, order))
