"""Running the float graph on LiteRT, to see the values that its layers meet."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from export.backends.tflite.writer import write_tflite
from export.ir.graph import Graph, Op, Tensor, constant
from qship import BadInputError
from qship.arrays import Array
from qship.batches import into_batches
from qship.runtimes import RUNTIMES
from qship.signature import Signature
from qship.workers import WorkerError, Workers
from verify.samples import Samples

_MOST_VALUES = 60_000_000  # Of all watched tensors together: 240 MB.
_PATCH_ROWS = 60_000

GraphRunner = Callable[[Graph, list[Array]], list[Array]]  # From samples to each output, stacked by call.


def litert_runner(workers: Workers) -> GraphRunner:
    return partial(_run_on_litert, workers)


def _run_on_litert(workers: Workers, graph: Graph, samples: list[Array]) -> list[Array]:
    calls = [
        into_batches(array, tensor.shape[0] if array.shape[1:] != tensor.shape else 1).astype(tensor.dtype)
        for array, tensor in zip(samples, graph.inputs.values(), strict=True)
    ]
    runner = RUNTIMES["litert"].open(workers, write_tflite(graph), Signature((), ()))
    try:
        runner.created.result()
        return runner.start("run", calls).result()[0]
    except WorkerError as error:
        raise BadInputError(
            f"LiteRT could not run the model to calibrate it: {error}", "Check it in fp32."
        ) from error
    finally:
        runner.start("close")


def observe(
    graph: Graph, tensors: Sequence[Tensor], samples: Samples, run: GraphRunner, most: int
) -> dict[Tensor, Array]:
    watched = list(dict.fromkeys(tensors))
    count = min(most, max(4, _MOST_VALUES // sum(math.prod(tensor.shape) for tensor in watched)))
    inputs = samples.first(count)
    tapped = replace(
        graph, outputs={f"tap{index}": tensor for index, tensor in enumerate(watched)}, ops=list(graph.ops)
    )
    for name, tensor in tapped.outputs.items():
        if tensor in graph.inputs.values():  # An output cannot be an input too.
            tapped.outputs[name] = copy = replace(tensor)
            tapped.ops.append(Op("RESHAPE", [tensor, constant(tensor.shape, "int32")], [copy]))
    return dict(zip(watched, run(tapped, inputs), strict=True))


def patches(op: Op, seen: Array) -> Iterator[Array]:
    """The vectors that the layer's rows of weights are multiplied with, a few thousand at a time."""
    weights = op.inputs[1].shape
    if op.code == "FULLY_CONNECTED":
        yield seen.reshape(-1, weights[1])[:_PATCH_ROWS]
        return
    images = seen.reshape(-1, *seen.shape[-3:])
    steps, pads, spans = op.output.shape[1:3], [], []
    for axis, letter in enumerate("HW"):
        spans.append((weights[axis + 1] - 1) * op.options[f"dilation{letter}Factor"] + 1)
        total = max(0, (steps[axis] - 1) * op.options[f"stride{letter}"] + spans[-1] - images.shape[axis + 1])
        pads.append((total // 2, total - total // 2))
    per_image = math.prod(steps)
    group = max(1, 4096 // per_image)
    for start in range(0, min(len(images), max(1, _PATCH_ROWS // per_image)), group):
        padded = np.pad(images[start : start + group], [(0, 0), *pads, (0, 0)])
        views = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(1, 2))
        views = views[:, :: op.options["strideH"], :: op.options["strideW"]]
        views = views[..., :: op.options["dilationHFactor"], :: op.options["dilationWFactor"]]
        yield np.moveaxis(views, 3, 5).reshape(-1, weights[1] * weights[2] * images.shape[3])
