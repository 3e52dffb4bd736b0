"""Which layers can bear the scheme that is asked for them."""

from collections.abc import Mapping

import numpy as np

from export.ir.graph import Graph, Op, Tensor
from export.quantise.calibration import Seen
from export.quantise.flow import compared, reaching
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
        if preset.is_fully_integer or not seen or schemes[op].weights != "int8":
            return False
        result = seen[op.output]
        # A layer that counts or matches patterns must be exact for the comparison that reads it.
        counts = op.output in decisive and len(np.unique(np.concatenate(result.kept).round(4))) <= FEW_VALUES
        return (
            not (seen[op.data].is_finite and result.is_finite)
            or (schemes[op].is_integer and op.output in logged and result.low >= 0)
            or (counts and not is_exact(op, seen))
        )

    granted: dict[Op, Scheme] = {}
    for uses in graph.layers_by_weights().values():
        widest = max((schemes[op] for op in uses), key=lambda scheme: scheme.bits)
        if widest.is_rounded and not any(map(must_stay_float, uses)):
            granted.update(dict.fromkeys(uses, widest))
    return granted
