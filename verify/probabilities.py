"""Which values of an output are probabilities. Small ones cannot matter, which is true of no other kind."""

from collections.abc import Sequence

import numpy as np

from qship.arrays import Array
from qship.formats.layers import Activation
from qship.formats.model_file import ModelFile
from verify.locate import MOVES

_SOURCES = ("sigmoid", "softmax", "expit")
_PICKS = MOVES | set("cat concat stack gather gatherelements topk sort where setitem float select".split())  # noqa: SIM905
_POOLS = ("max", "mean", "avg", "average", "resize", "interpolate")


def last_probabilities(file: ModelFile, outputs: Sequence[Array]) -> list[Array]:
    """A TFLite file's layers cannot always be traced, so only the op that gives an output counts."""
    if not file.tflite or len(file.tflite.main.outputs) != len(outputs):
        return [np.zeros(x.shape, bool) for x in outputs]
    graph = file.tflite.main
    given = {x.index for op in graph.ops if op.name in ("LOGISTIC", "SOFTMAX") for x in op.outputs}
    return [np.full(x.shape, own.index in given) for x, own in zip(outputs, graph.outputs, strict=True)]


def probabilities_in(layers: Sequence[Activation], outputs: Sequence[Array]) -> list[Array]:
    """Elements are matched by value, with the probabilities that reach an output by moves alone."""
    held: list[set[int]] = []  # For each layer, the layers of probabilities whose values it may hold.
    for index, layer in enumerate(layers):
        op, operands = layer.op.lower(), [held[source] for source in layer.sources]
        # A product with anything else, such as a bound for an action, is no probability.
        combines = any(word in op for word in _POOLS) or (op == "mul" and len(operands) > 1)
        if op in _SOURCES or (combines and operands and all(operands)):
            held.append({index})
        else:
            held.append(
                set[int]().union(*operands) if op in _PICKS or "split" in op or "view" in op else set()
            )
    masks = []
    for place, output in enumerate(outputs):
        sources = [x for layer, each in zip(layers, held, strict=True) if layer.output == place for x in each]
        values = np.concatenate([np.zeros(0, np.float32), *(layers[x].value.ravel() for x in sources)])
        has_other_zeros = (output == 0).sum() > (values == 0).sum()
        masks.append(np.isin(output, values) & ~((output == 0) & has_other_zeros))
    return masks
