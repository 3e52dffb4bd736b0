"""Which layers and tables can bear the scheme that is asked for them."""

from collections.abc import Mapping

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.ir.ops import Trait
from export.quantise.calibration import Seen
from export.quantise.flow import compared, reaching
from export.quantise.tables import by_constant
from export.quantise.weights import FEW_VALUES, is_exact
from qship.settings.precision import Preset, Scheme


def bearable_schemes(
    graph: Graph, schemes: Mapping[Op, Scheme], preset: Preset, seen: dict[Tensor, Seen]
) -> dict[Op, Scheme]:
    """Leaves out the layers that stay in float32. Those that share weights get their widest scheme."""
    if not all(map(preset.admits, schemes.values())):
        raise ValueError(f"A layer has a scheme that does not fit into a file of {preset}.")
    # A spectrum before its logarithm spans more powers of ten than 8 bits do.
    logged, decisive = reaching(graph, "LOG", "ADD", "MUL"), compared(graph)

    def must_stay_float(op: Op) -> bool:
        if preset.is_fully_integer or not (
            seen and op.has(Trait.WEIGHTED) and schemes[op].has_integer_weights
        ):
            return False
        result, rounds_input = seen[op.output], schemes[op].is_integer or schemes[op].is_dynamic
        # A layer that counts or matches patterns must be exact for the comparison that reads it.
        counts = op.output in decisive and _distinct(result) <= FEW_VALUES
        return (
            not (seen[op.data].is_finite and result.is_finite)
            or (rounds_input and op.output in logged and result.low >= 0)
            or (
                counts and (schemes[op].is_dynamic or schemes[op].weights == "int4" or not is_exact(op, seen))
            )
        )

    granted: dict[Op, Scheme] = {}
    for uses in by_constant(graph).values():
        if preset.is_fully_integer and not any(op.has(Trait.WEIGHTED) for op in uses):
            continue  # The op that reads the table rounds it, as it does any operand.
        asked = [schemes.get(op, preset) for op in uses]
        widest = max(asked, key=lambda scheme: (scheme.bits, not scheme.is_dynamic))
        if widest.is_rounded and not any(map(must_stay_float, uses)):
            granted.update(dict.fromkeys(uses, widest))
    return granted


def _distinct(seen: Seen) -> int:
    return len(np.unique(np.concatenate([calls.ravel() for calls in seen.kept]).round(4)))
